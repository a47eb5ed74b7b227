"""Texts that go through the model together. Rows join and leave at any step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import mlx.core as mx

from mlxgpt.generation.request import Request
from mlxgpt.model.cache import Cache, merge

BLOCK = 128  # A cache grows by so many positions at a time, so that few shapes are compiled.


def slots_for(length: int, context: int) -> int:
    block = BLOCK if length <= 4 * BLOCK else 2 * BLOCK
    return min(block * math.ceil(length / block), context)


@dataclass(eq=False)
class BatchRow:
    request: Request
    tokens: list[int]  # all that is in the context: the prompt, and what has been drawn
    fresh: bool = True  # Its prompt is yet to be read for the first time.
    awaited: bool = False  # Another prompt starts like it, and waits to share its cache.

    @property
    def skippable(self) -> list[int]:
        """The tokens that need not be read if a cache has them. Logits come from the others."""
        end, request = len(self.tokens) - 1, self.request
        if self.fresh and request.targets:
            end = request.targets[0][0]
        return [] if self.fresh and request.pooling == "mean" else self.tokens[:end]


@dataclass
class RunningBatch:
    """The rows that are being continued."""

    cache: Cache
    rows: list[BatchRow] = field(default_factory=list)
    logits: mx.array | None = None  # (B, V) for the next tokens, once the last have been decoded

    def select(self, lines: Sequence[int]) -> None:
        """Keep only these rows."""
        if not lines:
            self.rows, self.cache, self.logits = (
                [],
                replace(self.cache, layers=[], lengths=[]),
                None,
            )
        elif len(lines) < len(self.rows):
            self.rows, self.cache = [self.rows[line] for line in lines], self.cache.select(lines)
            self.logits = None if self.logits is None else self.logits[mx.array(list(lines))]
            longest = max(len(row.tokens) for row in self.rows)
            self.cache.resize(slots_for(longest, self.cache.context))

    def join(self, other: "RunningBatch") -> None:
        """Add the rows of another. Both have their logits."""
        batches = [batch for batch in (self, other) if batch.rows]
        longest = max(length for batch in batches for length in batch.cache.lengths)
        slots = slots_for(longest + 1, self.cache.context)
        self.cache = merge([batch.cache for batch in batches], slots)
        self.logits = mx.concatenate([b.logits for b in batches if b.logits is not None])
        self.rows = self.rows + other.rows
