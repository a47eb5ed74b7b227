"""MLX's quantisation in a folder, whose layers may differ in their bits and groups."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np

from mlxgpt.config import QUANTIZED_BITS, ModelConfig
from mlxgpt.convert.hf_json import Accepted, refuse_others, section
from mlxgpt.convert.layouts import HF_LAYOUTS, text_name
from mlxgpt.errors import MlxgptError
from mlxgpt.model.base import Arrays
from mlxgpt.model.quantized import GROUP_SIZES, PACKED, group_size_of
from mlxgpt.records import Json
from mlxgpt.sizes import matrix_sizes

ACCEPTED: Accepted = {"bits": QUANTIZED_BITS, "group_size": GROUP_SIZES, "mode": ("affine",)}
ROWS_AT_ONCE = 4096


class Quantization:
    """What config.json says, for a layer by its name in the files."""

    def __init__(self, settings: Json, path: Path) -> None:
        stated = section(settings, "quantization", path)
        if not stated:
            refuse_others(
                settings, {"quantization_config": (None,)}, path
            )  # GPTQ, AWQ and the like
        self.usual: Json = {"bits": None, "group_size": 64} | stated
        refuse_others(self.usual if stated else {}, ACCEPTED, path, "quantization.")
        self.own: dict[str, Json] = {}
        for name, entry in stated.items():
            if isinstance(entry, dict):
                self.own[text_name(name)] = entry = {"bits": 4, "group_size": 64} | entry
                refuse_others(entry, ACCEPTED, path, f"quantization.{name}.")

    def of(self, layer: str) -> tuple[int, int]:
        """Its group size and its bits."""
        entry = self.own.get(layer, self.usual)
        return int(entry["group_size"]), int(entry["bits"])

    def applied_to(self, config: ModelConfig) -> ModelConfig:
        """Matrices that lie side by side here get the most bits that any of them has."""
        if self.usual["bits"] is None:
            return config
        layout, usual = HF_LAYOUTS[config.family].for_mlx(), int(self.usual["bits"])
        most = {
            layer: max(self.of(layer_of(name))[1] for name in layout.names(f"{layer}.weight"))
            for layer in matrix_sizes(config)
        }
        others = tuple((layer, bits) for layer, bits in most.items() if bits != usual)
        return replace(config, bits=usual, layer_bits=others or None)


def layer_of(name: str) -> str:
    return re.sub(r"\.(weight|scales|biases)$", "", name)


def quantization_settings(config: ModelConfig, weights: Arrays) -> Json:
    """The entry of config.json for these packed weights."""
    layout, prefix = HF_LAYOUTS[config.family].for_mlx(), ""
    if config.family == "qwen3_5":  # as mlx-lm names its layers
        prefix = "language_model."

    def entry(layer: str) -> dict[str, Any]:
        bits = config.bits_of(layer)
        size = group_size_of(weights[f"{layer}.weight"], weights[f"{layer}.scales"], bits)
        return {"group_size": size, "bits": bits, "mode": "affine"}

    usual = entry("tokens") | {"bits": config.bits}
    return usual | {
        prefix + layer_of(theirs): entry(layer_of(name))
        for name in weights
        if name.endswith(".scales") and entry(layer_of(name)) != usual
        for theirs in layout.names(name)
    }


def made_alike(stored: Arrays, layers: list[str], quantization: Quantization) -> Arrays:
    """These layers with the same bits and groups, so that they can be joined. Nothing is lost."""
    if floats := [layer for layer in layers if f"{layer}.scales" not in stored]:
        raise MlxgptError(
            f"{floats[0]} is not quantised, and mlxgpt joins it to a matrix that is. "
            "Use the model's float weights, or run it in mlx-lm."
        )
    sizes, widths = zip(*map(quantization.of, layers), strict=True)
    changed: Arrays = {}
    for layer, size, bits in zip(layers, sizes, widths, strict=True):
        words, scales, biases = (stored[f"{layer}.{kind}"] for kind in PACKED)
        if bits < max(widths):
            numbers = mx.dequantize(
                words, mx.ones(scales.shape), mx.zeros(scales.shape), size, bits
            )
            words = pack(np.asarray(numbers.astype(mx.uint8)), max(widths))
        groups = (mx.repeat(array, size // min(sizes), axis=1) for array in (scales, biases))
        changed |= dict(zip((f"{layer}.{kind}" for kind in PACKED), (words, *groups), strict=True))
    return changed


def pack(numbers: np.ndarray, bits: int) -> mx.array:  # (O, I) uint8 -> (O, I * bits / 32) uint32
    """Each row's numbers end to end, lowest bit first."""
    pieces = []
    for first in range(0, len(numbers), ROWS_AT_ONCE):
        rows = numbers[first : first + ROWS_AT_ONCE, :, None]
        stream = np.unpackbits(rows, axis=-1, count=bits, bitorder="little").reshape(len(rows), -1)
        pieces.append(np.packbits(stream, axis=-1, bitorder="little").view("<u4"))
    return mx.array(np.concatenate(pieces))
