"""Pairs of a chosen and a rejected reply to one prompt, as batches."""

from dataclasses import dataclass

import numpy as np

from mlxgpt.examples.completions import Completions
from mlxgpt.tokens.windows import Batch


@dataclass(frozen=True)
class Preferences:
    replies: Completions  # each pair's chosen reply, and then its rejected one

    @property
    def lengths(self) -> list[int]:
        """Of the longer reply of each pair, with its prompt."""
        lengths = self.replies.lengths
        return list(map(max, lengths[::2], lengths[1::2]))

    def part(self, start: int, stop: int) -> "Preferences":
        return Preferences(self.replies.part(slice(2 * start, 2 * stop)))

    def batch_of(self, pairs: list[int]) -> Batch:
        """A row has both replies end to end, so that no cut of the batch can part them."""
        batch = self.replies.batch_of([2 * pair + side for pair in pairs for side in (0, 1)])
        return {name: np.reshape(array, (len(pairs), -1)) for name, array in batch.items()}
