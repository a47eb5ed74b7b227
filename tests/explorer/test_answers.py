"""The explorer's answers against NumPy, and the page that it saves."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from looked_into import MARKUP, PROMPT, ask, cosine, saved, serving, unpack
from small_runs import command, refusal

from mlxgpt import reference
from mlxgpt.explorer.page import SCRIPTS, STATIC, STYLES
from mlxgpt.families import GPT_FAMILIES


def near(expected):
    return pytest.approx(expected, abs=2e-4)


@pytest.fixture(scope="module")
def server(model):
    with serving(model.folder) as running:
        yield running


@pytest.mark.parametrize("family", GPT_FAMILIES)
def test_a_forward_pass_matches_numpy(tmp_path, family):
    model = saved(tmp_path / "model", family)
    with serving(model.folder) as server:
        found = ask(server, "forward", added=[97, 98])
    ids = [*model.tokenizer.encode(PROMPT), 97, 98]
    expected, table = model.activations(ids), model.weights["tokens.weight"]
    assert [token["id"] for token in found["tokens"]] == ids and found["text"] == PROMPT + "ab"
    assert found["embeddings"] == near(table[ids])
    assert found["attention"] == near(np.stack([expected[f"blocks.{n}.attention"] for n in (0, 1)]))
    assert found["logits"] == near(expected["logits"][-1])
    assert [each["id"] for each in found["candidates"]] == list(np.argsort(-found["logits"])[:10])
    assert np.mean(found["losses"]) == near(reference.loss(model.weights, model.config, ids))
    for cells, logits in zip(found["lens"], model.lens(ids), strict=True):
        assert [cell["id"] for cell in cells] == list(logits.argmax(axis=1))
        assert [cell["probability"] for cell in cells] == near(reference.softmax(logits).max(1))
    assert [row[3] for row in found["cosines"]] == near(
        [cosine(stream[3], table[ids[3]]) for stream in model.streams(ids)]
    )


def test_a_fixed_window_model_has_a_guess_but_no_attention(tmp_path):
    model = saved(tmp_path / "model", "mlp", window=3)
    with serving(model.folder) as server:
        found = ask(server, "forward")
    assert "attention" not in found and len(found["lens"]) == 1
    assert found["logits"] == near(model.logits(model.tokenizer.encode(PROMPT))[-1])


def test_a_quantised_model_answers_every_question_trained_or_not(tmp_path):
    model = saved(tmp_path / "model", "qwen2", width=32, heads=4, kv_heads=2, mlp_width=32)
    with serving(model.folder, bits=4) as server:
        for trained in (True, False):
            forward, step = (ask(server, r, trained=trained) for r in ("forward", "learning"))
            assert step["losses"] == pytest.approx(forward["losses"], abs=1e-3)
            assert ask(server, "positions", trained=trained)["table"].shape == (19, 8)


def test_a_classifier_is_explored_as_the_gpt_within_it_and_a_translator_is_refused(tmp_path):
    model = saved(tmp_path / "labels", classes=2, details={"labels": ["no", "yes"], "context": 9})
    with serving(model.folder) as server:
        assert ask(server, "model")["parts"]["label head"] == 2 * (24 + 1)
        assert ask(server, "forward", prompt="a")["logits"] == near(model.logits([97])[-1])
        assert ask(server, "forward", trained=False)["candidates"]
    translator = saved(tmp_path / "pairs", "transformer")
    assert "mlxgpt translate" in refusal("explore", "--model", translator.folder, "--no-browser")


def test_a_long_prompt_is_read_from_its_end(server, model):
    found, ids = ask(server, "forward", prompt=PROMPT * 9), model.tokenizer.encode(PROMPT * 9)
    assert found["unread"] == len(ids) - 19
    assert found["logits"] == near(model.logits(ids[-19:])[-1])


def test_a_character_drawn_in_pieces_joins_the_text_when_it_is_whole(server):
    begun, whole = (ask(server, "forward", added=list("は".encode()[:end])) for end in (2, 3))
    assert begun["text"] == PROMPT and begun["unfinished"].endswith("…)⅔")
    assert (whole["text"], whole["unfinished"]) == (PROMPT + "は", "")


def test_the_parts_add_up_to_the_weights(server, model):
    parts = ask(server, "model")["parts"]
    assert sum(parts.values()) == sum(weight.size for weight in model.weights.values())


def test_the_map_facing_a_word_has_the_cosine_across(server, model):
    cosines = cosine(model.weights["tokens.weight"], model.embedding(" king"))
    found = ask(server, "embeddings", words=["king"])
    assert [each["id"] for each in found["nearest"]] == list(np.argsort(-cosines)[:10])
    assert found["dots"][:, 0] == near(cosines[[id for id, _ in ask(server, "model")["dots"]]])
    containing = [each["label"] for each in ask(server, "embeddings", words=["␣KI"])["containing"]]
    assert "␣king" in containing and all("␣ki" in label for label in containing)


def test_the_map_of_an_analogy_is_a_parallelogram(server):
    found = ask(server, "embeddings", words=["king", "man", "cat"])
    king, man, cat = (np.array(word["at"]) for word in found["words"])
    assert found["sum"] == near(king - man + cat) and np.linalg.norm(king - man) > 0.1


def test_simultaneous_requests_each_get_their_own_answer(model):
    prompts = [f"{PROMPT} {number}" for number in range(24)]

    def logits(number):  # The untrained model is made by whichever request comes first.
        return ask(server, "forward", prompt=prompts[number], trained=number % 2 == 0)["logits"]

    with serving(model.folder) as server, ThreadPoolExecutor(24) as clients:
        answers = list(clients.map(logits, range(24)))
    for prompt, found in zip(prompts[::2], answers[::2], strict=True):
        assert found == near(model.logits(model.tokenizer.encode(prompt))[-1])
    for found in answers[1::2]:
        assert reference.softmax(found).max() < 2 / model.config.vocab_size


def test_an_update_that_overflows_has_no_losses(server, monkeypatch):
    monkeypatch.setattr("mlxgpt.explorer.answers.RATES", (0.01, 1e38))
    fair, overflowed = ask(server, "learning")["updates"]
    assert fair["losses"] and overflowed["losses"] is None


def test_learned_positions_are_the_rows_of_their_table(server, model):
    found, table = ask(server, "positions"), model.weights["positions.weight"]
    assert found["table"] == near(table)
    assert found["cosines"][5] == near(cosine(table, table[5]))


def test_rotary_positions_are_what_the_reference_turns_a_vector_to(tmp_path):
    model = saved(tmp_path / "model", "llama", rope_base=50.0)
    with serving(model.folder) as server:
        found = ask(server, "positions")
    turned = reference.rope(np.tile([1.0] * 4 + [0.0] * 4, (19, 1, 1)), model.config)[:, 0]
    assert found["table"] == near(turned)
    assert found["cosines"][5] == near(cosine(turned, turned[5]))


def test_a_saved_page_holds_its_answers_as_text_and_names_nothing_outside(model, tmp_path):
    path = tmp_path / "new" / "page.html"
    for prompt in (PROMPT, MARKUP):  # The second replaces the first.
        asked = command("explore", "--model", model.folder, "--prompt", prompt, "--save", path)
        assert asked.exit_code == 0
    page = path.read_text("utf-8")
    assert page.count("</script>") == 2 and "<img" not in page and str(tmp_path.parent) not in page
    assert re.findall(r"https?://[^\"]*", page) == ["http://www.w3.org/2000/svg"]
    answers = json.loads(re.search('application/json">(.*?)</script>', page)[1], object_hook=unpack)
    found = answers["trained"]["forward"]
    assert found["text"] == MARKUP
    assert found["logits"] == near(model.logits(model.tokenizer.encode(MARKUP)[-19:])[-1])


@pytest.mark.parametrize(
    ("name", "remedy"), [("a.txt", "End the name"), ("a.html", "Choose another name")]
)
def test_saving_never_replaces_another_kind_of_file(model, tmp_path, name, remedy):
    (tmp_path / name).write_text("mine")
    assert remedy in refusal("explore", "--model", model.folder, "--save", tmp_path / name)
    assert (tmp_path / name).read_text() == "mine"


def test_a_prompt_that_is_too_long_is_refused_before_the_model_is_looked_for():
    assert "4,000 characters" in refusal("explore", "--model", "./none", "--prompt", "a" * 4001)


def test_every_static_file_is_part_of_the_page():
    used = {"page.html", *(f"{name}.js" for name in SCRIPTS), *(f"{name}.css" for name in STYLES)}
    assert {path.name for path in STATIC.iterdir()} == used


def test_both_languages_say_everything():
    english, japanese = (
        re.findall(r"^ +(\w+): [\"`({[]", (STATIC / f"{name}.js").read_text("utf-8"), re.MULTILINE)
        for name in ("english", "japanese")
    )
    assert english == [key for key in japanese if key != "attention"] and len(english) > 50


def test_every_refusal_with_a_code_has_words_on_the_page():
    explorer = Path(str(STATIC)).parent
    files = [*explorer.glob("*.py"), explorer.parent / "tools/attribution.py"]
    source = "".join(path.read_text("utf-8") for path in files)
    codes = set(re.findall(r'(?:Unanswerable\(\s*|"code": |code=)"(\w+)"', source)) - {"changed"}
    problems = re.search(
        r"problems: \{(.*?)\n  \}", (STATIC / "english.js").read_text("utf-8"), re.S
    )
    worded = re.findall(r"^    (\w+): \(", problems[1], re.MULTILINE)
    assert codes == set(worded) - {"stopped", "silent", "other"}
