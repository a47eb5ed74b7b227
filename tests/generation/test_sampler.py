"""From logits to tokens to text."""

from itertools import islice

import mlx.core as mx
import numpy as np
import pytest
import tiny

from mlxgpt import LanguageModel, MlxgptError, reference
from mlxgpt.config import GPT_FAMILIES, SampleConfig
from mlxgpt.generation.compiled import generate
from mlxgpt.generation.sampler import Sampler, probabilities
from mlxgpt.model.build import new_model
from tokenizer import Tokenizer


def probs(logits, **options):
    return np.array(probabilities(mx.array(logits, mx.float32), SampleConfig(**options)))


@pytest.mark.parametrize(
    ("logits", "temperature", "expected"),
    [
        ([2, 1, 0], 1, [0.665, 0.245, 0.090]),
        ([2, 1, 0], 2, [0.506, 0.307, 0.186]),
        ([2, 1, 0], 0.5, [0.867, 0.117, 0.016]),
        ([3, 1, 1], 1, [0.787, 0.107, 0.107]),
        ([1, 2, 0], 0, [0, 1, 0]),
        ([1, 2, 0], 1e-40, [0, 1, 0]),
        ([2, 1, 0], 1e6, [0.333, 0.333, 0.333]),
    ],
)
def test_the_temperature_table(logits, temperature, expected):
    np.testing.assert_allclose(probs(logits, temperature=temperature), expected, atol=5e-4)


@pytest.mark.parametrize("seed", range(30))
def test_top_k_and_top_p_keep_the_likeliest(seed):
    rng = np.random.default_rng(seed)
    logits, k, p = (
        rng.normal(0, 2, 13),
        int(rng.integers(1, 16)),
        float(rng.choice([0, 0.4, 0.9, 1])),
    )
    full = reference.softmax(logits / 0.7)
    ranked, kept = sorted(range(13), key=lambda token: -full[token])[:k], []
    for token in ranked:
        kept.append(token)
        if full[kept].sum() / full[ranked].sum() >= p:
            break
    expected = np.where(np.isin(range(13), kept), full, 0) / full[kept].sum()
    found = probs(logits, temperature=0.7, top_k=k, top_p=p)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_draws_follow_the_probabilities():
    logits, config = mx.array([0.0, 2, -9, 1]), SampleConfig(temperature=1, top_k=3)
    draw = Sampler(new_model(tiny.config("mini")), [0], config).draw
    drawn = [int(draw(logits, uniform)[0]) for uniform in mx.linspace(0, 1, 500)]
    found = np.bincount(drawn, minlength=4) / 500
    np.testing.assert_allclose(found, [0.090, 0.665, 0, 0.245], atol=0.004)
    assert found[2] == 0


@pytest.mark.parametrize("family", GPT_FAMILIES)
def test_greedy_text_matches_numpy_past_the_context(family):
    config = tiny.config(family)
    model, weights = tiny.random_model(config, spread=0.6)
    window, expected = [5, 1, 7], []
    for _ in range(25):
        if len(window) > 11:
            window = window[-9:]  # it slides by a quarter
        expected.append(int(reference.logits(weights, config, window)[-1].argmax()))
        window.append(expected[-1])
    assert [*generate(model, [5, 1, 7], SampleConfig(25, temperature=0))] == expected
    plain = Sampler(model, [5, 1, 7], SampleConfig(25, temperature=0))
    assert [token.item() for token in islice(plain, 25)] == expected


@pytest.fixture(scope="module")
def writer():
    tokenizer = Tokenizer.train(tiny.text(), 290)
    return LanguageModel(tiny.random_model(tiny.config("mini", vocab_size=290))[0], tokenizer)


@pytest.mark.parametrize("prompt", ["", "the king", "吾輩 🐈 \x00", "a queen " * 40])
def test_any_prompt_is_kept_and_continued(writer, prompt):
    text = writer.generate(prompt, max_tokens=30, seed=3)
    assert text.startswith(prompt) and len(text) > len(prompt) + 10


def test_a_seed_repeats_and_no_seed_does_not(writer):
    texts = [writer.generate(max_tokens=20, seed=seed) for seed in (1, 1, 2, None, None)]
    assert texts[0] == texts[1] and len(set(texts)) == 4


@pytest.mark.parametrize(
    ("stops", "expected"),
    [
        ((), "the 猫 sees my cat"),
        (["猫"], "the "),
        (["t", "e"], ""),
        (["s m", "cat"], "the 猫 see"),
    ],
)
def test_text_ends_before_the_first_stop_string(writer, stops, expected):
    one_byte_each = list("the 猫 sees my cat".encode())
    assert "".join(writer.detokenize(one_byte_each, stops)) == expected


def test_text_that_only_begins_like_a_stop_string_is_not_lost(writer):
    assert "".join(writer.detokenize(list(b"a cab, a ca"), ["cat"])) == "a cab, a ca"


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_k": 0},
        {"top_p": 1.5},
        {"max_tokens": -1},
        {"seed": -1},
        {"stop": ""},
    ],
)
def test_bad_settings_are_refused_by_name(writer, options):
    with pytest.raises(MlxgptError, match=next(iter(options)).replace("_", "-")):
        writer.generate(**options)
