"""What GGUF needs besides for Gemma 3, LFM2, Qwen3.5 and SmolLM3."""

from typing import TYPE_CHECKING

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.mixing import Mixing, period_of, repeating
from mlxgpt.model.base import Arrays

if TYPE_CHECKING:
    from gguf import GGUFWriter

PERIODS = {"gemma3": 6, "smollm3": 4}  # of their layers, which llama.cpp has built in


def require_mixing_expressible(config: ModelConfig) -> None:
    sizes, family = config.mixed, config.family
    period = PERIODS.get(family) or period_of(family, sizes.kinds)
    if family != "lfm2" and sizes.kinds != repeating(family, period or 1, config.layers):
        raise MlxgptError("llama.cpp has this family's layers in another order. Use --format hf.")
    if sizes.key_dim != sizes.value_dim:
        raise MlxgptError(
            "llama.cpp takes a DeltaNet's keys to be as wide as its values. Use --format hf."
        )


def add_mixing(writer: "GGUFWriter", config: ModelConfig) -> None:
    sizes = config.mixed
    if config.family == "gemma3":
        writer.add_sliding_window(sizes.window)
        writer.add_rope_freq_base_swa(sizes.window_rope_base)
        if sizes.rope_factor != 1:
            writer.add_string(f"{writer.arch}.rope.scaling.type", "linear")
            writer.add_rope_scaling_factor(sizes.rope_factor)
    elif config.family == "lfm2":
        writer.add_shortconv_l_cache(sizes.kernel)
    elif config.family == "qwen3_5":
        writer.add_rope_dimension_count(sizes.rotary_dim)
        # An image's three positions take the rotations in turn. For text they are all one.
        sections = [len(range(first, sizes.rotary_dim // 2, 3)) for first in range(3)]
        writer.add_rope_dimension_sections([*sections, 0])
        writer.add_full_attention_interval(period_of(config.family, sizes.kinds) or 0)
        writer.add_ssm_conv_kernel(sizes.kernel)
        writer.add_ssm_state_size(sizes.key_dim)
        writer.add_ssm_group_count(sizes.key_heads)
        writer.add_ssm_time_step_rank(sizes.value_heads)
        writer.add_ssm_inner_size(sizes.delta_widths[2])


def with_mixers_arranged(tensors: Arrays, sizes: Mixing) -> Arrays:
    """llama.cpp gives a DeltaNet's value heads to the key heads in turn. Here they are in runs."""

    def in_turn(array: mx.array, axis: int = 0, first: int = 0) -> mx.array:
        kept, values = mx.split(array.swapaxes(0, axis), [first])
        heads = mx.unflatten(values, 0, (sizes.key_heads, sizes.value_heads // sizes.key_heads, -1))
        return mx.concatenate([kept, heads.swapaxes(0, 1).reshape(values.shape)]).swapaxes(0, axis)

    arranged = {}
    for name, array in tensors.items():
        array = array.squeeze(1) if array.ndim == 3 else array  # a convolution's
        match name.split(".")[2:3]:
            case ["attn_qkv" | "ssm_conv1d"]:
                array = in_turn(array, first=sum(sizes.delta_widths[:2]))
            case ["attn_gate" | "ssm_alpha" | "ssm_beta" | "ssm_dt"]:
                array = in_turn(array)
            case ["ssm_a"]:
                array = -mx.exp(in_turn(array))
            case ["ssm_out"]:
                array = in_turn(array, axis=1)
        arranged[name] = array
    return arranged
