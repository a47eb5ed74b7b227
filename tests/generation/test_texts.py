"""Texts in one batch are what they would be alone, and a healed prompt stays the prompt."""

import random

import numpy as np
import pytest
import tiny
from small_runs import write_text

import mlxgpt
from mlxgpt import reference
from mlxgpt.config import SampleConfig
from mlxgpt.details import ModelDetails
from mlxgpt.generation import scheduler
from mlxgpt.generation.language_model import LanguageModel
from tokenizer import END_OF_TEXT, Tokenizer

pytestmark = pytest.mark.usefixtures("on_cpu")

TEXT = tiny.text()
PROMPTS = ["", "the k", "a queen sees ", "猫", "my cat likes her dog on day 4.\n" * 3, "t", "zq"]


def writer(split="gpt2", family="modern", details=None, **sizes):
    tokenizer = Tokenizer.train(TEXT, 300, split=split, special_tokens=[END_OF_TEXT])
    config = tiny.config(family, vocab_size=300, layers=1, **sizes)
    network, weights = tiny.random_model(config, spread=0.4)
    return LanguageModel(network, tokenizer, details=ModelDetails(**details or {})), weights


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("modern", dict(seed=1)),
        ("gpt2", dict(seed=2, top_p=0.9, repetition_penalty=1.5, stop=["a", "he"], heal=False)),
        ("mlp", dict(temperature=0)),
    ],
)
def test_each_text_of_a_batch_is_what_it_would_be_alone(monkeypatch, family, options):
    model, _ = writer(family=family, window=3 * (family == "mlp"))
    alone = [model.generate(prompt, max_tokens=20, **options) for prompt in PROMPTS]
    assert model.generate(PROMPTS, max_tokens=20, **options) == alone
    assert [
        prompt + "".join(model.stream(prompt, max_tokens=20, **options)) for prompt in PROMPTS
    ] == alone
    monkeypatch.setattr(scheduler, "MOST_ROWS", 3)
    assert model.generate(PROMPTS, max_tokens=20, **options) == alone
    assert model.generate([]) == [] and model.generate(PROMPTS, max_tokens=0) == PROMPTS


@pytest.mark.parametrize("split", ["none", "gpt2"])
def test_greedy_healing_matches_a_plain_search_of_the_vocabulary(split):
    (model, weights), rng, healed = writer(split, context=40), random.Random(0), 0
    pieces = [model.tokenizer.token_bytes(token) for token in range(299)]
    for _ in range(25):
        start = rng.randrange(2000)
        prompt = TEXT[start : start + rng.randrange(1, 14)]
        typed = model.tokenizer.encode(prompt)
        ids, rest = [], prompt.encode()
        for own in [*typed, None]:
            longer = [
                t for t, piece in enumerate(pieces) if piece.startswith(rest) and piece != rest
            ]
            allowed = [own, *longer] if rest else range(300)
            ids = ids or [model.start] * bool(longer)
            logits = reference.logits(weights, model.config, ids or [0])[-1]
            ids.append(max(allowed, key=logits.__getitem__))
            if ids[-1] != own:
                break
            rest = rest[len(pieces[own]) :]
        (row,) = model.engine().run([model.request(prompt, SampleConfig(1, temperature=0))])
        assert row.ids == [token for token in ids[-1:] if token != 299], prompt
        added = b"".join(pieces[token][len(rest) :] for token in row.ids)
        assert not added.isascii() or row.text == added.decode()
        healed += bool(rest)
    assert 5 < healed < 25


@pytest.mark.slow
def test_a_trained_model_goes_on_with_a_word_after_a_space_only_when_healed(tmp_path):
    options = tiny.OPTIONS | dict(preset="modern", vocab_size=330, steps=150, learning_rate=0.01)
    model = mlxgpt.load(
        mlxgpt.train(write_text(tmp_path, TEXT), out=tmp_path / "run", **options).run
    )

    def next_words(**how):
        texts = [model.generate("the king ", max_tokens=3, seed=seed, **how) for seed in range(10)]
        return np.mean(
            [text.split()[2] in ("sees", "likes", "follows", "forgets", "paints") for text in texts]
        )

    assert next_words() >= 0.7 and next_words(heal=False) <= 0.2


def test_nothing_is_healed_across_a_prompts_end_or_into_a_special_token():
    tuned, _ = writer("none", details=dict(prompt_end=" "))
    assert tuned.request("the", SampleConfig()).allowed() is None
    assert len(tuned.healer.choices(tuned.prompt_ids("the"))[-1]) > 1
    assert tuned.healer.extending(b"<|") == []
