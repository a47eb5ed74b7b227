"""Start the token embedding from counts, so that tokens with like neighbours lie close together.

A model finds that out for itself, but a short run spends much of its time on it. Factorising the
pointwise mutual information of neighbours gives much what word2vec does (Levy and Goldberg, 2014).
"""

import mlx.core as mx
import numpy as np

from mlxgpt.model.base import Model
from mlxgpt.model.build import model_from, weights_of

NEIGHBOURS = 384  # the most frequent tokens, which are the only neighbours that are counted
COUNTED_PAIRS = 1 << 22
LENGTH = 0.7  # of a vector, on average


def neighbour_counts(ids: np.ndarray, vocab_size: int) -> np.ndarray:  # (V, 2N)
    """How often each token stands before each frequent one, and then how often after it."""
    step = -(-len(ids) // COUNTED_PAIRS)
    first, second = (part[::step].astype(np.int64) for part in (ids[:-1], ids[1:]))
    by_frequency = np.argsort(-np.bincount(first, minlength=vocab_size), kind="stable")
    rank, size = np.argsort(by_frequency), min(NEIGHBOURS, vocab_size)
    counts = np.zeros((vocab_size, 2 * size), np.float32)
    for side, (token, neighbour) in enumerate([(first, rank[second]), (second, rank[first])]):
        frequent = neighbour < size
        np.add.at(counts, (token[frequent], side * size + neighbour[frequent]), 1)
    return counts


def word_vectors(ids: np.ndarray, vocab_size: int, width: int) -> np.ndarray:  # (V, width or less)
    counts = neighbour_counts(ids, vocab_size)
    tokens, neighbours = counts.sum(axis=1, keepdims=True) + 1, counts.sum(axis=0) + 1
    by_chance = tokens * neighbours / max(counts.sum(), 1)
    table = np.log1p(counts / by_chance) * neighbours**0.25  # A frequent neighbour says more.
    table -= table.mean(axis=0)
    # The table's largest singular vectors, each times the root of its singular value.
    squares, directions = np.linalg.eigh((table.T @ table).astype(np.float64))
    vectors = table @ directions[:, -width:] / (np.abs(squares[-width:]) + 1e-3) ** 0.25
    mean_length = np.sqrt(np.square(vectors).sum(axis=1).mean())
    return np.asarray(LENGTH * vectors / (mean_length + 1e-6), np.float32)


def with_word_vectors(model: Model, ids: np.ndarray, reserved: int) -> Model:
    """A copy of an untrained model. The first `reserved` numbers of each embedding stay as is."""
    config, weights = model.config, weights_of(model)
    vectors = word_vectors(ids, config.vocab_size, config.width - reserved)
    table, last = np.array(weights["tokens.weight"]), slice(-vectors.shape[1], None)
    table[:, last] = table[:, last] / 2 + vectors
    return model_from(config, weights | {"tokens.weight": mx.array(table)})
