"""Which text is held out, and how sources are mixed."""

import random
from collections import Counter

import numpy as np
import pytest
from corpora import BYTES, prose, texts_of
from written import write, write_all

from mlxgpt.text.documents import scan
from mlxgpt.tokens.mixture import mixed_batches
from mlxgpt.tokens.prepare import prepare_tokens
from mlxgpt.tokens.split import size_of, split_corpus
from tokenizer import END_OF_TEXT, Tokenizer


@pytest.mark.parametrize("seed", range(40))
def test_every_byte_is_on_one_side_and_about_the_fraction_is_held_out(seed, corpus_of):
    rng = random.Random(seed)
    count, fraction = rng.choice([1, 2, 7, 40, 300]), rng.choice([0, 0.1, 0.25, 0.9])
    corpus = corpus_of(*(prose(n, int(10 ** rng.uniform(1.5, 3))) for n in range(count)))
    (sides,) = split_corpus(corpus, fraction, spread=True)
    spans = sorted(sides.train + sides.held_out)
    assert [start for start, _ in spans] == [0, *(stop for _, stop in spans[:-1])]
    assert sum(len(corpus.read(*span).encode()) for span in spans) == corpus.byte_count
    share = size_of(sides.held_out) / corpus.byte_count
    assert share == pytest.approx(fraction, abs=0.5 * min(fraction, 1 - fraction))


def test_short_documents_stay_whole_and_come_from_all_over(corpus_of):
    corpus = corpus_of(*(f"document {n:03}" for n in range(100)))
    (sides,) = split_corpus(corpus, 0.1, spread=True)
    assert list(corpus.sample(sides.held_out)) == [f"document {n:03}" for n in range(4, 100, 10)]


def test_a_lone_document_is_held_out_in_ten_stretches_of_whole_lines(corpus_of):
    corpus = corpus_of("".join(f"{n:04}\n" for n in range(5001)))
    held_out = list(corpus.sample(split_corpus(corpus, 0.1, spread=True)[0].held_out))
    assert [int(text[:5]) for text in held_out] == pytest.approx(range(450, 5000, 500), abs=1)
    assert all(text[4] == "\n" for text in held_out)


def test_old_and_new_text_are_both_on_both_sides(tmp_path):
    old = write(tmp_path / "old.txt", "o" * 10_000)
    new = write_all(tmp_path / "new", {"a": "a" * 100, "b": "b" * 200})
    corpus, tokenizer = scan([old, new]), Tokenizer([], special_tokens=[END_OF_TEXT])
    split = split_corpus(corpus, 0.1, spread=True)
    train, held_out = texts_of(prepare_tokens(corpus, tmp_path / "t", tokenizer, held_out=split))
    assert train.split(END_OF_TEXT) == ["o" * 9000, "a" * 90, "b" * 180]
    assert held_out.split(END_OF_TEXT) == ["o" * 1000, "a" * 10, "b" * 20]


def test_a_mixtures_sources_keep_their_own_tokens(tmp_path):
    corpus = scan(
        [write(tmp_path / letter, letter * size) for letter, size in [("a", 50), ("b", 20)]]
    )
    split = split_corpus(corpus, 0.1, by_source=True)
    tokens = prepare_tokens(corpus, tmp_path / "t", BYTES, held_out=split)
    found = [[bytes(side.tolist()) for side in source] for source in tokens.sources]
    assert found == [[b"a" * 45, b"a" * 5 + b"\n"], [b"b" * 18, b"b" * 2]]


@pytest.mark.parametrize("weights", [(3, 1), (60, 22, 8, 8, 3), (0.1, 0.7, 0.2)])
def test_sources_are_drawn_by_weight_and_each_in_epochs_of_its_own(weights):
    sources = [np.arange(400 + 50 * n) + 10_000 * n for n in range(len(weights))]
    batch_at = mixed_batches(sources, weights, context=4, rows=7, seed=0)
    starts = np.concatenate([batch_at(step)["inputs"][:, 0] for step in range(150)])
    for stop in (20, 333, 1050):
        counts = Counter(starts[:stop] // 10_000)
        expected = [stop * weight / sum(weights) for weight in weights]
        assert [counts[n] for n in range(len(weights))] == pytest.approx(expected, abs=2)
    epoch = np.sort(starts[starts < 10_000][:99])
    assert set(np.diff(epoch)) == {4}
    assert (batch_at(9)["targets"] == batch_at(9)["inputs"] + 1).all()


def test_the_order_of_a_mixture_is_pinned_because_runs_resume_by_it():
    batch_at = mixed_batches([np.arange(100), np.arange(100, 200)], (3, 1), 4, 6, seed=5)
    assert batch_at(11)["inputs"][:, 0].tolist() == [14, 74, 128, 6, 66, 82]
