"""The quality classifier, and the search for a test's passages."""

import random

import numpy as np
import pytest
import tiny
from pollution import JUNK, documents_of, junk

from mlxgpt.cleaning import quality
from mlxgpt.cleaning.contamination import Passages
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import ignore


def test_the_regression_reaches_the_minimum_that_newtons_method_finds(monkeypatch):
    monkeypatch.setattr(quality, "PENALTY", penalty := 1e-2)
    rng = np.random.default_rng(0)
    liked = [np.unique(rng.integers(0, 20, 7)) for _ in range(30)]
    raw = [np.unique(rng.integers(4, 24, 9)) for _ in range(50)]
    x, y = np.zeros((80, 25)), np.arange(80) < 30
    for row, piece in zip(x, liked + raw, strict=True):
        row[piece], row[-1] = len(piece) ** -0.5, 1
    importance, ridge = np.where(y, 1 / 60, 1 / 100), np.diag([penalty] * 24 + [0])
    w = np.zeros(25)
    for _ in range(20):
        p = 1 / (1 + np.exp(-x @ w))
        hessian = x.T @ (x * (importance * p * (1 - p))[:, None]) + ridge
        w -= np.linalg.solve(hessian, x.T @ (importance * (p - y)) + ridge @ w)
    found = quality.fit(liked, raw)
    np.testing.assert_allclose([found.logit(piece) for piece in liked + raw], x @ w, atol=0.03)


@pytest.mark.parametrize("score", [0.5, 0.8, 0.95, 1.0])
def test_the_share_kept_is_that_of_gpt3s_pareto_rule(score):
    kept = quality.pareto_keeps(np.full(100_000, score), seed=0).mean()
    assert kept == pytest.approx((2 - score) ** -9, abs=0.005)


def kept_shares(corpus_of, good, clean, words):
    rng = random.Random(0)
    junks = [junk(JUNK[n % len(JUNK)], len(clean[0]), words, rng) for n in range(len(clean))]
    liked, corpus = corpus_of(good), corpus_of(*clean, *junks)
    scores = quality.quality_scores(corpus, range(len(corpus)), liked, 0, ignore)
    kept = quality.pareto_keeps(scores, 0)
    return kept[: len(clean)].mean(), kept[len(clean) :].mean()


def test_junk_goes_and_the_rest_stays(corpus_of):
    clean = documents_of(tiny.text(1500, seed=1), 300)
    stays, junk_stays = kept_shares(corpus_of, tiny.text(800), clean, tiny.text().split())
    assert stays > 0.6 and junk_stays < 0.1


def test_too_little_text_to_learn_from_is_refused(corpus_of):
    with pytest.raises(MlxgptError, match="2,000 bytes of the text that you like"):
        kept_shares(corpus_of, "short", documents_of(tiny.text(), 100), ["a"])


@pytest.mark.oracle
def test_shakespeare_among_junk(corpus_of, data_file):
    text = data_file("tinyshakespeare.txt").read_text()
    clean = documents_of(text[:400_000], 700)
    stays, junk_stays = kept_shares(corpus_of, text[-200_000:], clean, text.split())
    assert stays > 0.6 and junk_stays < 0.1


WORDS = [f"w{n}'s" if n % 5 else f"été-{n}" for n in range(40)]
KANA = "".join(map(chr, range(0x3042, 0x3042 + 60)))


@pytest.mark.parametrize("block", [16, 1 << 20])
@pytest.mark.parametrize("start", [0, 7, 27])
def test_thirteen_words_are_shared_and_twelve_are_not(corpus_of, monkeypatch, start, block):
    passages = Passages(corpus_of(" ".join(WORDS), "too short", KANA))
    texts = [
        *("Once, " + ",\n ".join(WORDS[start : start + n]).upper() + " more" for n in (12, 13)),
        *("猫" + "、".join(KANA[start : start + n]) + "犬" for n in (25, 26)),
    ]
    corpus = corpus_of(*texts)
    blocks = corpus.blocks
    monkeypatch.setattr(corpus, "blocks", lambda document: blocks(document, block))
    plain = " ".join(WORDS[start : start + 13]).replace("'", "").replace("-", "")
    expected = [None, plain, None, KANA[start : start + 26]]
    assert [passages.shared_with(corpus, n) for n in range(4)] == expected
    assert passages.too_short == 1


def test_how_the_liked_text_is_wrapped_and_quoted_changes_no_score(corpus_of):
    good, corpus = (
        tiny.text(300).replace("day", "'day'"),
        corpus_of(*documents_of(tiny.text(), 200)),
    )
    rows = good.splitlines()  # Each is a piece, so the pieces are the same.
    other = [row.replace(" ", "\n").replace("'", "’") for row in rows]
    first, second = (
        quality.quality_scores(corpus, range(len(corpus)), corpus_of(*liked), 0, ignore)
        for liked in (rows, other)
    )
    assert (first == second).all() and len(set(first)) > 1
