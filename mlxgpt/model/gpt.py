"""The GPT. It reads token ids, and at every position scores each possible next token."""

from collections.abc import Sequence

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlxgpt.config import ModelConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.model.attention import Attention
from mlxgpt.model.base import Model
from mlxgpt.model.cache import Cache, KVCache
from mlxgpt.model.layers import MLP, NEAR_ZERO, NORMS, SMALL, Embedding, Linear
from mlxgpt.model.tap import Tap, no_tap, within


class Block(Module):
    """Attention moves information between positions. The MLP then works on each position alone.

    Each of the two reads a normalised copy of x, and its output is added to x.
    `tap(name, array)` returns the array unchanged, unless dropout or a hook is in use.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        norm = NORMS[config.parts.norm]
        self.attention, self.attention_norm = Attention(config), norm(config.width, config.epsilon)
        self.mlp, self.mlp_norm = MLP(config), norm(config.width, config.epsilon)

    def __call__(
        self,
        x: mx.array,  # (B, T, C)
        mask: mx.array | None = None,
        cache: KVCache | None = None,
        tap: Tap = no_tap,
    ) -> mx.array:
        x = x + tap("gathered", self.attention(self.attention_norm(x), mask, cache, tap))
        return x + tap("mlp", self.mlp(self.mlp_norm(x), tap))


class PostNormBlock(Block):
    """The block of the 2017 Transformer and of GPT-1, which normalises x itself after each sum."""

    def __call__(
        self,
        x: mx.array,
        mask: mx.array | None = None,
        cache: KVCache | None = None,
        tap: Tap = no_tap,
    ) -> mx.array:
        x = self.attention_norm(x + tap("gathered", self.attention(x, mask, cache, tap)))
        return self.mlp_norm(x + tap("mlp", self.mlp(x, tap)))


class GPT(Model):
    """Embed the tokens, refine their vectors block by block, and score every next token."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        parts, width = config.parts, config.width
        self.tokens = Embedding(config.vocab_size, width, NEAR_ZERO if parts.tied_head else SMALL)
        if parts.positions == "learned":
            self.positions = Embedding(config.context, width)
        block = Block if parts.residual == "pre" else PostNormBlock
        self.blocks = [block(config) for _ in range(config.layers)]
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
        """Each position's vector after the last block. Only sampling passes `caches`."""
        length = ids.shape[1]
        if length > self.config.context:  # MLX does not check indices.
            raise MlxgptError(f"{length} tokens do not fit a context of {self.config.context}.")
        x = tap("tokens", self.tokens(ids))
        if "positions" in self:  # A Module is a dictionary of its parts, and families differ.
            x = x + self.positions(caches[0].span.positions if caches else mx.arange(length))
        x = tap("embedded", x.astype(self.precision))
        for index, block in enumerate(self.blocks):
            name, cache = f"blocks.{index}", caches[index] if caches else None
            x = tap(name, self.run_block(block, x, cache=cache, tap=within(name, tap)))
        return x

    def lm_head(self, x: mx.array) -> mx.array:  # (..., C) -> (..., V)
        """Logits: the dot product of a normalised vector with each token's row of the head."""
        x = self.norm(x) if "norm" in self else x
        return self.head(x) if "head" in self else self.tokens.as_linear(x)

    def new_cache(self, rows: int = 1) -> Cache:
        layers = [block.attention.new_cache(rows, self.precision) for block in self.blocks]
        return Cache(layers, [0] * rows, self.config.context)
