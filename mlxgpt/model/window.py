"""Before attention: a plain network that predicts the next token from the last few."""

from collections.abc import Sequence

import mlx.core as mx
from mlx.nn.utils import checkpoint

from mlxgpt.config import ModelConfig
from mlxgpt.model.gpt import Model
from mlxgpt.model.layers import NEAR_ZERO, Embedding, Linear, gelu
from mlxgpt.model.tap import Tap, no_tap


class WindowCache:
    """The embeddings that the next position's window reaches back to."""

    def __init__(self) -> None:
        self.kv: mx.array | None = None  # named as in a GPT's cache, so that both are sampled alike


def join_windows(x: mx.array, window: int, cache: WindowCache) -> mx.array:
    """(B, T, C) -> (B, T, window * C): the last few vectors end to end, oldest first.

    Zeros stand for whatever came before the text began.
    """
    rows, length, width = x.shape
    past = mx.zeros((rows, window - 1, width), x.dtype) if cache.kv is None else cache.kv
    x = mx.concatenate([past, x], axis=1)
    cache.kv = x[:, length:]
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
        self, ids: mx.array, caches: Sequence[WindowCache] = (), tap: Tap = no_tap
    ) -> mx.array:  # (B, T) -> (B, T, V)
        return self.lm_head(self.hidden_states(ids, caches, tap))

    def hidden_states(
        self, ids: mx.array, caches: Sequence[WindowCache] = (), tap: Tap = no_tap
    ) -> mx.array:  # (B, T) -> (B, T, MLP width)
        x = tap("embedded", tap("tokens", self.tokens(ids)).astype(self.precision))
        x = join_windows(x, self.config.window, caches[0] if caches else WindowCache())
        for index, layer in enumerate(self.hidden):
            x = checkpoint(layer)(x) if self.recompute else layer(x)
            x = tap(f"hidden.{index}.mlp", x)
        return x

    def lm_head(self, x: mx.array) -> mx.array:  # (..., MLP width) -> (..., V)
        return self.head(x)

    def new_caches(self) -> list[WindowCache]:
        return [WindowCache()]
