"""Near-duplicates, against Jaccard similarity on Python's sets."""

import random
import unicodedata

import numpy as np
import pytest
from pollution import documents_of, edited

from mlxgpt.data import duplicates
from mlxgpt.data.duplicates import jaccard, near_duplicates, signatures

SCRIPTS = {
    "latin": "abcdefghijklmnopqrstuvwxyz    \n",
    "japanese": "あかがはばぱ猫犬吾輩である。、の",
}


def text_in(script, length, rng):
    return "".join(rng.choices(SCRIPTS[script], k=length))


def exact(a, b):
    def shingles(text):
        text = "".join(unicodedata.normalize("NFKC", text).casefold().split())
        return {text[n : n + 8] for n in range(len(text) - 7)}

    return len(shingles(a) & shingles(b)) / len(shingles(a) | shingles(b))


def copies_in(corpus, **options):
    return near_duplicates(corpus, range(len(corpus)), **options)


@pytest.mark.parametrize("script", SCRIPTS)
def test_minhash_estimates_the_similarity_that_jaccard_gives_exactly(script, corpus_of):
    rng, errors = random.Random(0), []
    for _ in range(40):
        a = text_in(script, rng.randrange(300, 3000), rng)
        corpus = corpus_of(a, b := edited(a, rng.uniform(0.005, 0.1), rng))
        assert jaccard(corpus, 0, 1) == pytest.approx(exact(a, b))
        errors.append(np.equal(*signatures(corpus, [0, 1])).mean() - exact(a, b))
    assert abs(np.mean(errors)) < 0.02 and np.std(errors) < 0.06


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("similarity", [0.6, 0.85])
def test_it_drops_what_comparing_every_pair_would(script, similarity, corpus_of):
    rng = random.Random(1)
    texts = [text_in(script, rng.randrange(200, 600), rng) for _ in range(30)]
    texts += [edited(text, rng.choice([0.004, 0.02, 0.1]), rng) for text in texts]
    rng.shuffle(texts := list(dict.fromkeys(texts)))
    expected = {
        later: earlier
        for later in range(len(texts))
        for earlier in range(later)
        if exact(texts[earlier], texts[later]) >= similarity
    }
    found = copies_in(corpus_of(*texts), similarity=similarity)
    assert {later: copy.original for later, copy in found.items()} == expected
    assert 5 < len(expected) < 25


def test_similarity_is_not_passed_along_a_chain(corpus_of):
    text = text_in("latin", 2000, random.Random(2))
    found = copies_in(corpus_of(*(text[start : start + 1000] for start in (0, 150, 300, 450))))
    assert {later: copy.original for later, copy in found.items()} == {1: 0, 3: 2}


def test_case_width_and_wrapping_count_for_nothing_but_voicing_and_brevity_do(corpus_of):
    rng = random.Random(3)
    latin, kana = text_in("latin", 200, rng), "".join(rng.choices("かきくけこさしすせそ", k=200))
    voiced = kana.translate({ord(letter): ord(letter) + 1 for letter in kana})
    short = [f"I like to play tennis with my friends on {day}day." for day in ("Sun", "Mon")]
    wide = "\n".join(latin.upper().replace("A", "Ａ"))
    assert copies_in(corpus_of(latin, wide, kana, voiced, *short)) == {1: (0, 1.0)}


def test_long_documents_are_compared_in_blocks_on_a_fraction(corpus_of, monkeypatch):
    rng = random.Random(4)
    a = text_in("japanese", 20_000, rng)
    corpus = corpus_of(a, b := edited(a, 0.02, rng))
    whole, blocks = signatures(corpus, [0, 1]), corpus.blocks
    monkeypatch.setattr(corpus, "blocks", lambda document: blocks(document, 10_000))
    monkeypatch.setattr(duplicates, "BATCH_CHARACTERS", 1000)
    assert (signatures(corpus, [0, 1]) == whole).mean() > 0.98
    in_full = jaccard(corpus, 0, 1)
    assert in_full == pytest.approx(exact(a, b), abs=5e-3)
    monkeypatch.setattr(duplicates, "EXACT_BYTES", 10_000)
    assert 0 < abs(jaccard(corpus, 0, 1) - in_full) < 0.03


def test_many_copies_of_one_text_take_one_comparison_each(corpus_of, monkeypatch):
    rng, calls = random.Random(5), []
    text = text_in("latin", 400, rng)
    corpus = corpus_of(*(f"{text} {n}" for n in range(300)))
    monkeypatch.setattr(duplicates, "jaccard", lambda *pair: calls.append(0) or jaccard(*pair))
    assert len(copies_in(corpus)) == len(calls) == 299


@pytest.mark.oracle
@pytest.mark.parametrize("name", ["tinyshakespeare.txt", "neko.txt"])
def test_planted_copies_in_real_text(name, data_file, corpus_of):
    rng, texts = random.Random(7), documents_of(data_file(name).read_text("utf-8"), 500)
    found = copies_in(corpus_of(*texts, *(edited(text, 0.02, rng) for text in texts)))
    assert min(found) >= len(texts) and len(found) > 0.99 * len(texts)
