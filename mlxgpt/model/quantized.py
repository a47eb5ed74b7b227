"""Weights of a few bits each, in MLX's layout.

A row is cut into groups. Each has a float `scale` and `bias`, and each of its weights is a small
whole number q that stands for scale * q + bias. The numbers are packed into uint32.
"""

from collections.abc import Mapping

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.utils import tree_unflatten

from mlxgpt.backend import cpu, decoding, fused
from mlxgpt.backend.forms import faster_forms
from mlxgpt.backend.joined import Joined, join
from mlxgpt.config import ModelConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.model.base import Arrays, Model
from mlxgpt.model.layers import Embedding, Linear

PACKED = ("weight", "scales", "biases")
GROUP_SIZES = (32, 64, 128)


@faster_forms(
    fused=fused.project_quantized, cpu=cpu.project_quantized, decoding=decoding.project_quantized
)
def project_quantized(
    x: mx.array, weights: tuple[mx.array, ...], group_size: int, bits: int, joined: Joined | None
) -> mx.array:  # (..., I) -> (..., O)
    """`joined` is the same weights, as a CPU's faster form reads them."""
    packed, scales, biases = weights
    return x @ mx.dequantize(packed, scales, biases, group_size, bits).astype(x.dtype).T


class Quantized(Module):
    """A matrix that stands in for a layer's own. It is never trained."""

    def __init__(self, layer: Module, group_size: int, bits: int) -> None:
        super().__init__()
        self.group_size, self.bits = group_size, bits
        self.weight, self.scales, self.biases = mx.quantize(layer["weight"], group_size, bits)
        if "bias" in layer:
            self.bias = layer["bias"]
        self.joined: Joined | None = None
        self.freeze()

    def join(self) -> None:
        """Once the weights are loaded, lay them out as this device multiplies fastest."""
        weights = tuple(self[name] for name in PACKED)
        self.joined, weights = join(weights, self.group_size, self.bits)
        self.weight, self.scales, self.biases = weights

    def as_linear(self, x: mx.array) -> mx.array:
        weights = tuple(self[name] for name in PACKED)
        return project_quantized(x, weights, self.group_size, self.bits, self.joined)


class QuantizedLinear(Quantized):
    def __call__(self, x: mx.array) -> mx.array:
        y = self.as_linear(x)
        return y + self.bias.astype(x.dtype) if "bias" in self else y


class QuantizedEmbedding(Quantized):
    def __call__(self, ids: mx.array) -> mx.array:
        packed, scales, biases = (self[name][ids] for name in PACKED)
        return mx.dequantize(packed, scales, biases, self.group_size, self.bits)


def use_quantized_layers(model: Model, weights: Mapping[str, mx.array]) -> None:
    """Replace each layer that has `scales` among these weights. They are yet to be loaded."""
    kinds: dict[type, type[Quantized]] = {Linear: QuantizedLinear, Embedding: QuantizedEmbedding}
    for name, layer in model.named_modules() if model.config.bits else ():
        if f"{name}.scales" in weights and type(layer) in kinds:
            group_size = layer.weight.shape[-1] // weights[f"{name}.scales"].shape[-1]
            new = kinds[type(layer)](layer, group_size, model.config.bits_of(name))
            model.update_modules(tree_unflatten([(name, new)]))


def quantize(weights: Mapping[str, mx.array], bits: int) -> Arrays:
    """Pack the matrices, in groups of 64 or else 32. One whose rows hold neither stays as it is."""
    matrices = {
        name.removesuffix(".weight"): array
        for name, array in weights.items()
        if name.endswith(".weight") and array.ndim == 2 and array.shape[1] % 32 == 0
        if not name.startswith("label_head.")
    }
    if "tokens" not in matrices:
        raise MlxgptError(
            "Weights are quantised in groups of 32, and this model's width is not a multiple of "
            "that. Leave out --bits."
        )
    size = 32 if any(array.shape[1] % 64 for array in matrices.values()) else 64
    return dict(weights) | {
        f"{layer}.{name}": array
        for layer, matrix in matrices.items()
        for name, array in zip(PACKED, mx.quantize(matrix, size, bits), strict=True)
    }


def dequantize(weights: Mapping[str, mx.array], config: ModelConfig) -> Arrays:
    """The same weights with every packed matrix as the floats that it stands for."""
    floats = dict(weights)
    for layer in [name.removesuffix(".scales") for name in weights if name.endswith(".scales")]:
        packed, scales, biases = (floats.pop(f"{layer}.{name}") for name in PACKED)
        size = group_size_of(packed, scales, bits := config.bits_of(layer))
        scales, biases = scales.astype(mx.float32), biases.astype(mx.float32)
        floats[f"{layer}.weight"] = mx.dequantize(packed, scales, biases, size, bits)
    return floats


def group_size_of(packed: mx.array, scales: mx.array, bits: int) -> int:
    return packed.shape[-1] * 32 // bits // scales.shape[-1]
