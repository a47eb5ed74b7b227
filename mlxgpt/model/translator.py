"""The 2017 Transformer: an encoder reads the source, and a decoder writes its translation.

Here S counts the source's positions and T the target's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlxgpt.config import ModelConfig
from mlxgpt.model.attention import Attention, attend, join_heads, split_heads
from mlxgpt.model.base import Arrays, Model
from mlxgpt.model.cache import Cache, KVCache
from mlxgpt.model.gpt import PostNormBlock
from mlxgpt.model.layers import MLP, Embedding, LayerNorm, Linear
from mlxgpt.model.loss import cross_entropy
from mlxgpt.model.tap import Tap, no_tap, within

SMOOTHING = 0.1
# Large enough that positions do not outweigh the tokens, small enough for a first loss near ln V.
EMBEDDING_SCALE = 0.5


def sinusoids(positions: mx.array, width: int) -> mx.array:  # (..., T) -> (..., T, C)
    """Positions as sines and cosines of falling frequency. Nothing is learned."""
    column = mx.arange(width)
    angles = positions[..., None] * 10_000.0 ** (-(column - column % 2) / width)
    return mx.where(column % 2, mx.cos(angles), mx.sin(angles))


class SourceKV(NamedTuple):
    """The source as one decoder block sees it. It is computed once, however long the target."""

    keys: mx.array  # (B, H, S, D)
    values: mx.array  # (B, H, S, D)
    mask: mx.array  # (B, 1, 1, S), false for padding


class CrossAttention(Module):
    """The queries come from the target, and the keys and values from the source."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads, width = config.heads, config.width
        self.q, self.kv = Linear(width, width, bias=True), Linear(width, 2 * width, bias=True)
        self.output = Linear(width, width, bias=True, scale=0)

    def read(self, encoded: mx.array, mask: mx.array) -> SourceKV:
        k, v = mx.split(self.kv(encoded), 2, axis=-1)
        return SourceKV(split_heads(k, self.heads), split_heads(v, self.heads), mask)

    def __call__(self, x: mx.array, source: SourceKV, tap: Tap) -> mx.array:
        q = split_heads(self.q(x), self.heads)
        return tap("gathered", self.output(join_heads(attend(q, *source, tap))))


class DecoderBlock(Module):
    """GPT-1's block with one more sublayer in the middle, which looks at the source."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention, self.attention_norm = Attention(config), LayerNorm(config.width)
        self.cross, self.cross_norm = CrossAttention(config), LayerNorm(config.width)
        self.mlp, self.mlp_norm = MLP(config), LayerNorm(config.width)

    def __call__(self, x: mx.array, source: SourceKV, cache: KVCache | None, tap: Tap) -> mx.array:
        x = self.attention_norm(x + tap("gathered", self.attention(x, cache=cache, tap=tap)))
        x = self.cross_norm(x + self.cross(x, source, within("cross", tap)))
        return self.mlp_norm(x + tap("mlp", self.mlp(x)))


class Translator(Model):
    """One table embeds both languages, and is the output head too."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.tokens = Embedding(config.vocab_size, config.width, EMBEDDING_SCALE)
        self.encoder = [PostNormBlock(config) for _ in range(config.layers)]
        self.decoder = [DecoderBlock(config) for _ in range(config.layers)]

    def __call__(
        self, source: mx.array, present: mx.array, inputs: mx.array, tap: Tap = no_tap
    ) -> mx.array:  # (B, S), (B, S), (B, T) -> (B, T, V)
        return self.decode(inputs, self.encode(source, present, tap), tap=tap)

    def embed(self, ids: mx.array, caches: Sequence[KVCache] = ()) -> mx.array:  # -> (B, T, C)
        width = self.config.width
        positions = caches[0].span.positions if caches else mx.arange(ids.shape[1])
        x = self.tokens(ids) * math.sqrt(width) + sinusoids(positions, width)
        return x.astype(self.precision)

    def encode(self, source: mx.array, present: mx.array, tap: Tap = no_tap) -> list[SourceKV]:
        """Each token sees the whole sentence, both ways. `present` is false for padding."""
        mask = present[:, None, None, :]
        x = tap("encoder.embedded", self.embed(source))
        for index, block in enumerate(self.encoder):
            x = self.run_block(block, x, mask=mask, tap=within(f"encoder.{index}", tap))
        return [block.cross.read(x, mask) for block in self.decoder]

    def decode(
        self,
        inputs: mx.array,
        sources: Sequence[SourceKV],
        caches: Sequence[KVCache] = (),
        tap: Tap = no_tap,
    ) -> mx.array:  # (B, T) -> (B, T, V)
        """A target's padding comes after its tokens, so the causal mask already hides it."""
        x = tap("decoder.embedded", self.embed(inputs, caches))
        for index, (block, source) in enumerate(zip(self.decoder, sources, strict=True)):
            cache = caches[index] if caches else None
            x = self.run_block(block, x, source, cache=cache, tap=within(f"decoder.{index}", tap))
        return x @ self.tokens.weight.astype(x.dtype).T

    def new_cache(self, rows: int = 1) -> Cache:
        layers = [block.attention.new_cache(rows, self.precision) for block in self.decoder]
        return Cache(layers, [0] * rows, self.config.context)


def translation_loss(
    model: Translator, batch: Arrays, tap: Tap = no_tap, smoothing: float = SMOOTHING
) -> tuple[mx.array, mx.array]:
    """Label smoothing spreads part of the target's probability evenly over all tokens.

    Their mean loss is the target's loss, plus the target's logit minus the mean logit.
    """
    logits = model(batch["source"], batch["present"], batch["inputs"], tap).astype(mx.float32)
    right = mx.take_along_axis(logits, batch["targets"][..., None], axis=-1)[..., 0]
    losses = cross_entropy(logits, batch["targets"]) + smoothing * (right - logits.mean(axis=-1))
    return (losses * batch["weights"]).sum(), batch["weights"].sum()
