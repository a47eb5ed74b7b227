"""From logits to tokens to text."""

import textwrap

import mlx.core as mx
import needs
import numpy as np
import pytest
import tiny

from mlxgpt import LanguageModel, MlxgptError, reference
from mlxgpt.config import SampleConfig
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.generation import sampler
from mlxgpt.generation.engine import generate
from mlxgpt.generation.sampler import draw, penalise, probabilities
from mlxgpt.generation.text_request import TextRequest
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
    drawn = np.array(draw(mx.tile(logits, (500, 1)), mx.linspace(0, 1, 500)[:, None], config))[:, 0]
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


def test_the_loop_in_the_lesson_runs_and_gives_the_engines_tokens():
    (model, _), config = tiny.random_model(tiny.config("modern")), SampleConfig(6, temperature=0)
    loop = textwrap.dedent(sampler.__doc__.split("\n\n")[1])
    loop = loop.replace("while True", "for _ in range(6)") + "\n    found.append(token.item())"
    names = vars(sampler) | dict(model=model, config=config, prompt=[5, 1, 7], found=[])
    exec(loop, names)
    assert names["found"] == [*generate(model, [5, 1, 7], config)]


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


def shown(writer, ids, stops):
    request = TextRequest([0], writer.tokenizer, SampleConfig(len(ids), stop=tuple(stops)))
    pieces = [request.add(id) or request.new_text() for id in ids if not request.done]
    assert "".join(pieces) == request.text
    return request.text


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
    assert shown(writer, one_byte_each, stops) == expected


def test_text_that_only_begins_like_a_stop_string_is_not_lost(writer):
    assert shown(writer, list(b"a cab, a ca"), ["cat"]) == "a cab, a ca"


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
        {"min_p": 1.1},
        {"repetition_penalty": 0},
        {"frequency_penalty": 2.5},
        {"presence_penalty": -3},
    ],
)
def test_bad_settings_are_refused_by_name(writer, options):
    with pytest.raises(MlxgptError, match=next(iter(options)).replace("_", "-")):
        writer.generate(**options)


@pytest.mark.oracle
@pytest.mark.parametrize("seed", range(20))
def test_the_penalty_and_the_filters_together_are_those_of_transformers(seed):
    torch, hf = needs.module("torch"), needs.module("transformers")
    rng = np.random.default_rng(seed)
    logits, ids = rng.normal(0, 2, (3, 17)).astype(np.float32), rng.integers(17, size=(3, 6))
    penalty, p, least = rng.uniform([0.5, 0.5, 0], [2, 1, 0.4]).tolist()
    k = int(rng.integers(2, 17))
    steps = [hf.RepetitionPenaltyLogitsProcessor(penalty), hf.TemperatureLogitsWarper(0.7)]
    steps += [hf.TopKLogitsWarper(k), hf.TopPLogitsWarper(p), hf.MinPLogitsWarper(least)]
    expected = hf.LogitsProcessorList(steps)(torch.tensor(ids), torch.tensor(logits)).softmax(-1)

    seen = mx.array((ids[..., None] == np.arange(17)).any(axis=1))
    config = SampleConfig(
        temperature=0.7, top_k=k, top_p=p, min_p=least, repetition_penalty=penalty
    )
    found = probabilities(penalise(mx.array(logits), seen, mx.zeros(17), config), config)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_penalty_covers_the_prompt_and_every_token_drawn_since():
    config = tiny.config("modern")
    model, weights = tiny.random_model(config, spread=0.6)
    text = [5, 1, 7]
    for _ in range(8):
        logits = reference.logits(weights, config, text)[-1]
        for token in set(text):
            logits[token] *= 3 if logits[token] < 0 else 1 / 3
        text.append(int(logits.argmax()))
    how = SampleConfig(8, temperature=0, repetition_penalty=3.0)
    assert [*generate(model, text[:3], how)] == text[3:]
    assert [*generate(model, text[:3], SampleConfig(8, temperature=0))] != text[3:]


@pytest.mark.parametrize(("frequency", "presence"), [(1.5, 0.0), (0.0, 2.0), (-0.2, 1.9)])
def test_frequency_and_presence_count_the_reply_alone_as_openai_does(frequency, presence):
    config = tiny.config("modern", context=30, vocab_size=9)
    model, weights = tiny.random_model(config)
    prompt, reply = [5, 1, 7, 7], []
    for _ in range(20):
        logits = reference.logits(weights, config, prompt + reply)[-1]
        for token in set(reply):
            logits[token] -= reply.count(token) * frequency + presence
        reply.append(int(logits.argmax()))
    how = SampleConfig(20, 0, frequency_penalty=frequency, presence_penalty=presence)
    assert [*generate(model, prompt, how)] == reply
    assert [*generate(model, prompt, SampleConfig(20, temperature=0))] != reply
