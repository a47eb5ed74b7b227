"""Write an adapter as the PEFT library reads it, with its base where transformers lacks that."""

from collections.abc import Callable
from pathlib import Path

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.convert.hf_config import CONFIG, read_config
from mlxgpt.convert.hf_folder import folder_writer, generation_files
from mlxgpt.convert.hf_json import read_json, write_json
from mlxgpt.convert.hf_weights import (
    HEAD,
    SCORE,
    read_arrays,
    save_arrays,
    turned_back,
    weight_files,
)
from mlxgpt.convert.hub import model_folder
from mlxgpt.convert.layouts import HF_LAYOUTS
from mlxgpt.convert.tokenizer_export import tokenizer_files
from mlxgpt.details import BaseModel, ModelDetails
from mlxgpt.disk import new_directory
from mlxgpt.model.base import Arrays, Model
from mlxgpt.model.build import float_weights, model_from, weights_of
from mlxgpt.model.lora import factors, without_adapter
from mlxgpt.model.quantized import dequantize
from mlxgpt.records import Json
from tokenizer import Tokenizer

BASE = "base"  # the folder, within the export


def adapter_writer(
    model: Model, tokenizer: Tokenizer, details: ModelDetails, base: BaseModel, target: Path
) -> Callable[[Path], None]:
    """A function that fills an empty folder, which will become `target`."""
    config, (arrays, settings), write_base = model.config, adapter_of(model), None
    if opens_in_transformers(base, config):
        settings |= {"base_model_name_or_path": base.name, "revision": base.revision}
    else:
        frozen = dequantize(without_adapter(weights_of(model))[0], config)
        write_base = folder_writer(model_from(config.plain(), frozen), tokenizer, details, 32)
        settings["base_model_name_or_path"] = str(target.absolute() / BASE)
    files = {"adapter_config.json": settings, **tokenizer_files(tokenizer, config.context, details)}
    files |= generation_files(tokenizer, details)

    def write(folder: Path) -> None:
        for name, content in files.items():
            write_json(folder / name, content)
        save_arrays(folder / "adapter_model.safetensors", arrays)
        if write_base:
            with new_directory(folder / BASE) as staging:
                write_base(staging)

    return write


def opens_in_transformers(base: BaseModel, config: ModelConfig) -> bool:
    """Whether transformers, given the base's name, gets the very weights under the adapter."""
    if config.bits or config.classes:
        return False
    if base.revision is None and not (Path(base.name) / CONFIG).is_file():
        return False  # It is a checkpoint of ours.
    with model_folder(base.name, revision=base.revision) as folder:
        names = read_arrays(weight_files(folder)[0])
        mlx_gpt2 = any(name.startswith(("model.h.", "model.wte.")) for name in names)
        # mlx-lm turns convolutions, and a model with a vision tower has other names for its layers.
        turned = turned_back(names)
        wrapped = "vision_config" in read_json(folder / CONFIG) and config.family != "qwen3_5"
        return read_config(folder) == config.plain() and not (mlx_gpt2 or turned or wrapped)


def adapter_of(model: Model) -> tuple[Arrays, Json]:
    """The contents of adapter_model.safetensors, and of adapter_config.json but for the base."""
    config, layout = model.config, HF_LAYOUTS[model.config.family]
    frozen, adapter = without_adapter(weights_of(model))
    arrays: Arrays = {}
    modules, tables = set(), {}

    def theirs(name: str) -> str:
        if layout.transposed and name not in (HEAD, SCORE):
            name = f"transformer.{name}"
        return "base_model.model." + name.removesuffix(".weight")

    for name in adapter:
        layer, _, kind = name.rpartition(".")
        names = list(map(theirs, layout.names(f"{layer}.weight")))
        if kind == "lora_a":
            for module, (a, b) in zip(names, factors(config, adapter, layer), strict=True):
                arrays |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
                modules.add(".".join(module.split(".")[-2:]))
        elif kind == "rows" and not (config.classes and layer == "head"):
            # PEFT stores the new rows, and not their change.
            tables[names[0].rpartition(".")[2]] = ids = list(config.lora_tokens or ())
            rows = float_weights(model)[f"{layer}.weight"][mx.array(ids)]
            arrays[f"{names[0]}.token_adapter.trainable_tokens_delta"] = rows
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": config.lora,
        "lora_alpha": config.lora_scale * (config.lora or 1),
        "lora_dropout": 0.0,
        "target_modules": sorted(modules),
        "fan_in_fan_out": layout.transposed,
        "trainable_token_indices": tables or None,
        "inference_mode": True,
    }
    if config.classes:
        arrays[theirs(SCORE) + ".weight"] = frozen["label_head.weight"]
        settings |= {"task_type": "SEQ_CLS", "modules_to_save": ["score"]}
    return arrays, settings
