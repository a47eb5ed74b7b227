"""LFM2's gated convolution: each position mixes only its last few inputs, channel by channel."""

import math

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlxgpt.backend import cpu_mixers
from mlxgpt.backend.forms import faster_forms
from mlxgpt.config import ModelConfig
from mlxgpt.model.cache import LayerCache
from mlxgpt.model.layers import Linear
from mlxgpt.model.tap import Tap, no_tap


@faster_forms(cpu=cpu_mixers.convolve)
def convolve(x: mx.array, weight: mx.array) -> mx.array:  # (B, K - 1 + T, C) -> (B, T, C)
    """y[t] = sum over k of weight[k] * x[t + k]. x begins with the K - 1 inputs before the text."""
    length = x.shape[1] - len(weight) + 1
    first, *rest = (weight[k] * x[:, k : k + length] for k in range(len(weight)))
    return sum(rest, first)


class CausalConvolution(Module):
    """Its cache is the last K - 1 inputs, which are the first array of a layer's state."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        self.weight = mx.random.normal((kernel, 1, channels)) / math.sqrt(kernel)

    def __call__(self, x: mx.array, cache: LayerCache | None) -> mx.array:  # (B, T, C)
        before = cache.state[0] if cache else self.no_inputs(len(x), x.dtype)
        inputs = mx.concatenate([before, x], axis=1)
        if cache and x.shape[1] == 1:
            cache.state = (inputs[:, 1:], *cache.state[1:])
        elif cache:  # Each row's last real inputs, which padding may follow.
            last = cache.span.counts[:, None] + mx.arange(before.shape[1])
            cache.state = (inputs[cache.span.rows, last], *cache.state[1:])
        return convolve(inputs, self.weight.astype(x.dtype))

    def no_inputs(self, rows: int, dtype: mx.Dtype) -> mx.array:
        kernel, _, channels = self.weight.shape
        return mx.zeros((rows, kernel - 1, channels), dtype)


class GatedConvolution(Module):
    """out_gate * convolution(in_gate * values), where all three are linear in the input."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.mix_in = Linear(config.width, 3 * config.width, bias=False)
        self.conv = CausalConvolution(config.width, config.mixed.kernel)
        self.mix_out = Linear(config.width, config.width, bias=False, scale=0)

    def __call__(
        self,
        x: mx.array,  # (B, T, C)
        mask: None = None,
        cache: LayerCache | None = None,
        tap: Tap = no_tap,
    ) -> mx.array:
        in_gate, out_gate, values = mx.split(self.mix_in(x), 3, axis=-1)
        return self.mix_out(out_gate * self.conv(in_gate * values, cache))

    def new_cache(self, rows: int, dtype: mx.Dtype) -> LayerCache:
        return LayerCache((self.conv.no_inputs(rows, dtype),))
