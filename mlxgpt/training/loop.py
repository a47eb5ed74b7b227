"""The learning-rate schedule, and the loop that takes one step after another."""

import math
from collections.abc import Callable, Iterable, Iterator

import mlx.core as mx

from mlxgpt.config import TrainConfig
from mlxgpt.tokens.windows import Batch

DECAY_FRACTION = 0.6  # of the run, at its end, in the wsd schedule

Update = Callable[[Batch, float], tuple[mx.array, mx.array]]  # `train_step`, for one model


def lr_schedule(step: int, fraction_done: float, config: TrainConfig) -> float:
    """The learning rate as a fraction of its peak. It rises during the warm-up, and then decays."""
    warmup = max((step + 1) / max(config.warmup, 1), 0)
    left = max(1 - fraction_done, 0)
    decay = {
        "wsd": left / DECAY_FRACTION,  # warm-up, stable, decay
        "linear": left,
        "cosine": (1 - math.cos(math.pi * left)) / 2,
        "constant": 1,
    }
    return min(warmup, 1, decay[config.schedule])


def train_loop(
    update: Update, batch_at: Callable[[int], Batch], schedule: Iterable[tuple[int, float]]
) -> Iterator[tuple[int, float, Batch, mx.array, mx.array]]:
    """Update the weights once for each step. The caller prints, evaluates, saves or stops.

    A batch depends only on the step's number, so to resume is to start the schedule later.
    """
    for step, lr in schedule:
        batch = batch_at(step)
        loss, grad_norm = update(batch, lr)
        yield step, lr, batch, loss, grad_norm
