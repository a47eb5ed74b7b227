"""Layers that work on each position alone: linear maps, norms and the MLP.

Weights that train are kept in float32. Each layer computes in the precision of its input.
"""

import math

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlxgpt.backend import cpu, decoding, fused, one_token
from mlxgpt.backend.forms import faster_forms
from mlxgpt.config import ModelConfig
from mlxgpt.families import NORM_EPSILON
from mlxgpt.model.tap import Tap, no_tap

# The first length of a table's rows. One that gives logits starts near zero, so that an untrained
# model finds all tokens equally likely. One that only embeds has no such limit.
NEAR_ZERO, SMALL = 0.05, 0.2


@faster_forms(one_token=one_token.project, decoding=decoding.project)
def project(x: mx.array, weight: mx.array) -> mx.array:  # (..., I), (O, I) -> (..., O)
    return x @ weight.T


class Linear(Module):
    """x W^T + b. With `scale` 1, the output starts about as large as the input.

    A layer whose output is added to the residual has `scale` 0, so that at first it adds nothing.
    """

    def __init__(self, inputs: int, outputs: int, bias: bool, scale: float = 1.0) -> None:
        super().__init__()
        self.weight = mx.random.normal((outputs, inputs)) * (scale / math.sqrt(inputs))
        if bias:
            self.bias = mx.zeros(outputs)

    def __call__(self, x: mx.array) -> mx.array:
        y = project(x, self.weight.astype(x.dtype))
        return y + self.bias.astype(x.dtype) if "bias" in self else y


class Embedding(Module):
    """A table with one learned vector for each id."""

    def __init__(self, rows: int, width: int, scale: float = NEAR_ZERO) -> None:
        super().__init__()
        self.weight = mx.random.normal((rows, width)) * (scale / math.sqrt(width))

    def __call__(self, ids: mx.array) -> mx.array:  # (...) -> (..., C)
        return self.weight[ids]

    def as_linear(self, x: mx.array) -> mx.array:  # (..., C) -> (..., rows)
        return x @ self.weight.astype(x.dtype).T


@faster_forms(fused=fused.layer_norm, cpu=cpu.layer_norm, decoding=decoding.layer_norm)
def layer_norm(x: mx.array, gain: mx.array, bias: mx.array, epsilon: float) -> mx.array:
    """Give each vector mean 0 and variance 1, then a learned scale and shift."""
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred * mx.rsqrt(variance + epsilon) * gain + bias


@faster_forms(fused=fused.rms_norm, cpu=cpu.rms_norm, decoding=decoding.rms_norm)
def rms_norm(x: mx.array, gain: mx.array, epsilon: float) -> mx.array:
    """LayerNorm without the mean and the shift."""
    return x * mx.rsqrt((x * x).mean(axis=-1, keepdims=True) + epsilon) * gain


class LayerNorm(Module):
    def __init__(self, width: int, epsilon: float = NORM_EPSILON["layer"]) -> None:
        super().__init__()
        self.weight, self.bias, self.epsilon = mx.ones(width), mx.zeros(width), epsilon

    def __call__(self, x: mx.array) -> mx.array:
        return layer_norm(x, self.weight.astype(x.dtype), self.bias.astype(x.dtype), self.epsilon)


class RMSNorm(Module):
    def __init__(self, width: int, epsilon: float) -> None:
        super().__init__()
        self.weight, self.epsilon = mx.ones(width), epsilon

    def __call__(self, x: mx.array) -> mx.array:
        return rms_norm(x, self.weight.astype(x.dtype), self.epsilon)


@faster_forms(cpu=cpu.gelu, decoding=decoding.gelu)
def gelu(x: mx.array) -> mx.array:
    """GPT-2's smooth ReLU. Its usual (1 + tanh(u)) / 2 is the same as sigmoid(2u)."""
    return x * mx.sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


def relu(x: mx.array) -> mx.array:
    return mx.maximum(x, 0)


@faster_forms(fused=fused.swiglu, cpu=fused.swiglu, decoding=decoding.swiglu)
def swiglu(x: mx.array) -> mx.array:  # (..., 2M) -> (..., M)
    """One half of the numbers decides how much of the other half gets through."""
    gate, value = mx.split(x, 2, axis=-1)
    return gate * mx.sigmoid(gate) * value


NORMS: dict[str, type[LayerNorm | RMSNorm]] = {"layer": LayerNorm, "rms": RMSNorm}
ACTIVATIONS = {"gelu": gelu, "relu": relu, "swiglu": swiglu}


class MLP(Module):
    """Widen each position's vector, apply the activation, and narrow it again."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        parts = config.parts
        halves = 2 if parts.activation == "swiglu" else 1
        self.up = Linear(config.width, halves * config.mlp_width, parts.mlp_bias)
        self.activation = ACTIVATIONS[parts.activation]
        self.down = Linear(config.mlp_width, config.width, parts.mlp_bias, scale=0)

    def __call__(self, x: mx.array, tap: Tap = no_tap) -> mx.array:
        return self.down(tap("neurons", self.activation(self.up(x))))
