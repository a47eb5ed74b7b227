"""Put examples into batches that have only a few shapes.

Every new shape makes MLX trace the step again and keep the result, so rows are padded to one of
a few lengths. Examples of about one length go together, so that little of a batch is padding.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mlxgpt.data.hashing import scramble
from mlxgpt.tokens.windows import Batch

BatchOf = Callable[[list[int]], Batch]  # from the numbers of some examples to their arrays

SHORTEST = 12  # Metal's attention kernel for 8 positions or fewer has no gradient.
LONG_ROW = 64  # Beyond this, padding costs more than another shape does.


def coarse_length(length: int) -> int:
    """The first of 12, 16, 24, 32, 48, 64, 96, ... that holds this many tokens."""
    power = 1 << (max(length, SHORTEST) - 1).bit_length()
    return power * 3 // 4 if length <= power * 3 // 4 else power


def padded_length(length: int) -> int:
    """Likewise, but with four steps to each doubling for long rows: 64, 80, 96, 112, 128, 160."""
    step = (1 << (length - 1).bit_length()) // 8
    return coarse_length(length) if length <= LONG_ROW else -(-length // step) * step


def padded(rows: Sequence[Sequence[int]], limit: int, fill: int = 0) -> np.ndarray:
    """(B, T) int32 with `fill` after each row. T is a fixed length, or `limit` if that is less."""
    array = np.full((len(rows), min(padded_length(max(map(len, rows))), limit)), fill, np.int32)
    for line, row in zip(array, rows, strict=True):
        line[: len(row)] = row
    return array


def example_batches(
    lengths: Sequence[int],
    batch_of: BatchOf,
    batch_size: int,
    seed: int,
    length_class: Callable[[int], int] = padded_length,
) -> Callable[[int], Batch]:
    """Return `batch_at(step)`, which depends on nothing but these arguments and the step.

    An epoch visits every example, in new batches and a new order. A few come twice, so
    that its last batch is full too.
    """
    count, batches = len(lengths), -(-len(lengths) // batch_size)

    @functools.lru_cache(maxsize=1)
    def batches_in(epoch: int) -> list[list[int]]:
        order = in_random_order(count, f"{seed} {epoch} rows")
        rows = [order[draw % count] for draw in range(batches * batch_size)]
        rows.sort(key=lambda row: length_class(lengths[row]))
        turns = in_random_order(batches, f"{seed} {epoch} batches")
        return [rows[turn * batch_size : (turn + 1) * batch_size] for turn in turns]

    return lambda step: batch_of(batches_in(step // batches)[step % batches])


def scoring_groups(lengths: Sequence[int], batch_size: int) -> Iterator[list[int]]:
    """The number of every example once, in groups of about one length. The last may be smaller."""
    rows = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    return (rows[first : first + batch_size] for first in range(0, len(rows), batch_size))


def in_random_order(count: int, key: str) -> list[int]:
    return sorted(range(count), key=lambda number: scramble(f"{key} {number}"))
