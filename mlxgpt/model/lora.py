"""LoRA: freeze a model, and train a product of two thin matrices beside each of its blocks' own.

A layer then computes x W^T + (alpha / rank) x A^T B^T. B starts at zero, so nothing changes at
first. With a fixed alpha, one learning rate suits every rank.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module
from mlx.utils import tree_unflatten

from mlxgpt.config import ModelConfig
from mlxgpt.model.base import Arrays, Model
from mlxgpt.model.layers import Linear
from mlxgpt.sizes import fused_widths

ALPHA = 32  # for new adapters. Each is stored with its own.
FROZEN = ".frozen."  # in the names of the weights that an adapter is wrapped around


class LoRALinear(Module):
    """Where a matrix is several side by side, as `qkv` is, each has its own A and B."""

    def __init__(self, frozen: Linear, widths: Sequence[int], rank: int, scale: float) -> None:
        super().__init__()
        inputs, self.frozen, self.widths = frozen.weight.shape[1], frozen, np.array(widths)
        self.scale, bound = scale, 1 / math.sqrt(inputs)
        self.lora_a = mx.random.uniform(-bound, bound, (len(widths) * rank, inputs))
        self.lora_b = mx.zeros((sum(widths), rank))

    def __call__(self, x: mx.array) -> mx.array:
        a = self.lora_a.astype(x.dtype)
        b = spread(self.lora_b, self.widths, self.scale).astype(x.dtype)
        return self.frozen(x) + x @ a.T @ b.T


def spread(b: mx.array, widths: np.ndarray, scale: float) -> mx.array:
    """(O, rank) -> (O, parts * rank): the scaled Bs along a diagonal, for one product."""
    diagonal = np.repeat(np.eye(len(widths), dtype=np.float32), widths, axis=0)  # (O, parts)
    return (mx.array(diagonal * scale)[:, :, None] * b[:, None]).flatten(1)


class TrainedRows(Module):
    """A frozen table, and a trained correction to the rows of a few tokens."""

    def __init__(self, frozen: Module, ids: Sequence[int]) -> None:
        super().__init__()
        self.frozen, self.ids = frozen, np.array(ids, np.int32)
        self.rows = mx.zeros((len(ids), frozen["weight"].shape[1]))

    def corrected(self, logits: mx.array, x: mx.array) -> mx.array:
        chosen = mx.array(self.ids)[:, None] == mx.arange(logits.shape[-1])  # (K, V)
        return logits + x @ self.rows.astype(x.dtype).T @ chosen.astype(x.dtype)


class TrainedEmbedding(TrainedRows):
    def __call__(self, ids: mx.array) -> mx.array:
        chosen = ids[..., None] == mx.array(self.ids)  # (..., K)
        return self.frozen(ids) + chosen.astype(mx.float32) @ self.rows  # type: ignore[no-any-return]

    def as_linear(self, x: mx.array) -> mx.array:
        return self.corrected(self.frozen.as_linear(x), x)


class TrainedHead(TrainedRows):
    def __call__(self, x: mx.array) -> mx.array:
        return self.corrected(self.frozen(x), x)


def add_adapters(model: Model) -> Model:
    """In place, as `config.lora` and `config.lora_tokens` say. A label head trains whole."""
    config = model.config
    model.freeze()
    for name, layer in sorted(model.named_modules(), key=lambda item: item[0]):
        if name.startswith("blocks.") and isinstance(layer, Linear):
            widths = widths_of(config, name, len(layer.weight))
            adapter = LoRALinear(layer, widths, config.lora or 0, config.lora_scale)
            model.update_modules(tree_unflatten([(name, adapter)]))
    for name, kind in (("tokens", TrainedEmbedding), ("head", TrainedHead)):
        if config.lora_tokens and name in model:
            model[name] = kind(model[name], config.lora_tokens)
    if "label_head" in model:
        model.label_head.unfreeze()
    return model


def widths_of(config: ModelConfig, layer: str, outputs: int) -> tuple[int, ...]:
    return fused_widths(config).get(layer.split(".", 2)[-1], (outputs,))


def with_adapter(frozen: Mapping[str, mx.array], adapter: Mapping[str, mx.array]) -> Arrays:
    """A plain model's weights and an adapter's, under the names that they have together."""
    wrapped = {name.rpartition(".")[0] for name in adapter if not name.startswith("label_head.")}
    named = {}
    for name, array in frozen.items():
        layer, _, kind = name.rpartition(".")
        named[layer + FROZEN + kind if layer in wrapped else name] = array
    return named | dict(adapter)


def without_adapter(weights: Mapping[str, mx.array]) -> tuple[Arrays, Arrays]:
    """The reverse of `with_adapter`. A label head stays with the plain model."""
    adapter = {n: a for n, a in weights.items() if n.endswith((".lora_a", ".lora_b", ".rows"))}
    return {n.replace(FROZEN, "."): a for n, a in weights.items() if n not in adapter}, adapter


def factors(config: ModelConfig, adapter: Arrays, layer: str) -> list[tuple[mx.array, mx.array]]:
    """A and B, unscaled, for each of the matrices that lie side by side in this layer."""
    a, b = adapter[f"{layer}.lora_a"], adapter[f"{layer}.lora_b"]
    widths = widths_of(config, layer, len(b))
    cuts = list(accumulate(widths[:-1]))
    return list(zip(mx.split(a, len(widths)), mx.split(b, cuts), strict=True))


def merge(config: ModelConfig, frozen: Arrays, adapter: Arrays) -> Arrays:
    """Float weights that compute by themselves what these do with the adapter."""
    merged = dict(frozen)
    for name, array in adapter.items():
        layer, _, kind = name.rpartition(".")
        weight = frozen[f"{layer}.weight"].astype(mx.float32)
        if kind == "rows":
            merged[f"{layer}.weight"] = weight.at[mx.array(config.lora_tokens or ())].add(array)
        elif kind == "lora_b":
            change = mx.concatenate([b @ a for a, b in factors(config, adapter, layer)])
            merged[f"{layer}.weight"] = weight + config.lora_scale * change
    return merged
