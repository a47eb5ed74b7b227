"""What each format calls our weights, and how it lays them out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.model.base import Arrays
from mlxgpt.sizes import fused_widths

# A gain, but for that of a DeltaNet's own norm.
GAIN = re.compile(r"(^norm|_norm|\.after)\.weight$")
# What a checkpoint may hold besides its text model: a vision tower, and a head for drafting tokens.
NOT_TEXT = re.compile(r"(model\.)?(vision_tower|visual|multi_modal_projector|mtp)\.")


def text_name(name: str) -> str:
    """A weight's name as it is in a checkpoint of the text model alone."""
    name = name.removeprefix("transformer.").removeprefix("language_model.")
    return name.replace("model.language_model.", "model.", 1)


@dataclass(frozen=True)
class WeightLayout:
    """Their names for our layers. Several names share a fused matrix's rows."""

    outer: Mapping[str, str]
    block: str  # what comes before a block's number
    inner: Mapping[str, str]
    transposed: bool = False  # the blocks' matrices are (in, out), where ours are (out, in)
    gains_less_one: bool = False  # A norm's gains are stored as their difference from 1.

    def names(self, ours: str) -> list[str]:
        layer, _, kind = ours.rpartition(".")
        if found := re.fullmatch(r"blocks\.(\d+)\.(.+)", layer):
            if whole := self.inner.get(f"{found[2]}.{kind}"):
                return [f"{self.block}.{found[1]}.{whole}"]
            return [f"{self.block}.{found[1]}.{n}.{kind}" for n in self.inner[found[2]].split()]
        return [f"{self.outer[layer]}.{kind}"]

    def turned(self, ours: str, array: mx.array) -> mx.array:
        """A convolution's weights are (channels, 1, K) in every format, and the reverse here."""
        is_turned = ours.endswith(".conv.weight") or (
            self.transposed and ours.startswith("blocks.")
        )
        return array.T if is_turned else array

    def shifted(self, ours: str, array: mx.array, by: int) -> mx.array:
        return array.astype(mx.float32) + by if self.gains_less_one and GAIN.search(ours) else array

    def theirs(self, weights: Mapping[str, mx.array], config: ModelConfig) -> Arrays:
        renamed = {}
        for ours, array in weights.items():
            widths = fused_widths(config).get(".".join(ours.split(".")[2:-1]), ())
            parts = mx.split(array, list(accumulate(widths[:-1])))
            for name, part in zip(self.names(ours), parts, strict=True):
                renamed[name] = self.shifted(ours, self.turned(ours, part), -1)
        return renamed

    def ours(self, name: str, theirs: Mapping[str, mx.array]) -> mx.array:
        parts = [self.turned(name, theirs[part]) for part in self.names(name)]
        return self.shifted(name, mx.contiguous(mx.concatenate(parts)), 1)

    def renaming(self, inner: Mapping[str, str], **outer: str) -> "WeightLayout":
        return replace(self, outer={**self.outer, **outer}, inner={**self.inner, **inner})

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
HF_LAYOUTS |= dict.fromkeys(("modern", "llama", "qwen2", "smollm3"), HF_LLAMA)
HF_LAYOUTS["gemma3"] = replace(
    HF_LLAMA.renaming(
        {
            "attention_norm.after": "post_attention_layernorm",
            "mlp_norm": "pre_feedforward_layernorm",
            "mlp_norm.after": "post_feedforward_layernorm",
        }
    ),
    gains_less_one=True,
)
HF_LAYOUTS["lfm2"] = HF_LLAMA.renaming(
    {
        "attention_norm": "operator_norm",
        "attention.q_norm": "self_attn.q_layernorm",
        "attention.k_norm": "self_attn.k_layernorm",
        "attention.output": "self_attn.out_proj",
        "attention.mix_in": "conv.in_proj",
        "attention.conv": "conv.conv",
        "attention.mix_out": "conv.out_proj",
        "mlp_norm": "ffn_norm",
        "mlp.up": "feed_forward.w1 feed_forward.w3",
        "mlp.down": "feed_forward.w2",
    },
    norm="model.embedding_norm",
)
HF_LAYOUTS["qwen3_5"] = replace(
    HF_LLAMA.renaming(
        {
            "attention.mix_in": "linear_attn.in_proj_qkv",
            "attention.conv": "linear_attn.conv1d",
            "attention.beta": "linear_attn.in_proj_b",
            "attention.fading": "linear_attn.in_proj_a",
            "attention.fading_bias": "linear_attn.dt_bias",
            "attention.fading_log_rate": "linear_attn.A_log",
            "attention.norm": "linear_attn.norm",
            "attention.gate": "linear_attn.in_proj_z",
            "attention.mix_out": "linear_attn.out_proj",
        }
    ),
    gains_less_one=True,
)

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
GGUF_LAYOUTS = {"mini": GGUF_GPT2, "gpt2": GGUF_GPT2}
GGUF_LAYOUTS |= dict.fromkeys(("modern", "llama", "qwen2", "smollm3"), GGUF_LLAMA)
GGUF_LAYOUTS["gemma3"] = GGUF_LLAMA.renaming(
    {"attention_norm.after": "post_attention_norm", "mlp_norm.after": "post_ffw_norm"}
)
GGUF_LAYOUTS["lfm2"] = GGUF_LLAMA.renaming(
    {
        "attention.mix_in": "shortconv.in_proj",
        "attention.conv": "shortconv.conv",
        "attention.mix_out": "shortconv.out_proj",
    },
    norm="token_embd_norm",
)
GGUF_LAYOUTS["qwen3_5"] = GGUF_LLAMA.renaming(
    {
        "attention.mix_in": "attn_qkv",
        "attention.conv": "ssm_conv1d",
        "attention.beta": "ssm_beta",
        "attention.fading": "ssm_alpha",
        "attention.fading_bias": "ssm_dt.bias",
        "attention.fading_log_rate": "ssm_a",
        "attention.norm": "ssm_norm",
        "attention.gate": "attn_gate",
        "attention.mix_out": "ssm_out",
        "mlp_norm": "post_attention_norm",
    }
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
