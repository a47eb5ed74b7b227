"""The token embedding as a space: words' vectors, what lies near them, and flat views of it."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlxgpt.errors import MlxgptError
from mlxgpt.lens.labels import TokenLabels
from mlxgpt.lens.trace import highest, unit
from tokenizer.decoding import SPACE_SIGN, readable


@dataclass(frozen=True)
class Word:
    """A word of several tokens has no embedding of its own, so their mean stands in."""

    name: str  # safe to show
    ids: list[int]
    labels: list[str]
    vector: np.ndarray

    def report(self) -> dict[str, Any]:
        return {"name": self.name, "ids": self.ids, "labels": self.labels}


class Space:
    def __init__(self, table: np.ndarray, labels: TokenLabels) -> None:
        self.table, self.labels = table, labels  # (V, C)
        self.lengths = np.sqrt(np.einsum("vc,vc->v", table, table)).clip(1e-20)

    def word(self, text: str, exact: bool = False) -> Word:
        """In a sentence a word's token usually takes in a space: the form of fewest tokens wins."""
        text = text.replace(SPACE_SIGN, " ")
        if not text:
            raise MlxgptError("A word is empty. Give it at least one character.")
        unspaced = unicodedata.east_asian_width(text[0]) in ("W", "F")  # as Japanese is written
        if exact or unspaced or text != text.strip():
            forms = [text]
        else:  # Without a word split, spaces tend to join the word before them.
            spaced = f"{text} " if self.labels.tokenizer.split == "none" else f" {text}"
            forms = [spaced, text, f" {text}"]
        return self.word_of(min(map(self.labels.tokenizer.encode, forms), key=len))

    def word_of(self, ids: list[int]) -> Word:
        labels = self.labels.in_context(ids)
        name = labels[0] if len(ids) == 1 else readable(self.labels.bytes_of(ids))
        return Word(name, ids, labels, self.table[ids].mean(axis=0))

    def cosines(self, vector: np.ndarray) -> np.ndarray:  # (C,) -> (V,)
        return np.asarray(self.table @ unit(vector) / self.lengths)

    def nearest(
        self, vector: np.ndarray, count: int, asked: Sequence[Word]
    ) -> list[dict[str, Any]]:
        """By cosine. The tokens that were asked about often come first: they stay, marked."""
        cosines = self.cosines(vector)
        # A piece of a character is best named as the word that it came from has it.
        known = {
            token: label
            for word in asked
            for token, label in zip(word.ids, word.labels, strict=True)
        }
        return [
            {
                "id": token,
                "label": known.get(token) or self.labels.of(token),
                "cosine": float(cosines[token]),
                "input": token in known,
            }
            for token in highest(cosines, count)
        ]

    def rank_of(self, word: Word, vector: np.ndarray, asked: Sequence[Word]) -> dict[str, Any]:
        """Where a word would come in `nearest`, with the inputs and as analogy tests count."""
        cosines, own = self.cosines(vector), float(unit(word.vector) @ unit(vector))
        nearer = set(np.flatnonzero(cosines > own).tolist())
        if len(word.ids) == 1:
            nearer.discard(word.ids[0])  # Rounding must not put a token ahead of itself.
        rivals = nearer.difference(*(each.ids for each in asked))
        ranks = {"rank": len(nearer) + 1, "rank_without_inputs": len(rivals) + 1}
        return word.report() | {"cosine": own, **ranks}

    def containing(self, text: str, count: int) -> list[int]:
        """Tokens with this text in them, whatever its case, in the order learned."""
        tokenizer, wanted = self.labels.tokenizer, text.replace(SPACE_SIGN, " ").encode().lower()
        tokens = enumerate(map(tokenizer.token_bytes, range(tokenizer.vocab_size)))
        return [token for token, piece in tokens if wanted in piece.lower()][:count]


def analogy(words: Sequence[Word]) -> np.ndarray:
    """king − man + woman, given in that order."""
    start, taken, added = words
    return np.asarray(start.vector - taken.vector + added.vector)


def widest_plane(points: np.ndarray) -> np.ndarray:  # (N, C) -> (C, 2)
    """The two directions along which the points spread most: principal components."""
    centred = points - points.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, [-1, -min(2, points.shape[1])]]
    # An axis has no sign of its own. Fixing one keeps the map from flipping between checkpoints.
    return np.asarray(axes * np.where(centred[0] @ axes < 0, -1, 1).astype(axes.dtype))


def plane_facing(vector: np.ndarray, others: np.ndarray) -> np.ndarray:  # (C,), (N, C) -> (C, 2)
    """Across, the vector's own direction. Up, the one that then tells the others apart best."""
    across = unit(vector)
    rest = others - np.outer(others @ across, across)
    return np.stack([across, widest_plane(rest)[:, 0]], axis=1)
