"""Cut token ids into batches of windows, to train on or to score."""

from collections.abc import Callable, Iterator

import numpy as np

from mlxgpt.data.hashing import scramble

# `inputs` and `targets` are int32 (B, T). `weights` is float32 (B, T), 0 where nothing is scored.
Batch = dict[str, np.ndarray]


def window_batches(
    ids: np.ndarray, context: int, batch_size: int, seed: int
) -> Callable[[int], Batch]:
    """Return `batch_at(step)`, which depends on nothing but these arguments and the step."""
    return batches_of(shuffled_windows(ids, context, str(seed)), batch_size)


def shuffled_windows(ids: np.ndarray, context: int, seed: str) -> Callable[[int], np.ndarray]:
    """Return `window_at(draw)`: `context` ids and the one after them, which there must be.

    An epoch cuts the text into windows that do not overlap, from a fresh offset, and visits
    each once in a fresh order.
    """
    # One window fewer than would fit, so that every epoch has as many whatever its offset.
    windows = max(1, len(ids) // context - 1)
    offsets = len(ids) - windows * context

    def window_at(draw: int) -> np.ndarray:
        epoch, place = divmod(draw, windows)
        key = f"{seed} {epoch}"
        start = scramble(key) % offsets + context * shuffled(place, windows, key)
        return ids[start : start + context + 1]

    return window_at


def batches_of(window_at: Callable[[int], np.ndarray], batch_size: int) -> Callable[[int], Batch]:
    def batch_at(step: int) -> Batch:
        draws = range(step * batch_size, (step + 1) * batch_size)
        rows = np.stack([window_at(draw) for draw in draws])  # (B, T + 1)
        return {
            "inputs": np.array(rows[:, :-1], np.int32),
            "targets": np.array(rows[:, 1:], np.int32),
            "weights": np.ones(rows[:, 1:].shape, np.float32),
        }

    return batch_at


def scoring_batches(
    ids: np.ndarray,
    context: int,
    batch_size: int,
    start: int,
    limit: int | None = None,
    stride: int | None = None,
) -> Iterator[Batch]:
    """Yield batches of one shape in which each token is a target once.

    The first token is predicted from the token `start`. With a `limit`, only enough evenly
    spread windows to hold that many tokens are scored. With a `stride`, a window begins so many
    tokens after the one before, and only reads what that one has scored.
    """
    stride = stride or context
    windows = 1 + max(-(-(len(ids) - context) // stride), 0) if len(ids) else 0
    wanted = windows if limit is None else min(windows, -(-limit // context))
    for first in range(0, wanted, batch_size):
        inputs, targets = np.zeros((2, batch_size, context), np.int32)
        weights = np.zeros((batch_size, context), np.float32)
        for row, number in enumerate(range(first, min(first + batch_size, wanted))):
            at = number * windows // wanted * stride
            window = ids[at : at + context]
            inputs[row, 0] = ids[at - 1] if at else start
            inputs[row, 1 : len(window)] = window[:-1]
            targets[row, : len(window)] = window
            weights[row, context - stride if at else 0 : len(window)] = 1
        yield {"inputs": inputs, "targets": targets, "weights": weights}


def opened_by(prefix: list[int], batch: Batch) -> Batch:
    """A model that has always seen a begin-of-text token first does badly without one."""
    if prefix:
        batch["inputs"][:, 0] = prefix[-1]
    return batch


def shuffled(place: int, count: int, key: str) -> int:
    """What stands at `place` once range(count) is shuffled by `key`.

    A stored order would take gigabytes for billions of tokens, so this is a Feistel network:
    each round can be undone, which makes it a permutation of the numbers with so many bits.
    Applying it until the result is below `count` leaves a permutation of range(count).
    """
    half = 1 << (count.bit_length() + 1) // 2
    while True:
        left, right = divmod(place, half)
        for turn in range(4):
            left, right = right, (left + scramble(f"{key} {turn} {right}")) % half
        place = left * half + right
        if place < count:
            return place
