"""What a model is measured against: xz, and the text that it may have copied."""

import difflib
import lzma
import random

import pytest
from corpora import BYTES, PLAN, prepared, prose, texts_of

from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation import baseline, copying
from mlxgpt.evaluation.baseline import xz_bits_per_byte
from mlxgpt.evaluation.copying import longest_copy
from mlxgpt.tokens.prepare import TokenizerPlan


def test_the_baseline_is_what_xz_pays_for_the_held_out_text(tmp_path, corpus_of, monkeypatch):
    tokens = prepared(corpus_of(prose(0, 20_000)), tmp_path / "t", PLAN)
    train, held_out = (text.encode() for text in texts_of(tokens))
    growth = len(lzma.compress(train + held_out)) - len(lzma.compress(train))
    expected = 8 * growth / len(held_out)
    assert xz_bits_per_byte(tokens) == pytest.approx(expected, rel=0.005)
    monkeypatch.setattr(baseline, "PRIMER_BYTES", 20_000)
    monkeypatch.setattr(baseline, "SCORED_BYTES", 3000)
    assert xz_bits_per_byte(tokens) == pytest.approx(expected, rel=0.1)
    with pytest.raises(MlxgptError, match="No text is held out"):
        xz_bits_per_byte(prepared(corpus_of("a"), tmp_path / "u", BYTES, held_out=0))


@pytest.mark.parametrize("plan", [PLAN, TokenizerPlan(257, "none", True)])
def test_the_longest_copy_is_as_long_as_difflib_finds(tmp_path, corpus_of, monkeypatch, plan):
    monkeypatch.setattr(copying, "BLOCK_TOKENS", 1)
    texts, rng = [prose(seed, 100) for seed in range(3)], random.Random(0)
    tokens = prepared(corpus_of(*texts), tmp_path / "t", plan, held_out=0)
    for seed in range(60):
        at = rng.randrange(len("".join(texts)))
        copied = "".join(texts)[at : at + rng.choice([0, 5, 40])]
        sample = prose(seed + 9, rng.randrange(6)) + copied + prose(seed + 99, rng.randrange(6))
        matchers = [difflib.SequenceMatcher(None, sample, text, False) for text in texts]
        found = longest_copy(sample, tokens)
        assert len(found) == max(matcher.find_longest_match().size for matcher in matchers)
        assert found in sample and any(found in text for text in texts)


def test_held_out_text_is_not_a_copy(tmp_path, corpus_of):
    tokens = prepared(corpus_of("abcdefghi" * 3 + "XYZ"), tmp_path / "t", BYTES)
    assert [longest_copy(text, tokens) for text in ("hiXYZ", "XYZ", "")] == ["hi", "", ""]
