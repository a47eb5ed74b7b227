"""Give a trained model the parts that its new job needs, and leave the original as it is."""

from collections.abc import Sequence
from dataclasses import replace

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.details import ModelDetails
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading.base import base_of
from mlxgpt.model.base import Arrays
from mlxgpt.model.build import (
    TOKEN_TABLES,
    assemble,
    float_weights,
    new_model,
    trainable_weights,
    weights_of,
    with_rows,
)
from mlxgpt.model.lora import ALPHA, without_adapter
from mlxgpt.model.quantized import dequantize
from mlxgpt.tokens.foreign import continuing, with_specials

LABEL_HEAD = "label_head."


def adapted(
    base: LanguageModel,
    labels: Sequence[str] = (),
    specials: Sequence[str] = (),
    lora: int | None = None,
    bits: int | None = None,
    dtype: mx.Dtype = mx.float32,
    seed: int = 0,
) -> LanguageModel:
    """A copy to train: whole and in float32, or frozen in `dtype` under adapters of rank `lora`.

    It has a head for just these labels, and these special tokens. What it knows already is kept.
    """
    tokenizer = with_specials(base.tokenizer, specials)
    size = max(base.config.vocab_size, tokenizer.vocab_size)
    config = replace(base.config.plain(), vocab_size=size, classes=len(labels))
    if lora:
        weights, adapter = without_adapter(weights_of(base.gpt))
        ids = [*(base.config.lora_tokens or ()), *(tokenizer.special_tokens[n] for n in specials)]
        config = replace(config, lora=lora, bits=bits, lora_tokens=(*dict.fromkeys(ids),) or None)
        config = replace(config, layer_bits=base.config.layer_bits)
        config = replace(config, lora_alpha=base.config.lora_alpha if base.config.lora else ALPHA)
    else:
        weights, adapter = float_weights(base.gpt), {}
    weights, fresh = with_rows(weights, size), trainable_weights(new_model(config, seed))
    if tuple(labels) != base.details.labels:
        weights = {name: array for name, array in weights.items() if LABEL_HEAD not in name}
        weights |= {name: array for name, array in fresh.items() if LABEL_HEAD in name}
    if labels:  # An older head's bias would keep the classifier from being exported.
        weights[LABEL_HEAD + "bias"] = fresh[LABEL_HEAD + "bias"]
    if lora:
        adapter = extended(adapter, without_adapter(fresh)[1])
    if new := list(range(base.tokenizer.vocab_size, tokenizer.vocab_size)):
        start_as(continuing(tokenizer).encode("\n")[0], new, config, weights, adapter)
    network = assemble(config, weights, adapter, dtype if lora else mx.float32)
    template, stop = base.details.chat_template, base.details.stop
    details = ModelDetails(
        base.start,
        labels=tuple(labels) or None,
        stop=stop,
        chat_template=template,
        sampling=base.details.sampling,
    )
    details = replace(details, notes_prompt=base.details.notes_prompt)
    return LanguageModel(network, tokenizer, details=details, base=base_of(base) if lora else None)


def extended(adapter: Arrays, fresh: Arrays) -> Arrays:
    """An adapter that was trained before, with the rows that a fresh one has more."""
    return fresh | {
        name: mx.concatenate([old, fresh[name][len(old) :]]) for name, old in adapter.items()
    }


def start_as(
    token: int, new: list[int], config: ModelConfig, weights: Arrays, adapter: Arrays
) -> None:
    """Have new tokens start out as a known one, in the tables or in an adapter's rows."""
    floats = dequantize(weights, config)
    for table in (name for name in TOKEN_TABLES if name in floats):
        change = (floats[table][token] - floats[table][mx.array(new)]).astype(mx.float32)
        if config.lora_tokens:
            rows, places = table.replace("weight", "rows"), map(config.lora_tokens.index, new)
            adapter[rows] = adapter[rows].at[mx.array([*places])].add(change)
        else:
            weights[table] = floats[table].at[mx.array(new)].add(change)
