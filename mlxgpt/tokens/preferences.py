"""A chosen and a rejected reply to each prompt, as ids and batches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mlxgpt.data.cells import as_json
from mlxgpt.data.examples import Row
from mlxgpt.tokens.completions import Completions, nothing_fits
from mlxgpt.tokens.windows import Batch


def reply_rows(rows: Sequence[Row]) -> list[Row]:
    """Two conversations for each preference, in which only the last reply is scored."""

    def ending_in(row: Row, side: str) -> Row:
        prompt = [m | {"weight": 0} if m["role"] == "assistant" else m for m in row.messages]
        reply = {"role": "assistant", "content": row[side]}
        return replace(row, cells={"messages": as_json([*prompt, reply])})

    return [ending_in(row, side) for row in rows for side in ("chosen", "rejected")]


@dataclass(frozen=True)
class Preferences:
    replies: Completions  # each chosen reply, and then its rejected one

    @classmethod
    def of(cls, replies: Completions) -> "Preferences":
        """From what `reply_rows` gave. A reply that was left out takes its rival with it."""
        whole = [
            both for both in pairwise(replies.rows) if both[0].origin // 2 == both[1].origin // 2
        ]
        if not whole:
            raise nothing_fits(replies.context)
        return cls(replace(replies, rows=[reply for both in whole for reply in both]))

    @property
    def origins(self) -> list[int]:
        return [reply.origin // 2 for reply in self.replies.rows[::2]]

    @property
    def lengths(self) -> list[int]:
        """Of the longer reply of each, with its prompt."""
        lengths = self.replies.lengths
        return list(map(max, lengths[::2], lengths[1::2]))

    def part(self, chosen: slice) -> "Preferences":
        numbers, rows = range(len(self.replies.rows) // 2)[chosen], self.replies.rows
        return Preferences(
            replace(self.replies, rows=[rows[2 * n + side] for n in numbers for side in (0, 1)])
        )

    def batch_of(self, numbers: list[int]) -> Batch:
        """A row has both replies end to end, so that no cut of the batch can part them."""
        batch = self.replies.batch_of([2 * n + side for n in numbers for side in (0, 1)])
        return {name: np.reshape(array, (len(numbers), -1)) for name, array in batch.items()}
