"""Replace some input tokens at random, so that a model cannot recite from an exact context."""

import random
from collections.abc import Callable

import numpy as np

from mlxgpt.data.hashing import scramble
from mlxgpt.tokens.windows import Batch


def with_token_noise(
    batch_at: Callable[[int], Batch], ids: np.ndarray, rate: float, seed: int
) -> Callable[[int], Batch]:
    """A replacement comes from anywhere in `ids`. The targets stay as they are."""

    def noisy_at(step: int) -> Batch:
        batch = batch_at(step)
        # Python promises that `random()` gives the same numbers in every version.
        rng, inputs = random.Random(scramble(f"{seed} {step} noise")), batch["inputs"].flat
        for place in range(len(inputs)):
            if rng.random() < rate:
                inputs[place] = ids[int(rng.random() * len(ids))]
        return batch

    return noisy_at if rate else batch_at
