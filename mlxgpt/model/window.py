"""Before attention: a plain network that predicts the next token from the last few."""

from collections.abc import Sequence

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.model.base import Model
from mlxgpt.model.cache import Cache, LayerCache
from mlxgpt.model.layers import NEAR_ZERO, Embedding, Linear, gelu
from mlxgpt.model.tap import Tap, no_tap


def join_windows(x: mx.array, window: int, cache: LayerCache | None) -> mx.array:
    """(B, T, C) -> (B, T, window * C): the last few vectors end to end, oldest first.

    Zeros stand for whatever came before the text began. A cache holds the vectors that the next
    position's window reaches back to.
    """
    rows, length, width = x.shape
    past = cache.state[0] if cache else mx.zeros((rows, window - 1, width), x.dtype)
    x = mx.concatenate([past, x], axis=1)
    if cache:
        newest = cache.span.counts[:, None] + mx.arange(window - 1)  # (B, window - 1)
        cache.state = (mx.take_along_axis(x, newest[..., None], axis=1),)
    return mx.concatenate([x[:, place : place + length] for place in range(window)], axis=-1)


class Hidden(Linear):
    def __call__(self, x: mx.array) -> mx.array:
        return gelu(super().__call__(x))


class WindowModel(Model):
    """Each place in the window has weights of its own, and nothing beyond it can be seen.

    It answers to the same calls as a GPT, so it is trained, sampled and scored as one is.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.tokens = Embedding(config.vocab_size, config.width, scale=1)
        inputs = [config.window * config.width] + [config.mlp_width] * (config.layers - 1)
        self.hidden = [Hidden(count, config.mlp_width, bias=True) for count in inputs]
        self.head = Linear(config.mlp_width, config.vocab_size, bias=True, scale=NEAR_ZERO)

    def __call__(
        self, ids: mx.array, caches: Sequence[LayerCache] = (), tap: Tap = no_tap
    ) -> mx.array:  # (B, T) -> (B, T, V)
        return self.lm_head(self.hidden_states(ids, caches, tap))

    def hidden_states(
        self, ids: mx.array, caches: Sequence[LayerCache] = (), tap: Tap = no_tap
    ) -> mx.array:  # (B, T) -> (B, T, MLP width)
        x = tap("embedded", tap("tokens", self.tokens(ids)).astype(self.precision))
        x = join_windows(x, self.config.window, caches[0] if caches else None)
        for index, layer in enumerate(self.hidden):
            x = tap(f"hidden.{index}.mlp", self.run_block(layer, x))
        return x

    def lm_head(self, x: mx.array) -> mx.array:  # (..., MLP width) -> (..., V)
        return self.head(x)

    def new_cache(self, rows: int = 1) -> Cache:
        past = mx.zeros((rows, self.config.window - 1, self.config.width), self.precision)
        return Cache([LayerCache((past,))], [0] * rows, self.config.context)
