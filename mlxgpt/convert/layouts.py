"""What each format calls our weights, and how it lays them out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.model.loss import Arrays
from mlxgpt.sizes import fused_widths


@dataclass(frozen=True)
class WeightLayout:
    """Their names for our layers. Several names share a fused matrix's rows."""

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

    def theirs(self, weights: Mapping[str, mx.array], config: ModelConfig) -> Arrays:
        renamed = {}
        for ours, array in weights.items():
            widths = fused_widths(config).get(".".join(ours.split(".")[2:-1]), ())
            parts = mx.split(array, list(accumulate(widths[:-1])))
            for name, part in zip(self.names(ours), parts, strict=True):
                renamed[name] = self.turned(ours, part)
        return renamed

    def ours(self, name: str, theirs: Mapping[str, mx.array]) -> mx.array:
        parts = [self.turned(name, theirs[part]) for part in self.names(name)]
        return mx.contiguous(mx.concatenate(parts))

    def for_mlx(self) -> "WeightLayout":
        """As mlx-lm writes it. Its GPT-2 has a prefix, and matrices that lie as ours do."""
        if not self.transposed:
            return self
        outer = {ours: f"model.{name}" for ours, name in self.outer.items()} | {"head": "lm_head"}
        return replace(self, outer=outer, block=f"model.{self.block}", transposed=False)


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
    {"tokens": "tokens_embed", "positions": "positions_embed", "head": "lm_head"},
    "h",
    GPT_BLOCK,
    True,
)
HF_GPT2 = WeightLayout(
    {"tokens": "wte", "positions": "wpe", "norm": "ln_f", "head": "lm_head"}, "h", GPT_BLOCK, True
)
HF_LLAMA = WeightLayout(
    {"tokens": "model.embed_tokens", "norm": "model.norm", "head": "lm_head"},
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
HF_LAYOUTS = {"mini": HF_GPT2, "gpt1": HF_GPT1, "gpt2": HF_GPT2}
HF_LAYOUTS |= dict.fromkeys(("modern", "llama", "qwen2"), HF_LLAMA)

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
GGUF_LLAMA = WeightLayout(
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
