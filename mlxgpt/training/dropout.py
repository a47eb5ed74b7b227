"""Dropout, as a tap whose masks follow from one seed for each row of the batch.

It keeps no state. So a row gets the same masks whichever micro-batch or machine it lands in,
after a resume, and when a block is computed again for its gradient.
"""

import zlib
from collections.abc import Callable

import mlx.core as mx
import numpy as np

from mlxgpt.model.base import Loss
from mlxgpt.model.tap import Tap
from mlxgpt.tokens.windows import Batch

# The model's input, and whatever a sublayer adds to the residual.
PLACES = ("embedded", "gathered", "mlp")


def dropout(rate: float, seeds: mx.array) -> Tap:
    """Zero a fraction of the activations at random, and scale up the rest to keep the mean."""

    def drop(name: str, x: mx.array) -> mx.array:  # (B, ...)
        if not name.endswith(PLACES):
            return x
        place = mx.full(seeds.shape, zlib.crc32(name.encode()), mx.uint32)
        draw = mx.vmap(lambda key: mx.random.bernoulli(1 - rate, x.shape[1:], key=key))
        return x * draw(mx.stack([seeds, place], axis=1)) / (1 - rate)

    return drop


def with_dropout(loss_fn: Loss, rate: float) -> Loss:
    """The same loss with dropout on. `with_seeds` puts the seeds in the batch."""
    if not rate:
        return loss_fn
    return lambda model, batch: loss_fn(model, batch, dropout(rate, batch["seeds"]))


def with_seeds(batch_at: Callable[[int], Batch], seed: int) -> Callable[[int], Batch]:
    def seeded_at(step: int) -> Batch:
        batch = batch_at(step)
        seeds = np.random.SeedSequence([seed, step]).generate_state(len(batch["inputs"]))
        return batch | {"seeds": seeds}

    return seeded_at
