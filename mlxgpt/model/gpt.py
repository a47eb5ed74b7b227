"""The GPT: token ids in, and at every position a score for each possible next token out."""

from collections.abc import Callable, Sequence
from functools import partial

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.utils import checkpoint

from mlxgpt.config import ModelConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.model.attention import Attention
from mlxgpt.model.cache import Cache, KVCache
from mlxgpt.model.layers import MLP, NEAR_ZERO, NORMS, SMALL, Embedding, Linear
from mlxgpt.model.tap import Tap, no_tap, within

Layer = Callable[[mx.array], mx.array]


def pre_norm(x: mx.array, norm: Layer, sublayer: Layer) -> mx.array:
    """GPT-2 onwards: the sublayer reads a normalised copy, and its output is added to x."""
    return x + sublayer(norm(x))


def post_norm(x: mx.array, norm: Layer, sublayer: Layer) -> mx.array:
    """The 2017 Transformer and GPT-1: the sum itself is normalised."""
    return norm(x + sublayer(x))


class Block(Module):
    """Attention moves information between positions. The MLP then works on each one alone."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        norm = partial(NORMS[config.parts.norm], config.width, config.epsilon)
        self.residual = {"pre": pre_norm, "post": post_norm}[config.parts.residual]
        self.attention, self.attention_norm = Attention(config), norm()
        self.mlp, self.mlp_norm = MLP(config), norm()

    def __call__(
        self,
        x: mx.array,  # (B, T, C)
        mask: mx.array | None = None,
        cache: KVCache | None = None,
        tap: Tap = no_tap,
    ) -> mx.array:
        attention = partial(self.attention, mask=mask, cache=cache, tap=tap)
        x = self.residual(x, self.attention_norm, lambda x: tap("gathered", attention(x)))
        return self.residual(x, self.mlp_norm, lambda x: tap("mlp", self.mlp(x, tap)))


class Model(Module):
    """What training, storing and loading need of every family."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.precision = mx.float32  # of activations
        self.recompute = False  # activation checkpointing: save memory by running blocks twice


class GPT(Model):
    """Embed the tokens, refine their vectors block by block, and score every next token."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        parts, width = config.parts, config.width
        self.tokens = Embedding(config.vocab_size, width, NEAR_ZERO if parts.tied_head else SMALL)
        if parts.positions == "learned":
            self.positions = Embedding(config.context, width)
        self.blocks = [Block(config) for _ in range(config.layers)]
        if parts.residual == "pre":
            self.norm = NORMS[parts.norm](width, config.epsilon)
        if not parts.tied_head:
            self.head = Linear(width, config.vocab_size, bias=False, scale=NEAR_ZERO)

    def __call__(
        self, ids: mx.array, caches: Sequence[KVCache] = (), tap: Tap = no_tap
    ) -> mx.array:  # (B, T) -> (B, T, V)
        return self.lm_head(self.hidden_states(ids, caches, tap))

    def hidden_states(
        self, ids: mx.array, caches: Sequence[KVCache] = (), tap: Tap = no_tap
    ) -> mx.array:  # (B, T) -> (B, T, C)
        """Each position's vector after the last block. `caches` hold the positions before."""
        if (length := ids.shape[1]) > self.config.context:  # MLX does not check indices.
            raise MlxgptError(f"{length} tokens do not fit a context of {self.config.context}.")
        x = tap("tokens", self.tokens(ids))
        if "positions" in self:  # A Module is a dictionary of its parts, and families differ.
            x = x + self.positions(caches[0].span.positions if caches else mx.arange(length))
        x = tap("embedded", x.astype(self.precision))
        for index, block in enumerate(self.blocks):
            name, cache = f"blocks.{index}", caches[index] if caches else None
            run = partial(block, cache=cache, tap=within(name, tap))
            x = tap(name, checkpoint(block, run)(x) if self.recompute else run(x))
        return x

    def lm_head(self, x: mx.array) -> mx.array:  # (..., C) -> (..., V)
        """Logits: the dot product of a normalised vector with each token's row of the head."""
        x = self.norm(x) if "norm" in self else x
        return self.head(x) if "head" in self else self.tokens.as_linear(x)

    def new_cache(self, rows: int = 1) -> Cache:
        layers = [block.attention.new_cache(rows, self.precision) for block in self.blocks]
        return Cache(layers, [0] * rows, self.config.context)
