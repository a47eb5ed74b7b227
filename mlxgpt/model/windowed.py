"""Gemma 3's local attention: each position reads only itself and a few before it."""

import functools
from dataclasses import replace

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.model.attention import Attention, causal_mask
from mlxgpt.model.cache import KVCache, MaskRule
from mlxgpt.model.tap import Tap, no_tap


@functools.cache  # Layers with the same rule share one mask.
def window_rule(window: int) -> MaskRule:
    def window_mask(positions: mx.array, keys: int) -> mx.array:  # (T,) -> (T, S)
        """True where position - window < key <= position."""
        return causal_mask(positions, keys) & (positions[:, None] - window < mx.arange(keys))

    return window_mask


class WindowedAttention(Attention):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config.rotary("window"))
        self.window = config.mixed.window

    def __call__(
        self,
        x: mx.array,  # (B, T, C)
        mask: mx.array | None = None,
        cache: KVCache | None = None,
        tap: Tap = no_tap,
    ) -> mx.array:
        # A text that fits the window needs no mask of its own, which would slow a GPU.
        if not cache and (length := x.shape[1]) > self.window:
            mask = window_rule(self.window)(mx.arange(length), length)
        return super().__call__(x, mask, cache, tap)

    def new_cache(self, rows: int, dtype: mx.Dtype) -> KVCache:
        """It keeps the keys that have left the window, so that it can go back to a shorter text."""
        return replace(super().new_cache(rows, dtype), mask_rule=window_rule(self.window))
