"""Open models whose layers differ from each other: Gemma 3, LFM2, Qwen3.5 and SmolLM3.

Each is a GPT with some parts swapped. A block's `attention` becomes that layer's mixer, which is
whatever moves information between positions. A mixer is called as attention is, and makes its own
cache.
"""

import math
from collections.abc import Callable, Sequence

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlxgpt.config import ModelConfig
from mlxgpt.model.attention import Attention
from mlxgpt.model.cache import KVCache
from mlxgpt.model.classifier import Classifier
from mlxgpt.model.convolution import GatedConvolution
from mlxgpt.model.delta_net import GatedDeltaNet
from mlxgpt.model.gated_attention import GatedAttention
from mlxgpt.model.gpt import GPT, Block
from mlxgpt.model.layers import RMSNorm, gelu
from mlxgpt.model.tap import Tap, no_tap
from mlxgpt.model.windowed import WindowedAttention


def full_attention(config: ModelConfig) -> Module:
    return GatedAttention(config) if config.parts.gated_attention else Attention(config.rotary())


def attention_without_positions(config: ModelConfig) -> Module:
    attention = Attention(config)
    attention.rotary = False
    return attention


MIXERS: dict[str, Callable[[ModelConfig], Module]] = {
    "attention": full_attention,
    "no_positions": attention_without_positions,
    "window": WindowedAttention,
    "convolution": GatedConvolution,
    "delta": GatedDeltaNet,
}


def geglu(x: mx.array) -> mx.array:  # (..., 2M) -> (..., M)
    """SwiGLU, with GELU as the gate."""
    gate, value = mx.split(x, 2, axis=-1)
    return gelu(gate) * value


class GemmaBlock(Block):
    """Each sublayer's output is normalised too, before it is added."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.mlp.activation = geglu
        for norm in (self.attention_norm, self.mlp_norm):
            norm.after = RMSNorm(config.width, config.epsilon)

    def __call__(
        self,
        x: mx.array,
        mask: mx.array | None = None,
        cache: KVCache | None = None,
        tap: Tap = no_tap,
    ) -> mx.array:
        gathered = tap("gathered", self.attention(self.attention_norm(x), mask, cache, tap))
        x = x + self.attention_norm.after(gathered)
        x = x + self.mlp_norm.after(tap("mlp", self.mlp(self.mlp_norm(x), tap)))
        return x


class MixedGPT(GPT):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        if config.parts.gemma:
            self.blocks = [GemmaBlock(config) for _ in range(config.layers)]
        for block, kind in zip(self.blocks, config.mixers, strict=True):
            block["attention"] = MIXERS[kind](config)

    def hidden_states(
        self, ids: mx.array, caches: Sequence[KVCache] = (), tap: Tap = no_tap
    ) -> mx.array:
        def scaling(name: str, x: mx.array) -> mx.array:
            return tap(name, x * embedding_scale(self.config) if name == "tokens" else x)

        return super().hidden_states(ids, caches, scaling if self.config.parts.gemma else tap)


class MixedClassifier(Classifier, MixedGPT):
    pass


def embedding_scale(config: ModelConfig) -> float:
    return math.sqrt(config.width) if config.parts.gemma else 1.0
