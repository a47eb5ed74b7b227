"""Change a forward pass part of the way through, and see what becomes of one choice of token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import mlx.core as mx
import numpy as np

from mlxgpt.lens.trace import to_numpy
from mlxgpt.model.base import in_float32
from mlxgpt.model.build import checked_ids
from mlxgpt.model.gpt import GPT
from mlxgpt.model.tap import Tap, no_tap, within

TOKENS_AT_ONCE = 512
NOT_KEPT = ("attention", "queries", "keys", "values", "neurons")


@dataclass(frozen=True)
class Choice:
    """Between two ids for the next token."""

    expected: int
    other: int

    def difference(self, logits: mx.array) -> mx.array:  # (..., V) -> (...)
        return logits[..., self.expected] - logits[..., self.other]


class Recording:
    """One prompt's activations, from which the pass can be run again from any layer on."""

    def __init__(self, network: GPT, ids: Sequence[int]) -> None:
        self.network, self.seen = network, dict[str, mx.array]()

        def record(name: str, x: mx.array) -> mx.array:
            return x if name.endswith(NOT_KEPT) else self.seen.setdefault(name, x)

        with in_float32(network):
            last = network.hidden_states(checked_ids(ids, network.config)[None], tap=record)
        self.logits = network.lm_head(last[:, -1])[0]
        mx.eval(self.logits, self.seen)

    def stream(self, layer: int) -> mx.array:  # (1, T, C)
        """The residual stream after so many blocks."""
        return self.seen[f"blocks.{layer - 1}" if layer else "embedded"]

    def logits_from(self, layer: int, x: mx.array, tap: Tap = no_tap) -> mx.array:  # (B, V)
        """The next token's logits, if the stream after so many blocks were x."""
        for index in range(layer, len(self.network.blocks)):
            x = self.network.blocks[index](x, tap=within(f"blocks.{index}", tap))
        return self.network.lm_head(x[:, -1])


def in_batches(run: Callable[[mx.array], mx.array], cases: range, length: int) -> np.ndarray:
    """One number for each case. `run` takes several at once, each as a row of this length."""
    size = max(TOKENS_AT_ONCE // length, 1)
    batches = (list(cases[at : at + size]) for at in range(0, len(cases), size))
    return np.concatenate([to_numpy(run(mx.array(batch))) for batch in batches])


def patched_differences(
    donor: Recording, receiver: Recording, choice: Choice, first: int
) -> np.ndarray:  # (layers + 1, T)
    """The receiver's logit difference when it takes one vector of the stream from the donor.

    The prompts are the same before position `first`, so a patch there changes nothing.
    """
    layers, length = len(receiver.network.blocks), receiver.stream(0).shape[1]
    found = np.full((layers + 1, length), float(choice.difference(receiver.logits)))
    for layer in range(layers + 1):

        def patched(positions: mx.array, layer: int = layer) -> mx.array:
            taken = (positions[:, None] == mx.arange(length))[..., None]  # (B, T, 1)
            rows = mx.where(taken, donor.stream(layer), receiver.stream(layer))
            return choice.difference(receiver.logits_from(layer, rows))

        found[layer, first:] = in_batches(patched, range(first, length), length)
    return found
