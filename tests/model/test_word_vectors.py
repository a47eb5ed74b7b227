"""Tokens that have the same neighbours start close together."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import tiny

from mlxgpt.model import word_vectors
from mlxgpt.model.build import weights_of
from mlxgpt.model.induction import numbers_used
from mlxgpt.model.start import starting_model


def test_the_counts_are_those_of_the_most_frequent_neighbours(monkeypatch):
    monkeypatch.setattr(word_vectors, "NEIGHBOURS", 3)
    ids = np.random.default_rng(0).choice(7, 500, p=[0.05, 0.3, 0, 0.2, 0.04, 0.4, 0.01])
    pairs = Counter(pairwise(ids.tolist()))
    expected = [
        [pairs[token, other] for other in (5, 1, 3)] + [pairs[other, token] for other in (5, 1, 3)]
        for token in range(7)
    ]
    assert word_vectors.neighbour_counts(ids.astype(np.uint16), 7).tolist() == expected


def test_each_tokens_nearest_is_of_its_own_part_of_speech():
    rng = np.random.default_rng(0)
    ids = (rng.integers(6, size=(900, 5)) + 6 * np.arange(5)).ravel()  # five parts of six words
    vectors = word_vectors.word_vectors(ids, 31, 9)[:30]
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=-1) + 9 * np.eye(30)
    assert (distances.argmin(axis=1) // 6 == np.arange(30) // 6).all()


@pytest.mark.parametrize("ids", [[3, 3], [3] * 50, [1, 2] * 30, [*range(31)] * 2])
def test_any_text_changes_only_the_free_part_of_the_embedding(ids):
    config = tiny.config("modern", width=96, heads=2)
    plain, counted = (
        weights_of(starting_model(config, 0, True, given)) for given in (None, np.array(ids))
    )
    changed = {name for name in plain if (plain[name] != counted[name]).any()}
    before, after = (np.array(weights["tokens.weight"]) for weights in (plain, counted))
    assert changed == {"tokens.weight"} and np.abs(after).max() < 4
    np.testing.assert_array_equal(*(table[:, : numbers_used(config)] for table in (before, after)))
