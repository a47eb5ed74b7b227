"""`mlxgpt inspect`, as a user runs it."""

import re

import needs
import numpy as np
import pytest
from looked_into import PROMPT, cosine, saved
from small_runs import command, refusal, report

from mlxgpt import reference
from mlxgpt.families import GPT_FAMILIES
from tokenizer import Tokenizer

HOSTILE = "a\x1b[2J\x9b\r\x07\u202eb"


def near(expected):
    return pytest.approx(expected, abs=1e-4)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("inspect") / "model")


def ask(model, *arguments):
    return report("inspect", *arguments, "--model", model.folder)


def read(model, *arguments):
    result = command("inspect", *arguments, "--model", model.folder)
    assert result.exit_code == 0, result.stderr
    return result


def test_tokens_shows_ids_bytes_and_merges(tmp_path):
    Tokenizer.train("banana bandana", 259).save(tmp_path / "banana.json")
    asked = ("inspect", "tokens", "--prompt", "banana猫", "--tokenizer", tmp_path / "banana.json")
    assert report(*asked)["ids"] == [257, 258, *"猫".encode()]
    assert command(*asked).stdout.splitlines() == [
        " id  token  bytes     merges, in the order learned",
        "257  ban    62 61 6e  a + n, b + an",
        "258  ana    61 6e 61  a + n, an + a",
        "231  猫⅓    e7",
        "140  猫⅓    8c",
        "171  猫⅓    ab",
        "",
        "Characters: 7. Bytes: 9. Tokens: 5.",
    ]


@pytest.mark.parametrize("family", [*GPT_FAMILIES, "mlp"])
def test_next_matches_numpy_at_each_temperature(tmp_path, family):
    model = saved(tmp_path / "model", family, window=3 * (family == "mlp"))
    temperatures = [f"--temperature={value}" for value in (0, 0.5, 3)]
    found = ask(model, "next", "--prompt", PROMPT, "--top", 4, *temperatures)
    logits = model.logits(model.tokenizer.encode(PROMPT))[-1]
    probs = np.stack([logits == logits.max(), *(reference.softmax(logits / t) for t in (0.5, 3))])
    best = np.argsort(-logits)[:4]
    assert [each["id"] for each in found["candidates"]] == list(best)
    for each in found["candidates"]:
        assert each["logit"] == near(logits[each["id"]])
        assert each["probabilities"] == near(probs[:, each["id"]])
    assert found["others"] == near(1 - probs[:, best].sum(axis=1))


def test_next_prints_what_its_json_holds(model):
    best = ask(model, "next", "--prompt", PROMPT)["candidates"][0]
    header, first, *_, last = read(model, "next", "--prompt", PROMPT).stdout.splitlines()
    assert header.split("logit")[1].split("T =")[1:] == [" 0.5  ", " 1  ", " 2"]
    assert first.split()[:3] == [str(best["id"]), best["label"], f"{best['logit']:.2f}"]
    printed = [float(cell.rstrip("%")) / 100 for cell in first.split()[3:]]
    assert printed == pytest.approx(best["probabilities"], abs=6e-4)
    assert f"the other {model.config.vocab_size - 10}" in last


def test_attention_matches_numpy_and_is_drawn_as_a_triangle(model):
    asked = ("attention", "--prompt", PROMPT, "--layer", 2, "--head", 3)
    expected = model.activations(model.tokenizer.encode(PROMPT))["blocks.1.attention"][2]
    assert np.array(ask(model, *asked)["weights"]) == near(expected)
    rows = read(model, *asked).stdout.splitlines()[-len(expected) :]
    for at, row in enumerate(rows):
        printed = [int(cell) for cell in row.split()[2:-1]]
        assert printed == pytest.approx(100 * expected[at, : at + 1], abs=0.51)


