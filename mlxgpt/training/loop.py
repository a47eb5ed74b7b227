"""The learning-rate schedule, and the loop that takes one step after another."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import mlx.core as mx
import numpy as np

from mlxgpt.config import TrainConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.tokens.windows import Batch

DECAY_FRACTION = 0.6  # of the run, at its end, in the wsd schedule


class Diverged(MlxgptError):
    """The loss, the gradients or the weights are NaN or infinite."""


@dataclass(frozen=True)
class StepResult:
    step: int  # updates finished so far
    loss: float
    tokens: int  # read in this step
    lr: float
    grad_norm: float  # before clipping


def lr_schedule(step: int, fraction_done: float, config: TrainConfig) -> float:
    """The learning rate as a fraction of its peak. In wsd it rises, holds, and falls to 0."""
    warmup, left = max((step + 1) / max(config.warmup, 1), 0), max(1 - fraction_done, 0)
    decays = {"wsd": left / DECAY_FRACTION, "linear": left, "constant": 1}
    decays["cosine"] = (1 - math.cos(math.pi * left)) / 2
    return min(warmup, 1, decays[config.schedule])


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
        previous = (step + 1, loss, grad_norm, batch["inputs"].size, lr)
    if previous:
        yield wait_for(*previous)


def wait_for(step: int, loss: mx.array, grad_norm: mx.array, tokens: int, lr: float) -> StepResult:
    require_finite(step, float(loss), float(grad_norm))  # MLX is lazy: `float` waits for it.
    return StepResult(step, float(loss), tokens, lr, float(grad_norm))


def require_finite(step: int, *values: float) -> None:
    if not all(map(math.isfinite, values)):
        raise Diverged(f"Training diverged at step {step}: its numbers are NaN or infinite.")
