"""Train a long context cheaply: most steps take short rows, and only a few the whole context.

Attention costs more the longer a row is, and most of what there is to learn shows in short rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

from mlxgpt.tokens.windows import Batch

CYCLE = 8  # steps, of which one has long rows


@dataclass(frozen=True)
class Shapes:
    """The (rows, tokens in each) of the two kinds of step."""

    short: tuple[int, int]
    long: tuple[int, int]

    @classmethod
    def of(cls, batch_size: int, context: int, short_context: int) -> "Shapes":
        """A step of long rows has half as many. With no `short_context`, all steps are alike."""
        if not short_context:
            return cls((batch_size, context), (batch_size, context))
        return cls((batch_size, short_context), (-(-batch_size // 2), context))

    @property
    def mean_tokens(self) -> int:
        """Of a step."""
        return ((CYCLE - 1) * self.short[0] * self.short[1] + self.long[0] * self.long[1]) // CYCLE

    def __str__(self) -> str:
        short, long = (f"{rows} × {length:,}" for rows, length in (self.short, self.long))
        if short == long:
            return f"{short} tokens"
        return f"{short} tokens, or {long} in one step of {CYCLE}"


def with_short_rows(
    batches: Callable[[int, int], Callable[[int], Batch]], shapes: Shapes
) -> Callable[[int], Batch]:
    """`batches(context, rows)` gives a `batch_at`. Each kind of step has epochs of its own."""
    short_at, long_at = (batches(context, rows) for rows, context in (shapes.short, shapes.long))

    def batch_at(step: int) -> Batch:
        cycles, place = divmod(step, CYCLE)
        return long_at(cycles) if place == CYCLE - 1 else short_at(step - cycles)

    return short_at if shapes.short == shapes.long else batch_at
