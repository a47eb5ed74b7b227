"""One step of gradient descent on one text, taken on a copy of the weights."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import mlx.core as mx
import numpy as np
from mlx.nn.utils import value_and_grad
from mlx.utils import tree_flatten

from mlxgpt.backend.forms import as_written
from mlxgpt.config import ModelConfig
from mlxgpt.lens.trace import to_numpy
from mlxgpt.model.base import Arrays
from mlxgpt.model.build import checked_ids, float_weights, model_from
from mlxgpt.model.gpt import GPT
from mlxgpt.model.loss import cross_entropy
from mlxgpt.sizes import count_parameters, weight_bytes

# How the names of each part's weights begin. The parts are those of `parameters_by_part`.
PARTS = {
    "token embedding": r"tokens\.",
    "position embedding": r"positions\.",
    "attention": r"blocks\.\d+\.attention\.",
    "MLP": r"blocks\.\d+\.mlp\.|hidden\.",
    "block norms": r"blocks\.\d+\.\w+_norm\.",
    "final norm": r"norm\.",
    "output head": r"head\.",
    "label head": r"label_head\.",
}


class Gradient:
    """Of the mean loss of each token but the first. The network itself is never changed."""

    def __init__(self, network: GPT, ids: Sequence[int], vocab_size: int | None = None) -> None:
        """`vocab_size` is the tokenizer's, as in `Trace`."""
        self.config, self.vocab_size = network.config.plain(), vocab_size
        self.ids = checked_ids(ids, self.config)
        self.weights = {name: w.astype(mx.float32) for name, w in float_weights(network).items()}
        copy = self.model_with(self.weights)

        def mean_loss() -> tuple[mx.array, mx.array]:
            losses = self.token_losses(copy)
            return losses.mean(), losses

        with as_written():  # Metal's fused attention has no gradient for a very short text.
            (_, losses), grads = value_and_grad(copy, mean_loss)()
        self.grads: Arrays = dict(tree_flatten(grads))
        squares = mx.stack([mx.inner(g.flatten(), g.flatten()) for g in self.grads.values()])
        mx.eval(losses, squares)
        self.losses = to_numpy(losses)  # (T - 1,)
        self.squares = dict(zip(self.grads, to_numpy(squares).tolist(), strict=True))

    def model_with(self, weights: Arrays) -> GPT:
        return cast(GPT, model_from(self.config, weights))

    def token_losses(self, model: GPT) -> mx.array:  # (T - 1,)
        return cross_entropy(model(self.ids[None, :-1])[0, :, : self.vocab_size], self.ids[1:])

    def norms(self, prefix: str = "") -> dict[str, float]:
        """The gradient's length in each part, over the weights whose names begin with `prefix`."""
        squares: dict[str, float] = defaultdict(float)
        for part, pattern in PARTS.items():
            for name, square in self.squares.items():
                if name.startswith(prefix) and re.match(pattern, name):
                    squares[part] += square
        return {part: math.sqrt(square) for part, square in squares.items()}

    def losses_after(self, rate: float) -> np.ndarray:  # (T - 1,)
        """With each weight at weight − rate × gradient. Too high a rate can give NaN."""
        moved = {name: weight - rate * self.grads[name] for name, weight in self.weights.items()}
        with as_written():
            return np.asarray(self.token_losses(self.model_with(moved)))


def bytes_for_step(config: ModelConfig) -> int:
    """The model and its untrained twin, and in float32 a copy, its gradient and its update."""
    return 2 * weight_bytes(config) + 3 * 4 * count_parameters(config)