def test_a_long_prompt_is_cut_to_the_context_and_its_heat_map_to_the_terminal(model, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    result = read(model, "attention", "--prompt", PROMPT * 5)
    assert "the model reads the last 19" in result.stderr and "█" in result.stdout
    assert max(map(len, result.stdout.splitlines()[3:])) <= 60
    found = ask(model, "next", "--prompt", PROMPT * 5)
    assert found["ids"] == model.tokenizer.encode(PROMPT * 5)[-19:]


def test_layers_compares_a_word_in_two_contexts(model):
    prompts = ["my cat sees the king", "the old man likes my cat on day"]
    asked = ("layers", *(f"--prompt={prompt}" for prompt in prompts), "--word", "cat")
    embedding, first = model.embedding(" cat"), None
    for prompt, found in zip(prompts, ask(model, *asked)["prompts"], strict=True):
        ids = model.tokenizer.encode(prompt)
        at = ids.index(*model.tokenizer.encode(" cat"))
        vectors = [stream[at] for stream in model.streams(ids)]
        first = first or vectors
        assert found["position"] == at
        for layer, logits in enumerate(model.lens(ids)):
            row, probs = found["layers"][layer], reference.softmax(logits[at])
            assert [each["id"] for each in row["candidates"]] == list(np.argsort(-probs)[:3])
            assert row["candidates"][0]["probability"] == near(probs.max())
            assert row["distance"] == near(np.linalg.norm(vectors[layer] - embedding))
            assert row["cosine"] == near(cosine(vectors[layer], embedding))
            assert row["cosine_with_first"] == near(cosine(vectors[layer], first[layer]))
    printed = read(model, *asked).stdout
    assert printed.count("[␣cat]") == 2 and printed.count("to first") == 1


def test_a_fine_tuned_model_reads_its_prompt_as_it_does_when_sampling(tmp_path):
    model = saved(tmp_path / "model", details={"prompt_end": "\n"})
    assert ask(model, "next", "--prompt", "cat")["ids"] == model.tokenizer.encode("cat\n")


@pytest.mark.parametrize("family", ["mini", "mlp", "transformer"])
def test_neighbours_are_ranked_by_cosine_in_every_family(tmp_path, family):
    model = saved(tmp_path / "model", family, window=3 * (family == "mlp"))
    cosines = cosine(model.weights["tokens.weight"], model.embedding(" king"))
    nearest = ask(model, "neighbours", "king", "--top", 5)["nearest"]
    assert [each["id"] for each in nearest] == list(np.argsort(-cosines)[1:6])
    assert [each["cosine"] for each in nearest] == near(np.sort(cosines)[::-1][1:6])


@pytest.mark.parametrize(
    "words", [("king", "man", "cat"), ("king - man + cat",), ("king", "−", "man", "+", "cat")]
)
def test_an_analogy_gives_the_true_rank_of_the_answer_hoped_for(model, words):
    king, man, cat, queen = (f" {word}" for word in ("king", "man", "cat", "queen"))
    vector = model.embedding(king) - model.embedding(man) + model.embedding(cat)
    order = list(np.argsort(-cosine(model.weights["tokens.weight"], vector)))
    inputs, (hoped,) = model.tokenizer.encode(king + man + cat), model.tokenizer.encode(queen)
    rank, fair = order.index(hoped) + 1, [n for n in order if n not in inputs].index(hoped) + 1
    assert 1 < fair < rank

    asked = ("analogy", *words, "--expect", "queen")
    nearest = ask(model, *asked)["nearest"]
    assert [(n["id"], n["input"]) for n in nearest] == [(n, n in inputs) for n in order[:10]]
    assert re.search(f"␣queen ranks {rank} of .* it ranks {fair}\\.", read(model, *asked).stdout)


def test_direction_gives_dot_products_and_says_when_a_word_is_several_tokens(model):
    asked = ("direction", "king", "cat", "dog", "zq", "--exact")
    way = model.embedding("king") - model.embedding("cat")
    for word, found in zip(("dog", "zq"), ask(model, *asked)["products"], strict=True):
        assert found["dot"] == near(model.embedding(word) @ way)
        assert found["cosine"] == near(cosine(model.embedding(word), way))
    assert "zq is 2 tokens (z | q), so their mean is used." in read(model, *asked).stderr


@pytest.mark.parametrize("as_json", [(), ("--json",)])
@pytest.mark.parametrize(
    "asked",
    [
        *((view, "--prompt", HOSTILE) for view in ("tokens", "attention", "layers")),
        ("next", "--prompt", HOSTILE, "--top", 999),
        ("neighbours", HOSTILE + "\n\t", "--top", 999),
        ("analogy", HOSTILE, "a", "b", "--expect", HOSTILE),
        ("direction", HOSTILE, "a", HOSTILE),
        ("layers", "--prompt", "a", "--word", HOSTILE),
    ],
)
def test_control_characters_do_not_reach_the_terminal(model, asked, as_json):
    output = command("inspect", *asked, *as_json, "--model", model.folder, color=True).output
    uncoloured = re.sub("\x1b\\[(0|[34]8;5;[0-9]+)m", "", output)
    assert uncoloured and uncoloured.replace("\n", "").isprintable()


def test_an_empty_prompt_has_no_tokens_and_the_model_reads_its_start_token(model):
    start = model.tokenizer.encode("\n")
    assert read(model, "tokens", "--prompt", "").stdout.endswith("Bytes: 0. Tokens: 0.\n")
    best = ask(model, "next", "--prompt", "")["candidates"][0]
    assert best["logit"] == near(model.logits(start)[-1].max())
    assert read(model, "attention", "--prompt", "").stdout.splitlines()[-1].split()[2] == "100"
    assert ask(model, "layers", "--prompt", "")["prompts"][0]["ids"] == start


@pytest.mark.parametrize(
    ("asked", "remedy"),
    [
        (("attention", "--prompt", "a", "--layer", 0), "from 1 to 2"),
        (("attention", "--prompt", "a", "--head", 4), "from 1 to 3"),
        (("next", "--prompt", "a", "--temperature", -1), "0 or more"),
        (("next", "--prompt", "a", "--temperature", "nan"), "0 or more"),
        (("next", "--prompt", "a\udce9"), "surrogate"),
        (("layers", "--prompt", "a cat", "--word", "dog"), "Give a word of every prompt"),
        (("neighbours", ""), "at least one character"),
        (("direction", "cat", "cat", "dog"), "Give two that differ"),
    ],
)
def test_bad_input_is_refused_with_a_remedy(model, asked, remedy):
    assert remedy in refusal("inspect", *asked, "--model", model.folder)


@pytest.mark.parametrize("asked", [("analogy", "king", "man"), ("direction", "cats", "-", "cat")])
def test_too_few_words_are_refused_with_an_example(asked):
    result = command("inspect", *asked)
    assert result.exit_code == 2 and re.search("Give .* words.*: (king|cats)", result.stderr)


@pytest.mark.parametrize(("family", "advice"), [("mlp", "inspect next"), ("transformer", "transl")])
def test_a_model_without_causal_attention_says_what_to_use(tmp_path, family, advice):
    model = saved(tmp_path / "model", family, window=3 * (family == "mlp"))
    assert advice in refusal("inspect", "attention", "--prompt", "a", "--model", model.folder)


@pytest.mark.oracle
def test_gpt2_has_the_famous_analogy_and_a_plural_direction():
    needs.hub()
    gpt2 = ("--model", "openai-community/gpt2")
    found = report("inspect", "analogy", "king", "man", "woman", "--expect", "queen", *gpt2)
    assert [each["label"] for each in found["nearest"][:2]] == ["␣king", "␣queen"]
    assert (found["expected"]["rank"], found["expected"]["rank_without_inputs"]) == (2, 1)
    words = ("cats", "cat", "dog", "dogs", "student", "students")
    dots = [each["dot"] for each in report("inspect", "direction", *words, *gpt2)["products"]]
    assert max(dots[::2]) < min(dots[1::2])
