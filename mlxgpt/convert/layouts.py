"""What each format calls our weights, and how it lays them out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.model.loss import Arrays


@dataclass(frozen=True)
class WeightLayout:
    """Their names for our layers. Several names share a fused matrix's rows equally."""

    outer: Mapping[str, str]
    block: str  # what comes before a block's number
    inner: Mapping[str, str]
    transposed: bool = False  # the blocks' matrices are (in, out), where ours are (out, in)

    def names(self, ours: str) -> list[str]:
        layer, _, kind = ours.rpartition(".")
        if found := re.fullmatch(r"blocks\.(\d+)\.(.+)", layer):
            return [f"{self.block}.{found[1]}.{n}.{kind}" for n in self.inner[found[2]].split()]
        return [f"{self.outer[layer]}.{kind}"]

    def turned(self, ours: str, array: mx.array) -> mx.array:
        return array.T if self.transposed and ours.startswith("blocks.") else array

    def theirs(self, weights: Mapping[str, mx.array]) -> Arrays:
        renamed = {}
        for ours, array in weights.items():
            names = self.names(ours)
            for name, part in zip(names, mx.split(array, len(names)), strict=True):
                renamed[name] = self.turned(ours, part)
        return renamed

    def ours(self, name: str, theirs: Mapping[str, mx.array]) -> mx.array:
        parts = [self.turned(name, theirs[part]) for part in self.names(name)]
        return mx.contiguous(mx.concatenate(parts))


GPT_BLOCK = {
    "attention_norm": "ln_1",
    "attention.qkv": "attn.c_attn",
    "attention.output": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp.up": "mlp.c_fc",
    "mlp.down": "mlp.c_proj",
}
# With no "transformer." before the names: transformers takes either, and mlx-lm only this.
HF_GPT1 = WeightLayout(
    {"tokens": "tokens_embed", "positions": "positions_embed"}, "h", GPT_BLOCK, True
)
HF_GPT2 = WeightLayout(
    {"tokens": "wte", "positions": "wpe", "norm": "ln_f", "head": "lm_head"}, "h", GPT_BLOCK, True
)
HF_QWEN3 = WeightLayout(
    {"tokens": "model.embed_tokens", "norm": "model.norm"},
    "model.layers",
    {
        "attention_norm": "input_layernorm",
        "attention.qkv": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
        "attention.q_norm": "self_attn.q_norm",
        "attention.k_norm": "self_attn.k_norm",
        "attention.output": "self_attn.o_proj",
        "mlp_norm": "post_attention_layernorm",
        "mlp.up": "mlp.gate_proj mlp.up_proj",
        "mlp.down": "mlp.down_proj",
    },
)
HF_LAYOUTS = {"mini": HF_GPT2, "gpt1": HF_GPT1, "gpt2": HF_GPT2, "modern": HF_QWEN3}

GGUF_OUTER = {
    "tokens": "token_embd",
    "positions": "position_embd",
    "norm": "output_norm",
    "head": "output",
}
GGUF_BLOCK = {
    "attention_norm": "attn_norm",
    "attention.qkv": "attn_qkv",
    "attention.q_norm": "attn_q_norm",
    "attention.k_norm": "attn_k_norm",
    "attention.output": "attn_output",
    "mlp_norm": "ffn_norm",
    "mlp.up": "ffn_up",
    "mlp.down": "ffn_down",
}
GGUF_GPT2 = WeightLayout(GGUF_OUTER, "blk", GGUF_BLOCK)
GGUF_QWEN3 = WeightLayout(
    GGUF_OUTER,
    "blk",
    GGUF_BLOCK | {"attention.qkv": "attn_q attn_k attn_v", "mlp.up": "ffn_gate ffn_up"},
)


def stand_ins(config: ModelConfig) -> Arrays:
    """What GPT-2 has and `mini` lacks, with the values that change nothing."""
    if config.family != "mini":
        return {}
    neutral = {
        "qkv.bias": mx.zeros(3 * config.width),
        "output.weight": mx.eye(config.width),
        "output.bias": mx.zeros(config.width),
    }
    return {
        f"blocks.{index}.attention.{name}": array
        for index in range(config.layers)
        for name, array in neutral.items()
    }
