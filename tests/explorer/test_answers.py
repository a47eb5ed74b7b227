"""The explorer's answers against NumPy, the run that it follows, and the page that it saves."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import small_runs
from looked_into import MARKUP, PROMPT, QUESTION, ask, cosine, saved, send, serving, unpack
from small_runs import command, refusal

import mlxgpt
from mlxgpt import reference
from mlxgpt.explorer.page import SCRIPTS, STATIC, STYLES
from mlxgpt.explorer.source import CURVE_POINTS, Explored
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.model.build import weights_of
from mlxgpt.store.run import Run


def near(expected):
    return pytest.approx(expected, abs=2e-4)


@pytest.fixture(scope="module")
def server(model):
    with serving(model.folder) as running:
        yield running


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    small_runs.train(small_runs.write_text(folder), folder / "run", steps=12, seed=5)
    return folder / "run"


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


def test_a_run_is_followed_as_it_trains_from_the_weights_that_the_page_calls_untrained(tmp_path):
    folder, seen = tmp_path / "run", {}

    def watch(event):
        if getattr(event, "step", None) == 1 and not seen:
            seen["explored"] = Explored(folder, None, print)
            seen["first"] = seen["explored"].news()

    # At this rate the weights stay where they began.
    options = dict(steps=12, seed=5, learning_rate=1e-12, on_event=watch)
    small_runs.train(small_runs.write_text(tmp_path), folder, **options)
    explored, first = seen["explored"], seen["first"]
    assert first["step"] == 0 and all(step == 0 for step, _ in first["samples"])
    assert small_runs.TEXT.startswith(first["prompt"]) and len(first["prompt"]) >= 10

    last, trained = explored.news(), mlxgpt.load(folder)
    assert last["step"] == trained.step > 0 and last["training"][0][0] == 1
    assert last["held_out"][-1][0] == last["samples"][-1][0] == 12
    began = Explored(folder, None, print).subject(trained=False).network
    assert np.array(began.tokens.weight) == near(np.array(trained.network.tokens.weight))


def test_a_new_checkpoint_is_taken_up_and_a_damaged_one_is_not(run, tmp_path):
    folder, notes = small_runs.copy(run, tmp_path), []
    with serving(folder, note=notes.append) as server:
        tokenizer, sizes = mlxgpt.load(folder).tokenizer, vars(mlxgpt.load(folder).config)
        for checkpoint in Run(folder).checkpoints():
            checkpoint.rename(tmp_path / checkpoint.name)
        later = saved(Run(folder).checkpoint_folder(20), tokenizer=tokenizer, step=20, **sizes)
        assert ask(server, "model")["step"] == 20
        saved(Run(folder).checkpoint_folder(30), tokenizer=tokenizer, step=30, seed=1, **sizes)
        (Run(folder).checkpoint_folder(30) / "model.safetensors").write_bytes(b"cut")
        assert ask(server, "model")["step"] == ask(server, "model")["step"] == 20
        found = ask(server, "forward", prompt="a")["logits"]
    assert found == near(later.logits([97])[-1])
    assert len(notes) == 1 and notes[0].startswith("Staying at step 20.")


def test_the_untrained_model_has_the_induction_head_that_its_run_began_with(tmp_path):
    sizes = dict(preset="modern", width=32, layers=2, heads=2, induction_head=True)
    small_runs.train(
        small_runs.write_text(tmp_path), tmp_path / "run", steps=1, learning_rate=1e-12, **sizes
    )
    explored = Explored(tmp_path / "run", None, print)
    began, ended = (weights_of(explored.subject(trained).network) for trained in (False, True))
    assert all(np.allclose(began[name], ended[name], atol=1e-6) for name in ended)


@pytest.mark.parametrize("logged", [None, "as logged"])
def test_samples_begin_at_step_0_whether_or_not_the_run_logged_one(tmp_path, logged):
    folder = tmp_path / "run"  # At this rate the last sample is also the untrained model's.
    small_runs.train(small_runs.write_text(tmp_path), folder, steps=2, learning_rate=1e-12)
    first = [{"step": 0, "scores": {}, "text": logged}] if logged else []
    entries = first + [entry for entry in Run(folder).history() if entry["step"]]
    (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, entries)))
    samples = Explored(folder, None, print).news()["samples"]
    assert samples[0] == [0, logged or entries[-1]["text"]] and samples[1][0] > 0


def test_a_deleted_run_is_shown_as_it_was_until_another_is_ready_in_its_folder(run, tmp_path):
    folder = small_runs.copy(run, tmp_path)
    with serving(folder) as server:
        old, pinned = ask(server, "model"), Explored(Run(folder).checkpoints()[0], None, print)
        shutil.rmtree(folder)
        assert ask(server, "model") == old | {"gone": True}
        small_runs.train(small_runs.write_text(tmp_path, small_runs.TEXT.upper()), folder, steps=3)
        new = ask(server, "model")
        assert (new["step"], new["gone"], new["held_out"][-1][0]) == (3, False, 3)
        assert new["vocabulary"] != old["vocabulary"] and new["instance"] != old["instance"]
        assert pinned.news()["training"] == old["training"]
        for name in ("instance", "step"):
            question = json.dumps(QUESTION | {name: old[name]})
            status, answer = send(server, "POST", "/api/forward", question)
            assert (status, json.loads(answer)["code"]) == (400, "changed")
            assert ask(server, "forward", **{name: new[name]})["tokens"]


def test_a_learning_step_changes_neither_the_model_nor_its_files(run):
    files = small_runs.contents(run)
    with serving(run) as server:
        before, step = ask(server, "forward"), ask(server, "learning")
        assert np.array_equal(ask(server, "forward")["logits"], before["logits"])
    assert step["labels"] == [token["label"] for token in before["tokens"]] and before["unread"]
    assert step["losses"] == near(before["losses"])
    assert min(np.mean(each["losses"]) for each in step["updates"]) < np.mean(step["losses"]) - 0.1
    assert small_runs.contents(run) == files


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


def test_a_long_log_is_thinned_and_its_nonsense_left_out(run, tmp_path):
    folder = small_runs.copy(run, tmp_path)
    entries = [{"step": step, "train_loss": 1 / step} for step in range(13, 5001)]
    entries += [{"step": 5001, "train_loss": loss} for loss in (float("nan"), "x", None)]
    with (folder / "metrics.jsonl").open("a") as log:
        log.write("\n".join(map(json.dumps, entries)) + '\n{"step": 50')
    curve = Explored(folder, None, print).news()["training"]
    assert len(curve) <= CURVE_POINTS + 1 and (curve[0][0], curve[-1]) == (1, [5000, 1 / 5000])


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
    ("name", "remedy"), [("a.txt", "End the name"), ("a.html", "Name another")]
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
    source = "".join(path.read_text("utf-8") for path in Path(str(STATIC)).parent.glob("*.py"))
    codes = set(re.findall(r'(?:Unanswerable\(|"code": )"(\w+)"', source)) - {"changed"}
    worded = re.findall(r"^    (\w+): \(", (STATIC / "english.js").read_text("utf-8"), re.MULTILINE)
    assert codes == set(worded) - {"stopped", "silent", "other"}
