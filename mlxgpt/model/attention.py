"""Attention: each position takes a weighted mean of the values of the positions before it."""

import functools
import math
from itertools import accumulate

import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module

from mlxgpt.backend import cpu, decoding, fused, one_token
from mlxgpt.backend.forms import faster_forms
from mlxgpt.config import ModelConfig
from mlxgpt.families import ROTARY_BASE
from mlxgpt.model.cache import KVCache
from mlxgpt.model.layers import Linear, RMSNorm
from mlxgpt.model.tap import Tap, no_tap


def causal_mask(positions: mx.array, keys: int) -> mx.array:  # (T,) -> (T, S)
    """True where the query at a position may read a key. Sampling uses it too."""
    return positions[:, None] >= mx.arange(keys)


@faster_forms(fused=fused.attend, cpu=cpu.attend, decoding=decoding.attend)
def attend(q: mx.array, k: mx.array, v: mx.array, mask: mx.array | None, tap: Tap) -> mx.array:
    """softmax(q k^T / sqrt(D)) v, over the keys that the mask allows. The default mask is causal.

    q is (B, H, T, D); k and v are (B, H, S, D). S exceeds T when a cache holds the past,
    and in sampling it includes slots that are still empty, which the mask hides.
    In grouped-query attention k and v have fewer heads, and each serves several of q's.
    """
    k, v = (mx.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = (q * q.shape[-1] ** -0.5) @ k.swapaxes(-1, -2)  # (B, H, T, S)
    if mask is None:
        queries, keys = scores.shape[-2:]
        mask = causal_mask(mx.arange(keys - queries, keys), keys)
    # The lowest finite value, because -inf turns a row of pure padding into NaN.
    scores = mx.where(mask, scores, mx.finfo(scores.dtype).min)
    probs = tap("attention", mx.softmax(scores, axis=-1, precise=True))
    return probs @ v  # (B, H, T, D)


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
    """Rotary positions: rotate pairs of numbers by angles that grow with the position.

    The product of a rotated query and a rotated key then depends on their distance.
    In sampling, each row of x, (B, H, T, D), may have a `start` of its own.
    """
    first_position = start if isinstance(start, int) else start.reshape(-1, 1, 1)
    angles = (first_position + mx.arange(x.shape[-2]))[..., None] * frequencies  # (..., T, D/2)
    cos, sin = mx.cos(angles).astype(x.dtype), mx.sin(angles).astype(x.dtype)
    first, second = mx.split(x, 2, axis=-1)
    return mx.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)


@faster_forms(one_token=one_token.split_heads, decoding=one_token.split_heads)
def split_heads(x: mx.array, heads: int) -> mx.array:  # (B, T, C) -> (B, H, T, D)
    return mx.unflatten(x, -1, (heads, -1)).swapaxes(1, 2)


@faster_forms(one_token=one_token.join_heads, decoding=one_token.join_heads)
def join_heads(x: mx.array) -> mx.array:  # (B, H, T, D) -> (B, T, C)
    return x.swapaxes(1, 2).flatten(2)


class Attention(Module):
    """Several heads attend side by side, each with its own queries, keys and values."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        parts, width, widths = config.parts, config.width, config.qkv_widths
        self.config, self.rotary = config, parts.positions == "rotary"
        self.qkv = Linear(width, sum(widths), parts.attention_bias)
        if parts.qk_norm:
            self.q_norm, self.k_norm = (RMSNorm(config.head_width, config.epsilon) for _ in "qk")
        if parts.attention_output:
            bias = parts.attention_bias and parts.output_bias
            self.output = Linear(widths[0], width, bias, scale=0)

    def __call__(
        self,
        x: mx.array,  # (B, T, C)
        mask: mx.array | None = None,
        cache: KVCache | None = None,
        tap: Tap = no_tap,
    ) -> mx.array:
        qkv = mx.split(self.qkv(x), list(accumulate(self.config.qkv_widths[:2])), axis=-1)
        q, k, v = (split_heads(part, part.shape[-1] // self.config.head_width) for part in qkv)
        if "q_norm" in self:
            q, k = self.q_norm(q), self.k_norm(k)
        if self.rotary:
            start, frequencies = cache.span.start if cache else 0, rope_frequencies(self.config)
            q, k = rope(q, start, frequencies), rope(k, start, frequencies)
        q, k, v = tap("queries", q), tap("keys", k), tap("values", v)
        if cache:
            k, v, mask = cache.extend(k, v)
        attended = join_heads(tap("heads", attend(q, k, v, mask, tap)))
        return self.output(attended) if "output" in self else attended

    def new_cache(self, rows: int, dtype: mx.Dtype) -> KVCache:
        heads, width = self.config.kv_heads or self.config.heads, self.config.head_width
        nothing = mx.zeros((rows, heads, 0, width), dtype)
        return KVCache((nothing, nothing), causal_mask)
