"""Qwen3.5's attention: a gate on each head's result, and positions in only a part of each head."""

from itertools import accumulate

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.model.attention import Attention, attend, join_heads, split_heads
from mlxgpt.model.cache import KVCache
from mlxgpt.model.layers import Linear
from mlxgpt.model.rotary import rope, rope_frequencies
from mlxgpt.model.tap import Tap, no_tap
from mlxgpt.sizes import fused_widths


def partial_rope(x: mx.array, start: int | mx.array, frequencies: mx.array) -> mx.array:
    """Rotate as many of each head's first numbers as there are frequencies for."""
    turned, rest = mx.split(x, [2 * len(frequencies)], axis=-1)
    return mx.concatenate([rope(turned, start, frequencies), rest], axis=-1)


class GatedAttention(Attention):
    """attend(q, k, v) * sigmoid(gate). In `qkv`, each head's gate follows its query."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.qkv = Linear(config.width, sum(fused_widths(config)["attention.qkv"]), bias=False)

    def __call__(
        self,
        x: mx.array,  # (B, T, C)
        mask: mx.array | None = None,
        cache: KVCache | None = None,
        tap: Tap = no_tap,
    ) -> mx.array:
        config, widths = self.config, fused_widths(self.config)["attention.qkv"]
        queries, *keys_and_values = mx.split(self.qkv(x), list(accumulate(widths[:2])), axis=-1)
        q, gate = mx.split(split_heads(queries, config.heads), 2, axis=-1)  # each (B, H, T, D)
        k, v = (split_heads(part, self.kv_heads) for part in keys_and_values)
        start, frequencies = cache.span.start if cache else 0, rope_frequencies(config.rotary())
        q, k = (partial_rope(x, start, frequencies) for x in (self.q_norm(q), self.k_norm(k)))
        q, k, v = tap("queries", q), tap("keys", k), tap("values", v)
        if cache:
            k, v, mask = cache.extend(k, v)
        return self.output(join_heads(tap("heads", attend(q, k, v, mask, tap) * mx.sigmoid(gate))))
