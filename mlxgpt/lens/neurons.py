"""The activations of an MLP's neurons, and the passages that excite each neuron most."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from mlxgpt.lens.interventions import TOKENS_AT_ONCE
from mlxgpt.lens.trace import highest, to_numpy
from mlxgpt.model.base import in_float32
from mlxgpt.model.gpt import GPT


def neuron_activations(network: GPT, rows: Sequence[list[int]], layer: int) -> np.ndarray:
    """(rows, T, neurons). Short rows are padded at the end, which changes nothing before it."""
    length, seen = max(map(len, rows)), dict[str, mx.array]()
    ids = mx.array([row + [0] * (length - len(row)) for row in rows])
    with in_float32(network):  # MLX is lazy, so the later layers are not computed.
        network.hidden_states(ids, tap=seen.setdefault)
    return to_numpy(seen[f"blocks.{layer - 1}.neurons"])


class NeuronPeaks:
    """The highest activation of each neuron of one layer, in each of many passages."""

    def __init__(self, network: GPT, rows: Sequence[list[int]], layer: int) -> None:
        """A row needs two tokens or more. Its first has no context, and is not counted."""
        self.peaks = np.empty((len(rows), network.config.mlp_width), np.float32)
        size = max(TOKENS_AT_ONCE // max(map(len, rows), default=1), 1)
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            for number, found in enumerate(neuron_activations(network, batch, layer)):
                self.peaks[start + number] = found[1 : len(batch[number])].max(axis=0)

    def best_rows(self, neuron: int, count: int) -> list[int]:
        """Neurons count from 1."""
        return highest(self.peaks[:, neuron - 1], count)
