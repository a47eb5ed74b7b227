"""Which programs compute, from an export, what the model did."""

import math

from mlxgpt.config import ModelConfig
from mlxgpt.convert.gguf_tokenizer import SPLITS, split_steps
from mlxgpt.mixing import period_of
from mlxgpt.tokens.foreign import ForeignTokenizer
from tokenizer import Tokenizer


def obstacles(
    config: ModelConfig, tokenizer: Tokenizer, format: str, bits: int | None
) -> dict[str, str | None]:
    """Each program that reads this format, with the reason why it cannot run this model, if any."""
    if format != "hf":  # What their one program cannot run is not written.
        return {"llama.cpp" if format == "gguf" else "transformers with PEFT": None}
    split = split_obstacle(config, tokenizer)
    labels = "it has no classifier for LFM2" if config.classes and config.family == "lfm2" else None
    return {
        "transformers": "it cannot read MLX's quantised weights"
        if bits in (8, 4)
        else labels or split,
        "mlx-lm": mlx_lm_obstacle(config) or split,
        "mlxgpt": None,
    }


def split_obstacle(config: ModelConfig, tokenizer: Tokenizer) -> str | None:
    steps = split_steps(tokenizer) if isinstance(tokenizer, ForeignTokenizer) else ()
    if config.family == "qwen2" and SPLITS.get(steps) != "qwen2":
        return "it splits text for any Qwen2 in Qwen's way, and this model's tokenizer does not"
    return None


def mlx_lm_obstacle(config: ModelConfig) -> str | None:
    if config.classes:
        return "it has no classifiers"
    if config.family == "gpt1":
        return "it has no GPT that normalises after each sum"
    plain_gpt2 = config.parts.tied_head and config.mlp_width == 4 * config.width
    if config.parts.positions != "rotary" and not plain_gpt2:
        return "its GPT-2 has no separate head, and an MLP of 4 times the width"
    if config.family == "modern" and config.attention_bias:
        return "its Qwen3 has no biases"
    if config.family in ("qwen2", "lfm2") and config.head_dim:
        return "it takes this family's heads to be width / heads wide"
    if config.family == "lfm2" and not config.parts.tied_head:
        return "its LFM2 has no separate head"
    period = period_of(config.family, config.mixers) if config.mixing else None
    if config.family in ("gemma3", "qwen3_5") and (period or math.inf) > config.layers:
        return "it has this family's layers in another order"
    return None
