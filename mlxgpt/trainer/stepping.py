"""Run the training loop one step ahead of its reader, and stop it if it diverges."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import mlx.core as mx

from mlxgpt.errors import MlxgptError
from mlxgpt.tokens.windows import Batch
from mlxgpt.training.dropout import with_seeds
from mlxgpt.training.loop import Update, train_loop


class Diverged(MlxgptError):
    """The loss, the gradients or the weights are NaN or infinite."""


@dataclass(frozen=True)
class StepResult:
    step: int  # updates finished so far
    loss: float
    tokens: int  # read in this step
    lr: float
    grad_norm: float  # before clipping


def run_steps(
    update: Update,
    batch_at: Callable[[int], Batch],
    schedule: Iterable[tuple[int, float]],
    seed: int,
) -> Iterator[StepResult]:
    """A step's loss is read once the next has started, so the device never waits for Python."""
    previous = None
    for started in train_loop(update, with_seeds(batch_at, seed), schedule):
        if previous:
            yield wait_for(*previous)
        previous = started
    if previous:
        yield wait_for(*previous)


def wait_for(step: int, lr: float, batch: Batch, loss: mx.array, grad_norm: mx.array) -> StepResult:
    require_finite(step + 1, float(loss), float(grad_norm))  # MLX is lazy: `float` waits for it.
    return StepResult(step + 1, float(loss), batch["inputs"].size, lr, float(grad_norm))


def require_finite(step: int, *values: float) -> None:
    if not all(map(math.isfinite, values)):
        raise Diverged(f"Training diverged at step {step}: its numbers are NaN or infinite.")
