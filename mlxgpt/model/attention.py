"""Attention: each position takes a weighted mean of the values of the positions before it."""

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlxgpt.backend import cpu, decoding, fused, one_token
from mlxgpt.backend.forms import faster_forms
from mlxgpt.config import ModelConfig
from mlxgpt.model.cache import KVCache
from mlxgpt.model.layers import Linear, RMSNorm
from mlxgpt.model.rotary import rope, rope_frequencies
from mlxgpt.model.tap import Tap, no_tap


def causal_mask(positions: mx.array, keys: int) -> mx.array:  # (T,) -> (T, S)
    """True where the query at a position may read a key. Sampling uses it too."""
    return positions[:, None] >= mx.arange(keys)


@faster_forms(fused=fused.attend, cpu=cpu.attend, decoding=decoding.attend)
def attend(q: mx.array, k: mx.array, v: mx.array, mask: mx.array | None, tap: Tap) -> mx.array:
    """softmax(q k^T / sqrt(D)) v, over the keys that the mask allows. The default mask is causal.

    q is (B, H, T, D); k and v are (B, H, S, D). S exceeds T when a cache holds the past.
    """
    group = q.shape[1] // k.shape[1]  # In grouped-query attention, heads share keys and values.
    k, v = mx.repeat(k, group, axis=1), mx.repeat(v, group, axis=1)
    scores = (q * q.shape[-1] ** -0.5) @ k.swapaxes(-1, -2)  # (B, H, T, S)
    if mask is None:
        queries, keys = scores.shape[-2:]
        mask = causal_mask(mx.arange(keys - queries, keys), keys)
    # The lowest finite value, because -inf turns a row of pure padding into NaN.
    scores = mx.where(mask, scores, mx.finfo(scores.dtype).min)
    probs = tap("attention", mx.softmax(scores, axis=-1, precise=True))
    return probs @ v  # (B, H, T, D)


@faster_forms(one_token=one_token.split_heads, decoding=one_token.split_heads)
def split_heads(x: mx.array, heads: int) -> mx.array:  # (B, T, C) -> (B, H, T, D)
    """Give each head its own D numbers of every vector."""
    return mx.unflatten(x, -1, (heads, -1)).swapaxes(1, 2)


@faster_forms(one_token=one_token.join_heads, decoding=one_token.join_heads)
def join_heads(x: mx.array) -> mx.array:  # (B, H, T, D) -> (B, T, C)
    """Lay the heads' results end to end."""
    return x.swapaxes(1, 2).flatten(2)


class Attention(Module):
    """Several heads attend side by side, each with its own queries, keys and values."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        parts, width, widths = config.parts, config.width, config.qkv_widths
        self.config, self.rotary = config, parts.positions == "rotary"
        self.kv_heads = config.kv_heads or config.heads
        self.qkv = Linear(width, sum(widths), parts.attention_bias)
        if parts.qk_norm:
            self.q_norm = RMSNorm(config.head_width, config.epsilon)
            self.k_norm = RMSNorm(config.head_width, config.epsilon)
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
        q, k, v = self.queries_keys_values(x)  # each (B, H, T, D)
        if self.rotary:
            start = cache.span.start if cache else 0  # the position of x's first token
            frequencies = rope_frequencies(self.config)
            q, k = rope(q, start, frequencies), rope(k, start, frequencies)
        q, k, v = tap("queries", q), tap("keys", k), tap("values", v)
        if cache:  # In sampling, x is only the new tokens, and the cache adds the earlier ones.
            k, v, mask = cache.extend(k, v)
        joined = join_heads(tap("heads", attend(q, k, v, mask, tap)))  # (B, T, C)
        return self.output(joined) if "output" in self else joined

    def queries_keys_values(self, x: mx.array) -> tuple[mx.array, mx.array, mx.array]:
        """One matrix product computes all three, side by side."""
        q_width, k_width, _ = self.config.qkv_widths
        q, k, v = mx.split(self.qkv(x), [q_width, q_width + k_width], axis=-1)
        q = split_heads(q, self.config.heads)
        k, v = split_heads(k, self.kv_heads), split_heads(v, self.kv_heads)
        return (self.q_norm(q), self.k_norm(k), v) if "q_norm" in self else (q, k, v)

    def new_cache(self, rows: int, dtype: mx.Dtype) -> KVCache:
        empty = mx.zeros((rows, self.kv_heads, 0, self.config.head_width), dtype)
        return KVCache((empty, empty), causal_mask)
