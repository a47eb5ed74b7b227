"""Draw windows from several sources by weight and not by size, as GPT-3 did."""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from mlxgpt.tokens.windows import Batch, batches_of, shuffled_windows


def mixed_batches(
    sources: Sequence[np.ndarray], weights: Sequence[float], context: int, rows: int, seed: int
) -> Callable[[int], Batch]:
    """Each source has epochs of its own. A batch still follows from the seed and the step."""
    windows = [
        shuffled_windows(ids, context, f"{seed} source {n}") for n, ids in enumerate(sources)
    ]
    exact = [Fraction(str(weight)) for weight in weights]
    shares = [weight / sum(exact[n:]) for n, weight in enumerate(exact)]

    def window_at(draw: int) -> np.ndarray:
        source, its_draw = source_of(draw, shares)
        return windows[source](its_draw)

    return batches_of(window_at, rows)


def source_of(draw: int, shares: Sequence[Fraction]) -> tuple[int, int]:
    """Whose turn this draw is, and how many turns that source has had.

    The first source takes its share of the draws, evenly spaced. The next takes its share of
    those that are left, and so on. The last one's share is 1.
    """
    for source, share in enumerate(shares):
        taken = int(draw * share)
        if int((draw + 1) * share) > taken:
            return source, taken
        draw -= taken
    raise ValueError("The last share must be 1.")
