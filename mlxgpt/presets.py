"""Named recipes: a model's shape, its tokenizer, and how to train it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mlxgpt.bounds import require, require_choice
from mlxgpt.config import LARGEST_SIZE, ModelConfig, TrainConfig

FUSED_HEAD_WIDTH = 64  # the narrowest that Metal has a fused attention kernel for


@dataclass(frozen=True)
class Preset:
    model: ModelConfig
    training: TrainConfig = field(default_factory=TrainConfig)
    split: str = "gpt2"  # the tokenizer's; with a split, it also has an end-of-text token
    bpe_dropout: float = 0.0
    renaming: float = 0.0
    token_noise: float = 0.0
    induction_head: bool = False
    word_vectors: bool = False
    short_context: int = 0


def published(layers: int, width: int, heads: int, context: int = 1024) -> Preset:
    """A model of GPT-2's family and vocabulary size."""
    model = ModelConfig("gpt2", 50_257, context, width, layers, heads, 4 * width)
    return Preset(model, LARGE)


FINETUNING = TrainConfig(optimizer="adamw", weight_decay=0.01, dropout=0.1)
REINFORCING = TrainConfig(200, batch_size=32, optimizer="adamw", weight_decay=0.0, warmup=10)
LARGE = TrainConfig(steps=20_000, batch_size=32, learning_rate=0.001)

# ModelConfig's arguments: family, vocabulary, context, width, layers, heads, MLP width.
PRESETS = {
    "mini": Preset(  # the default: the plainest GPT that works
        ModelConfig("mini", 2048, 64, 128, 4, 8, 512),
        TrainConfig(steps=2000, batch_size=16, learning_rate=0.006),
        split="none",
    ),
    "modern": Preset(  # for a megabyte of text
        ModelConfig("modern", 2048, 256, 128, 4, 2, 384),
        TrainConfig(steps=1460, batch_size=4, weight_decay=0.3),
    ),
    "modern-10m": Preset(  # for tens of megabytes
        ModelConfig("modern", 4096, 256, 384, 5, 6, 1024),
        TrainConfig(steps=5000, batch_size=32, learning_rate=0.003),
    ),
    "modern-30m": Preset(  # for hundreds of megabytes
        ModelConfig("modern", 8192, 512, 512, 8, 8, 1408),
        TrainConfig(steps=10_000, batch_size=32, learning_rate=0.002),
    ),
    "modern-124m": Preset(ModelConfig("modern", 32_768, 1024, 768, 14, 12, 2048), LARGE),
    "gpt1": Preset(ModelConfig("gpt1", 40_478, 512, 768, 12, 12, 3072), LARGE),
    "gpt2": published(12, 768, 12),
    "gpt2-medium": published(24, 1024, 16),
    "gpt2-large": published(36, 1280, 20),
    "gpt2-xl": published(48, 1600, 25),
    "gpt3": published(96, 12_288, 96, context=2048),
    "mlp": Preset(  # before attention: a plain network over the last few tokens
        ModelConfig("mlp", 2048, 128, 128, 1, 1, 384, window=4),
        TrainConfig(steps=1450, batch_size=8, weight_decay=0.3, dropout=0.2),
    ),
    "translator": Preset(  # a small encoder-decoder, for `mlxgpt translate`
        ModelConfig("transformer", 4096, 128, 192, 2, 3, 512),
        TrainConfig(steps=2000, batch_size=128, learning_rate=0.004, dropout=0.1),
    ),
    "transformer-base": Preset(  # the 2017 paper's base shape, for `mlxgpt translate`
        ModelConfig("transformer", 37_000, 256, 512, 6, 8, 2048),
        TrainConfig(steps=100_000, batch_size=128, learning_rate=0.0007, dropout=0.1),
    ),
}


def find_preset(name: str) -> Preset:
    require_choice("preset", name.lower(), tuple(PRESETS))
    return PRESETS[name.lower()]


def scaled_to_width(preset: Preset, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with the MLP's width and the number of heads following a new --width."""
    model, width, scaled = preset.model, options.get("width"), {}
    if width is not None:
        require("width", width, 1, LARGEST_SIZE * model.width // model.mlp_width)
        scaled["mlp_width"] = width * model.mlp_width // model.width
        if model.head_width == FUSED_HEAD_WIDTH:
            scaled["heads"] = max(width // FUSED_HEAD_WIDTH, 1)
    return scaled | {name: value for name, value in options.items() if value is not None}
