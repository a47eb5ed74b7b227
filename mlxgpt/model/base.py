"""What training, storing and loading need of every model, and of every loss."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.utils import checkpoint

from mlxgpt.config import ModelConfig

Arrays = dict[str, mx.array]  # by name: weights, their gradients, or the parts of a batch
# (model, batch, tap=no_tap) -> (summed loss, count). The step divides one by the other.
Loss = Callable[..., tuple[mx.array, mx.array]]


class Model(Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.precision = mx.float32  # of activations
        self.recompute = False  # whether to use activation checkpointing

    def run_block(self, block: Module, *inputs: object, **options: object) -> mx.array:
        """With `recompute`, the block keeps no activations, and runs again for its gradients."""
        run = partial(block, **options)
        output: mx.array = checkpoint(block, run)(*inputs) if self.recompute else run(*inputs)
        return output


@contextmanager
def in_float32(network: Model) -> Iterator[None]:
    """The written equations would overflow float16."""
    before, network.precision = network.precision, mx.float32
    try:
        yield
    finally:
        network.precision = before
