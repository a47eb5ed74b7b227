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

    def part(self, pairs: slice) -> "Preferences":
        rows = [2 * pair + side for pair in range(len(self.lengths))[pairs] for side in (0, 1)]
        columns = (self.replies.inputs, self.replies.targets, self.replies.places)
        inputs, targets, places = ([column[row] for row in rows] for column in columns)
        return Preferences(Completions(inputs, targets, places, self.replies.context))

    def batch_of(self, pairs: list[int]) -> Batch:
        """A row has both replies end to end, so that no cut of the batch can part them."""
        batch = self.replies.batch_of([2 * pair + side for pair in pairs for side in (0, 1)])
        return {name: np.reshape(array, (len(pairs), -1)) for name, array in batch.items()}
