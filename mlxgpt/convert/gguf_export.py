"""Write a model as one GGUF file, for llama.cpp and the programs built on it."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import mlx.core as mx
import numpy as np

from mlxgpt.config import ModelConfig
from mlxgpt.convert import hf_config
from mlxgpt.convert.calibration import Calibration, calibrated
from mlxgpt.convert.gguf_mixed import add_mixing, require_mixing_expressible, with_mixers_arranged
from mlxgpt.convert.gguf_tokenizer import REMEDY, add_tokenizer, require_few_ends, split_name
from mlxgpt.convert.gptq import Grid
from mlxgpt.convert.hf_architectures import ARCHITECTURES
from mlxgpt.convert.layouts import GGUF_LAYOUTS, stand_ins
from mlxgpt.convert.rounding import half_precision, require_adapter_kept, rounded_to
from mlxgpt.details import ModelDetails
from mlxgpt.errors import MlxgptError
from mlxgpt.extras import needing
from mlxgpt.families import ROTARY_BASE
from mlxgpt.model.base import Arrays, Model
from mlxgpt.model.build import float_weights
from mlxgpt.model.rotary import rope_frequencies
from tokenizer import Tokenizer

if TYPE_CHECKING:
    from gguf import GGUFWriter

TYPES = {32: "F32", 16: "F16", 8: "Q8_0", 5: "Q5_0", 4: "Q4_0"}
NAMES = {"gemma3": "gemma3", "qwen3_5": "qwen35"}  # where llama.cpp's are not transformers'
BLOCK = 32  # weights that share a scale
CONVOLUTIONS = (".conv.weight", ".ssm_conv1d.weight")


def file_writer(
    model: Model,
    tokenizer: Tokenizer,
    details: ModelDetails,
    name: str,
    bits: int,
    calibration: Calibration | None = None,
) -> Callable[[Path], None]:
    """A function that writes the file. What cannot be expressed is refused here and now."""
    config = model.config
    require_expressible(config, bits)
    split_name(tokenizer)
    require_few_ends(tokenizer, details)
    gguf = needing("gguf", "gguf", "Writing GGUF")
    half = mx.float16 if bits == 32 else half_precision(model, tokenizer)
    types = TYPES | {16: "BF16"} if half == mx.bfloat16 else TYPES
    if bits == 16:  # Q8_0 and Q4_0 have grids of their own, which no base lies on.
        require_adapter_kept(model, bits, partial(rounded_to, half))
    writer = gguf.GGUFWriter(
        None, NAMES.get(config.family, ARCHITECTURES[config.family].model_type)
    )
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType[("ALL_" if bits == 32 else "MOSTLY_") + types[bits]])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    add_sizes(writer, config)
    add_tokenizer(writer, tokenizer, details, config.vocab_size)
    weights, kinds = float_weights(model) | stand_ins(config), {}
    grid = Grid(BLOCK, (4, 5, 8), mx.float16, symmetric=True)
    rounded = calibrated(model, grid, calibration) if calibration else {}
    # Numbers and scales are moved about just as the weights that they stand for.
    numbers = {f"{n}.weight": mx.array(found.numbers) for n, found in rounded.items()}
    scales = {
        f"{n}.weight": mx.repeat(mx.array(r.scales), BLOCK, axis=1) for n, r in rounded.items()
    }
    tensors, numbers, scales = (tensors_of(each, config) for each in (weights, numbers, scales))
    layout = GGUF_LAYOUTS[config.family]
    chosen = {t: found.bits for n, found in rounded.items() for t in layout.names(f"{n}.weight")}
    if config.rope_scaling:
        unscaled = rope_frequencies(replace(config, rope_scaling=None))
        tensors["rope_freqs.weight"] = unscaled / rope_frequencies(config)
    del weights
    for tensor, array in tensors.items():
        width = chosen.get(tensor) or bits_for(tensor, array, bits)
        kinds[tensor] = kind = gguf.GGMLQuantizationType[types[width]]
        shape = gguf.quant_shape_to_byte_shape(array.shape, kind)
        writer.add_tensor_info(tensor, shape, np.dtype(np.uint8), int(np.prod(shape)), kind)

    def write(path: Path) -> None:
        with closing(writer):
            writer.write_header_to_file(path)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for tensor, kind in kinds.items():  # One at a time, so that no second model is held.
                array = tensors.pop(tensor).astype(mx.float32)
                if tensor in chosen:
                    data = blocks_of(numbers.pop(tensor), scales.pop(tensor), chosen[tensor])
                else:
                    data = gguf.quantize(np.asarray(array), kind)
                writer.write_tensor_data(data)

    return write


def blocks_of(numbers: mx.array, scales: mx.array, bits: int) -> np.ndarray:
    """Q4_0, Q5_0 or Q8_0 with these very scales. The `gguf` package would choose its own."""
    blocks = np.array(numbers).reshape(len(numbers), -1, BLOCK)
    first = np.ascontiguousarray(np.array(scales[:, ::BLOCK]), "<f2")[..., None].view(np.uint8)
    if bits == 8:
        parts = [blocks ^ 128]  # as signed bytes
    else:
        fifth_bits = [np.packbits(blocks >> 4, axis=-1, bitorder="little")] if bits == 5 else []
        parts = [*fifth_bits, blocks[..., :16] & 15 | blocks[..., 16:] << 4]
    return np.concatenate([first, *parts], axis=-1).reshape(len(numbers), -1)


def bits_for(tensor: str, array: mx.array, bits: int) -> int:
    if array.ndim == 1 or tensor == "position_embd.weight" or tensor.endswith(CONVOLUTIONS):
        return 32
    if array.shape[1] % BLOCK:
        return max(bits, 16)
    # The matrix that gives the logits suffers most, so llama.cpp's own quantiser spares it too.
    return max(bits, 8) if tensor in ("token_embd.weight", "output.weight") else bits


def tensors_of(weights: Arrays, config: ModelConfig) -> Arrays:
    tensors = GGUF_LAYOUTS[config.family].theirs(weights, config)
    if config.family in ("llama", "smollm3"):
        # Its Llama rotates neighbouring numbers together, where we pair a head's two halves.
        for name, array in tensors.items():
            if name.split(".")[-2] in ("attn_q", "attn_k"):
                halves = mx.unflatten(array, 0, (-1, 2, config.head_width // 2))
                tensors[name] = halves.swapaxes(1, 2).reshape(array.shape)
    return with_mixers_arranged(tensors, config.mixing) if config.mixing else tensors


def require_expressible(config: ModelConfig, bits: int) -> None:
    hf_config.require_expressible(config)
    if config.mixing:
        require_mixing_expressible(config)
    if config.classes:
        raise MlxgptError(
            "llama.cpp has no place for this classifier's label head. "
            "Use --format hf, which keeps it."
        )
    if config.parts.residual == "post":
        raise MlxgptError(
            f"llama.cpp has no GPT that normalises after each sum, as this one does. {REMEDY}"
        )
    if config.family != "llama" and (
        config.rope_scaling or config.attention_bias or (config.mixing and config.mlp_bias)
    ):
        raise MlxgptError(
            "llama.cpp has this model's rotary scaling or biases for Llama alone. Use --format hf."
        )
    if config.family in ("qwen2", "lfm2") and config.head_dim:
        raise MlxgptError(
            "llama.cpp takes this family's heads to be width / heads wide, and this model's are "
            "not. Use --format hf."
        )
    values = config.mixed.value_dim if config.family == "qwen3_5" else BLOCK
    if bits < 16 and (config.width % BLOCK or values % BLOCK):
        raise MlxgptError(
            f"GGUF quantises in blocks of {BLOCK}, and this model's width is not a multiple "
            "of that. Give --bits 16."
        )


def add_sizes(writer: "GGUFWriter", config: ModelConfig) -> None:
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.mlp_width)
    writer.add_block_count(config.layers)
    writer.add_head_count(config.heads)
    if config.parts.positions == "rotary":
        shared = config.kv_heads or config.heads
        by_layer = [0 if kind == "convolution" else shared for kind in config.mixers]
        writer.add_head_count_kv(by_layer if config.family == "lfm2" else shared)
        add_mixing(writer, config)
        writer.add_key_length(config.head_width)
        writer.add_value_length(config.head_width)
        writer.add_layer_norm_rms_eps(config.epsilon)
        writer.add_rope_freq_base(config.rope_base or ROTARY_BASE)
    else:
        writer.add_layer_norm_eps(config.epsilon)
