"""Rotary positions (RoPE), which tell attention how far apart two tokens are."""

import functools
import math

import mlx.core as mx
import numpy as np

from mlxgpt.backend import decoding, fused
from mlxgpt.backend.forms import faster_forms
from mlxgpt.config import ModelConfig
from mlxgpt.families import ROTARY_BASE


@functools.cache
def rope_frequencies(config: ModelConfig) -> mx.array:  # (D/2,)
    """The angle that each pair of a head's numbers turns by from one position to the next."""
    half = config.head_width // 2
    frequencies = (config.rope_base or ROTARY_BASE) ** (-np.arange(half) / half)
    if scaling := config.rope_scaling:
        turns = frequencies * scaling.original_max_position_embeddings / (2 * math.pi)
        fast = np.interp(turns, [scaling.low_freq_factor, scaling.high_freq_factor], [0, 1])
        frequencies *= fast + (1 - fast) / scaling.factor
    return mx.array(frequencies.astype(np.float32))


@faster_forms(fused=fused.rope, decoding=decoding.rope)
def rope(x: mx.array, start: int | mx.array, frequencies: mx.array) -> mx.array:
    """Rotate pairs of numbers by angles that grow with the position.

    The product of a rotated query and a rotated key then depends on their distance.
    In sampling, each row of x, (B, H, T, D), may have a `start` of its own.
    """
    first_position = start if isinstance(start, int) else start.reshape(-1, 1, 1)
    angles = (first_position + mx.arange(x.shape[-2]))[..., None] * frequencies  # (..., T, D/2)
    cos, sin = mx.cos(angles).astype(x.dtype), mx.sin(angles).astype(x.dtype)
    first, second = mx.split(x, 2, axis=-1)
    return mx.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)
