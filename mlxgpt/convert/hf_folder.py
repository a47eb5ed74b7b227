"""Open a Hugging Face folder as a model of ours, or write one that needs no code of ours."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.convert.calibration import Calibration, calibrated
from mlxgpt.convert.gptq import Grid
from mlxgpt.convert.hf_config import (
    CONFIG,
    GENERATION_CONFIG,
    read_config,
    sampling_settings,
    settings_for,
    token_settings,
)
from mlxgpt.convert.hf_json import write_json
from mlxgpt.convert.hf_quantization import pack, quantization_settings
from mlxgpt.convert.hf_tokenizer import read_tokenizer
from mlxgpt.convert.hf_weights import write_weights
from mlxgpt.convert.rounding import half_precision, require_adapter_kept, rounded_to
from mlxgpt.convert.tokenizer_export import tokenizer_files
from mlxgpt.details import ModelDetails
from mlxgpt.errors import MlxgptError
from mlxgpt.model.base import Arrays, Model
from mlxgpt.model.build import float_weights, weights_of
from mlxgpt.model.quantized import PACKED, dequantize, group_size_of, quantize
from mlxgpt.records import Json
from tokenizer import Tokenizer


def read_all_but_weights(folder: Path) -> tuple[ModelConfig, Tokenizer]:
    """The model must score all the tokenizer's ids. It may have spare rows after them."""
    config, tokenizer = read_config(folder), read_tokenizer(folder)
    if config.vocab_size < tokenizer.vocab_size:
        raise MlxgptError(
            f"{folder / CONFIG} has vocab_size {config.vocab_size:,}, but its tokenizer has "
            f"{tokenizer.vocab_size:,} tokens. In transformers, call "
            "resize_token_embeddings(len(tokenizer)) and save the model again."
        )
    return config, tokenizer


def folder_writer(
    model: Model,
    tokenizer: Tokenizer,
    details: ModelDetails,
    bits: int,
    calibration: Calibration | None = None,
) -> Callable[[Path], None]:
    """A function that fills an empty folder. What cannot be expressed is refused here and now."""
    config = model.config
    settings = settings_for(config, details, tokenizer.end_of_text)
    if config.classes and model["label_head"]["bias"].any():
        raise MlxgptError(
            "This classifier's head has a bias, and transformers has no place for one, so it "
            "would give other scores. Fine-tune the classifier on its labels again, which "
            "leaves the bias out."
        )
    dtype = mx.float32 if bits == 32 else half_precision(model, tokenizer)
    packed = replace(config.plain(), bits=bits if bits < 16 else None)
    if calibration:
        packed, weights = calibrated_weights(model, dtype, calibration)
    elif config.bits == bits and not config.lora:
        packed, weights = config, weights_of(model)  # To quantise again would round twice.
    elif bits < 16:
        weights = quantize(float_weights(model), bits)
        require_adapter_kept(model, bits, lambda floats: dequantize(quantize(floats, bits), packed))
    else:
        weights = float_weights(model)
        require_adapter_kept(model, bits, partial(rounded_to, dtype))
    settings["dtype"] = str(dtype).removeprefix("mlx.core.")
    if bits < 16:
        settings["quantization"] = quantization_settings(packed, weights)
        settings["quantization_config"] = settings["quantization"]
    files = {CONFIG: settings, **tokenizer_files(tokenizer, config.context, details)}
    files |= generation_files(tokenizer, details)

    def write(folder: Path) -> None:
        for name, content in files.items():
            write_json(folder / name, content)
        write_weights(folder, config, weights, dtype)

    return write


def calibrated_weights(
    model: Model, dtype: mx.Dtype, calibration: Calibration
) -> tuple[ModelConfig, Arrays]:
    plainly = quantize(weights := float_weights(model), 4)  # which is never computed
    group = group_size_of(plainly["tokens.weight"], plainly["tokens.scales"], 4)
    rounded = calibrated(model, Grid(group, (4, 5, 6, 8), dtype, symmetric=False), calibration)
    for layer, found in rounded.items():
        arrays = pack(found.numbers, found.bits), mx.array(found.scales), mx.array(found.biases)
        weights |= zip((f"{layer}.{kind}" for kind in PACKED), arrays, strict=True)
    others = tuple((layer, found.bits) for layer, found in rounded.items() if found.bits != 4)
    return replace(model.config.plain(), bits=4, layer_bits=others or None), weights


def generation_files(tokenizer: Tokenizer, details: ModelDetails) -> dict[str, Json]:
    """The file that tells other programs where a reply ends, and how to sample."""
    if not (details.chat_template or details.stop or details.sampling):
        return {}
    settings = token_settings(details, tokenizer.end_of_text) | sampling_settings(details)
    return {GENERATION_CONFIG: settings}
