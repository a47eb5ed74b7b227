"""Keep documents that resemble a text which the user likes, as GPT-3 filtered its crawl.

A logistic regression on hashed words learns to tell the liked text from the raw text. A document
stays if a draw from a Pareto distribution exceeds 1 - its score, so a few low scorers stay too.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple
from unicodedata import category

import numpy as np

from mlxgpt.data.corpus import Corpus
from mlxgpt.data.hashing import WORD_OR_SIGN, distinct, run_hashes, word_hashes
from mlxgpt.errors import MlxgptError

PARETO_SHAPE = 9
FEATURE_BITS = 18
PIECE_BYTES = (200, 1500)  # Text is judged in pieces as long as a raw document, within these.
MOST_PIECES, FEWEST_PIECES = 1500, 10  # of each kind, to learn from
PIECES_SCORED = 5  # of a long document
PENALTY, STEPS, MOMENTUM, STEP_SIZE = 1e-5, 150, 0.97, 2.5
# Typographic marks, like line ends, tell how a text was saved and not how good it is.
PLAIN_MARKS = str.maketrans("‘’“”–—", "''\"\"--")
ROUNDS = 3
MARGIN = 1.5  # A logit so far below nearly all of the liked text's counts as low.
BELOW_ONE = 0.1  # Scores are scaled so that only this share of the liked text scores below 1.


class Regression(NamedTuple):
    weights: np.ndarray
    bias: float

    def logit(self, piece: np.ndarray) -> float:
        return float(self.weights[piece].sum() / np.sqrt(max(len(piece), 1)) + self.bias)


def features(found: list[str]) -> np.ndarray:
    """The words and signs that occur, their pairs, and runs of their shapes, which show word order.

    They stand for a vector of ones and zeros that is scaled to length 1.
    """
    words, shapes = word_hashes(found), word_hashes(list(map(shape_of, found)))
    runs = ((words, 1), (words, 2), (shapes, 3), (shapes, 4))
    hashes = np.concatenate([run_hashes(*run) for run in runs])
    return distinct((hashes >> np.uint64(64 - FEATURE_BITS)).astype(np.intp))


def shape_of(word: str) -> str:
    """A sign stands for itself, and a word for the kinds of its first and last characters."""
    return category(word[0]) + category(word[-1]) if word[0].isalnum() else word


def sigmoid(logits: np.ndarray) -> np.ndarray:
    probs: np.ndarray = 0.5 + 0.5 * np.tanh(logits / 2)
    return probs


def fit(liked: Sequence[np.ndarray], raw: Sequence[np.ndarray]) -> Regression:
    """Minimise the cross-entropy, with the two classes weighted alike, plus PENALTY/2 |w|²."""
    counts = np.array([len(piece) for piece in (*liked, *raw)])
    rows = np.repeat(np.arange(len(counts)), counts)
    used, columns = np.unique(np.concatenate([*liked, *raw]), return_inverse=True)
    scale, is_liked = np.maximum(counts, 1) ** -0.5, np.arange(len(counts)) < len(liked)
    importance = np.where(is_liked, 0.5 / len(liked), 0.5 / len(raw))
    weights, velocity = np.zeros((2, len(used) + 1))  # The last is the bias.
    for _ in range(STEPS):
        ahead = weights + MOMENTUM * velocity
        logits = scale * np.bincount(rows, ahead[columns], len(counts)) + ahead[-1]
        errors = importance * (sigmoid(logits) - is_liked)
        gradient = np.bincount(columns, (errors * scale)[rows], len(used)) + PENALTY * ahead[:-1]
        velocity = MOMENTUM * velocity - STEP_SIZE * np.append(gradient, errors.sum())
        weights = weights + velocity
    table = np.zeros(1 << FEATURE_BITS)
    table[used] = weights[:-1]
    return Regression(table, weights[-1])


def pieces_of(corpus: Corpus, document: int, size: int, most: int) -> list[list[str]]:
    """The words and signs of so many pieces at most, spread over the document."""
    start, stop = corpus.span(document)
    count = max(min((stop - start) // size, most), 1)
    bounds = [start + (stop - start) * n // count for n in range(count + 1)]
    spans = ((first, min(first + 2 * size, end)) for first, end in pairwise(bounds))
    texts = (corpus.read(*map(corpus.character_start, span)) for span in spans)
    return [WORD_OR_SIGN.findall(text.translate(PLAIN_MARKS)) for text in texts]


def training_pieces(
    corpus: Corpus, documents: Sequence[int], size: int, rng: np.random.Generator
) -> list[tuple[int, list[str]]]:
    chosen = [documents[n] for n in rng.permutation(len(documents))[:MOST_PIECES]]
    most = MOST_PIECES // len(chosen)
    return [(n, piece) for n in chosen for piece in pieces_of(corpus, n, size, most)]


def quality_scores(
    corpus: Corpus,
    documents: Sequence[int],
    good: Corpus,
    seed: int,
    progress: Callable[[float], None],
) -> np.ndarray:
    """From 0 to 1, for each of the documents.

    GPT-3's crawl was mostly unlike its liked text, and a user's folder may be mostly like it. So
    later rounds learn only against the raw text that scored low. Every round also learns against
    the liked text with its words jumbled, so that order counts. And there are two classifiers:
    each learns from half of the documents and scores the other half, which it cannot have
    memorised.
    """
    rng = np.random.default_rng([seed, 0])
    size = int(np.clip(np.median(np.diff(corpus.ends, prepend=0)), *PIECE_BYTES))
    size = min(size, max(good.byte_count // 100, PIECE_BYTES[0]))
    liked = [piece for _, piece in training_pieces(good, range(len(good)), size, rng)]
    if len(liked) < FEWEST_PIECES or len(documents) < FEWEST_PIECES:
        raise MlxgptError(
            f"--like needs {FEWEST_PIECES} documents to choose among, and {FEWEST_PIECES} "
            f"documents or {FEWEST_PIECES * size:,} bytes of the text that you like. Give more."
        )
    half_of = np.zeros(len(corpus), int)
    half_of[documents] = rng.permutation(len(documents)) % 2
    raw = training_pieces(corpus, documents, size, rng)
    # Neighbouring pieces of one book share its names, so they stay in the same half.
    halves = liked[: len(liked) // 2], liked[len(liked) // 2 :]
    liked_halves = [list(map(features, half)) for half in halves]
    jumbled = [[features([w[n] for n in rng.permutation(len(w))]) for w in half] for half in halves]
    raw_halves = [[features(words) for n, words in raw if half_of[n] == h] for h in (0, 1)]
    against = raw_halves
    for _ in range(ROUNDS):
        models = [fit(liked_halves[1 - h], against[1 - h] + jumbled[1 - h]) for h in (0, 1)]
        liked_logits = [models[h].logit(piece) for h in (0, 1) for piece in liked_halves[h]]
        low = min(float(np.quantile(liked_logits, 0.02)), 0) - MARGIN
        against = [[p for p in raw_halves[h] if models[h].logit(p) < low] for h in (0, 1)]
    logits = np.zeros(len(documents))
    for place, document in enumerate(documents):
        pieces = map(features, pieces_of(corpus, document, size, PIECES_SCORED))
        logits[place] = np.mean([models[half_of[document]].logit(piece) for piece in pieces])
        progress(place / len(documents))
    scale = sigmoid(np.quantile(liked_logits, [BELOW_ONE]))
    scores: np.ndarray = np.minimum(sigmoid(logits) / scale, 1)
    return scores


def pareto_keeps(scores: np.ndarray, seed: int) -> np.ndarray:
    draws = np.random.default_rng([seed, 1]).pareto(PARETO_SHAPE, len(scores))
    kept: np.ndarray = draws > 1 - scores
    return kept
