"""The learning-rate schedule, and the loop that takes one step after another."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import mlx.core as mx
import numpy as np

from mlxgpt.errors import MlxgptError
from mlxgpt.tokens.windows import Batch

WARMUP_STEPS = 30
DECAY_FRACTION = 0.6  # of the run, at its end


class Diverged(MlxgptError):
    """The loss, the gradients or the weights are NaN or infinite."""


@dataclass(frozen=True)
class StepResult:
    step: int  # updates finished so far
    loss: float
    tokens: int  # read in this step


def lr_schedule(step: int, fraction_done: float) -> float:
    """The learning rate as a fraction of its peak: it rises, holds, and falls to 0 at the end."""
    warmup = max((step + 1) / WARMUP_STEPS, 0)
    decay = max(1 - fraction_done, 0) / DECAY_FRACTION
    return min(warmup, 1, decay)


def train_loop(
    update: Callable[[Batch, float], tuple[mx.array, mx.array]],
    batch_at: Callable[[int], Batch],
    schedule: Iterable[tuple[int, float]],
    seed: int,
) -> Iterator[StepResult]:
    """Run an update for each (step, peak rate × `lr_schedule`). The caller evaluates and saves.

    `update` is `train_step`, compiled. dropout.py makes its masks from the batch's `seeds`.
    Batch and dropout follow from the seed and the step, so resuming is starting at a later step.
    A step's loss is read once the next step has started, so the device never waits for Python.
    """
    previous = None
    for step, lr in schedule:
        batch = batch_at(step)
        dropout_seeds = np.random.SeedSequence([seed, step]).generate_state(len(batch["inputs"]))
        loss, grad_norm = update(batch | {"seeds": dropout_seeds}, lr)
        if previous:
            yield wait_for(*previous)
        previous = (step + 1, loss, grad_norm, batch["inputs"].size)
    if previous:
        yield wait_for(*previous)


def wait_for(step: int, loss: mx.array, grad_norm: mx.array, tokens: int) -> StepResult:
    require_finite(step, float(loss), float(grad_norm))  # MLX is lazy: `float` waits for it.
    return StepResult(step, float(loss), tokens)


def require_finite(step: int, *values: float) -> None:
    if not all(map(math.isfinite, values)):
        raise Diverged(f"Training diverged at step {step}: its numbers are NaN or infinite.")
