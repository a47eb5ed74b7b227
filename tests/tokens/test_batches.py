"""Examples: how they are encoded and padded, and that padding changes no loss."""

import mlx.core as mx
import numpy as np
import pytest
import tiny
from mlx.utils import tree_map

from mlxgpt import reference
from mlxgpt.data.examples import Kind, Row
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import ignore
from mlxgpt.model.classifier import label_loss
from mlxgpt.model.completion import completion_loss
from mlxgpt.model.tap import no_tap
from mlxgpt.tokens.batches import example_batches, padded, padded_length
from mlxgpt.tokens.completions import Completions
from mlxgpt.tokens.labels import EncodedTexts, label_names, label_numbers, labels_in_words
from tokenizer import END_OF_TEXT, Tokenizer

LABELS, PAIRS = Kind.LABEL.columns, Kind.COMPLETION.columns
BYTES = Tokenizer([], special_tokens=[END_OF_TEXT])


def rows_of(columns, *cells):
    return [
        Row("rows.csv", line, dict(zip(columns, row, strict=True)))
        for line, row in enumerate(cells, 1)
    ]


def test_padded_lengths_are_few_above_eight_and_waste_under_a_third():
    lengths = {length: padded_length(length) for length in range(1, 1025)}
    assert len(set(lengths.values())) == 22
    assert all(size < 1.25 * n for n, size in lengths.items() if n > 64)
    assert all(max(n, 9) <= size <= max(12, 1.5 * n) for n, size in lengths.items())
    assert padded([[7], [5, 6]], limit=3, fill=-1).tolist() == [[7, -1, -1], [5, 6, -1]]


@pytest.mark.parametrize(("count", "size"), [(1, 4), (30, 5), (203, 8)])
def test_an_epoch_visits_every_example_whatever_order_steps_are_asked_in(count, size):
    lengths = np.random.default_rng(count).integers(1, 60, count).tolist()
    batch_at, again, other = (example_batches(lengths, list, size, seed) for seed in (0, 0, 1))
    steps = -(-count // size)
    batches = [batch_at(step) for step in range(2 * steps)]
    assert batches[::-1] == [again(step) for step in reversed(range(2 * steps))]
    assert {len(batch) for batch in batches} == {size}
    assert set(np.ravel(batches[:steps])) == set(np.ravel(batches[steps:])) == set(range(count))
    mixed = [len({padded_length(lengths[row]) for row in batch}) > 1 for batch in batches[:steps]]
    assert sum(mixed) < len(set(map(padded_length, lengths)))
    assert count == 1 or batches[steps:] != batches[:steps] != list(map(other, range(steps)))


@pytest.mark.parametrize("family", ["mini", "modern"])
def test_only_completions_and_their_end_are_scored(family):
    config = tiny.config(family, vocab_size=257, context=14)
    model, weights = tiny.random_model(config)
    notes, cells = [], [("a", "long one"), ("a prompt", "b"), ("this is far too long", "cut")]
    pairs = Completions.encode(rows_of(PAIRS, *cells), BYTES, config.context, notes.append)

    total, count = completion_loss(model, tree_map(mx.array, pairs.batch_of([0, 1, 2])), no_tap)

    expected = []
    for prompt, completion in cells:
        ids = [*f"{prompt}\n{completion}".encode(), 256][-15:]
        probs = reference.softmax(reference.logits(weights, config, ids[:-1]))
        expected += (-np.log(probs[range(len(probs)), ids[1:]]))[-len(completion) - 1 :].tolist()
    assert (float(total), float(count)) == pytest.approx((sum(expected), len(expected)), rel=1e-5)
    assert notes == ["Cut the start off 1 prompt, to fit a context of 14."]


@pytest.mark.parametrize(("family", "lm_weight"), [("gpt1", 0.5), ("gpt2", 0.0), ("gpt2", 2.0)])
def test_a_label_is_read_where_its_text_ends(family, lm_weight):
    config = tiny.config(family, vocab_size=257, context=14, classes=5)
    model, weights = tiny.random_model(config)
    texts = EncodedTexts.encode(["a", " some words ", "this is far too long"], BYTES, 14, ignore)
    batch = texts.batch_of([0, 1, 2]) | {"labels": np.array([4, 0, 2], np.int32)}

    total, count = label_loss(model, tree_map(mx.array, batch), no_tap, lm_weight)

    expected = 0
    for text, label in [(b"a\n", 4), (b"some words\n", 0), (b"this is far t\n", 2)]:
        x = reference.activations(weights, config, list(text))["blocks.1"][-1]
        x = reference.layer_norm(weights, "norm", x) if family == "gpt2" else x
        expected -= np.log(reference.softmax(reference.linear(weights, "label_head", x))[label])
        expected += lm_weight * reference.loss(weights, config, list(text))
    assert (float(total), float(count)) == pytest.approx((expected, 3), rel=1e-5)


def test_a_label_is_the_same_however_it_is_spelled():
    spellings = ["Spam.", "spam ", "spam", "1.0", "1", "１", "1"]
    rows = rows_of(LABELS, *(("x", label) for label in spellings))
    assert label_names(rows) == ["1", "spam"]
    assert label_numbers(rows, ["1", "spam"]) == [1, 1, 1, 0, 0, 0, 0]


def test_labels_are_counted_aloud_and_the_rarest_are_never_left_out():
    rows = rows_of(
        LABELS, *(("x", name) for n, name in enumerate("abcdefghi", 1) for _ in range(n))
    )
    assert labels_in_words(rows[:3], "ab") == "'b' in 2 rows, 'a' in 1 row"
    words = labels_in_words(rows, "abcdefghi")
    assert words.endswith("'f' in 6 rows, 2 others, 'c' in 3 rows, 'b' in 2 rows, 'a' in 1 row")


def test_a_completion_is_learned_whole_or_left_out_and_named():
    rows, notes = rows_of(PAIRS, ("a", "1234567"), ("a", "12345678"), ("a" * 20, "123456")), []
    (found,) = Completions.encode(rows, BYTES, 9, notes.append).rows
    assert (found.ids, found.scored) == ([*b"a\n1234567", BYTES.end_of_text], range(2, 10))
    assert "Left out 2 answers (rows.csv:2, rows.csv:3), as too long for a context of 9" in notes[0]
    with pytest.raises(MlxgptError, match="No example fits a context of 9"):
        Completions.encode(rows[1:], BYTES, 9, ignore)
