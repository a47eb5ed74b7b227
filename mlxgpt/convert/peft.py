"""Write an adapter alone, as the PEFT library reads it."""

from collections.abc import Callable
from pathlib import Path

import mlx.core as mx

from mlxgpt.config import BaseModel, ModelConfig, ModelDetails
from mlxgpt.convert.hf_json import write_json
from mlxgpt.convert.hf_tokenizer import tokenizer_files
from mlxgpt.convert.hf_weights import LABEL_HEAD, save_arrays, without_label_head
from mlxgpt.convert.layouts import HF_LAYOUTS
from mlxgpt.errors import MlxgptError
from mlxgpt.model.build import float_weights, weights_of
from mlxgpt.model.gpt import Model
from mlxgpt.model.lora import factors, without_adapter
from mlxgpt.model.loss import Arrays
from tokenizer import Tokenizer


def adapter_writer(
    model: Model, tokenizer: Tokenizer, details: ModelDetails, base: BaseModel, plain: ModelConfig
) -> Callable[[Path], None]:
    """A function that fills an empty folder. `plain` describes the base."""
    config, layout = model.config, HF_LAYOUTS[model.config.family]
    if config.vocab_size != plain.vocab_size:
        raise MlxgptError(
            "Fine-tuning added tokens that the base has no rows for, so PEFT could not load this "
            "adapter onto it. Leave out --format peft, to write the two merged."
        )
    frozen, adapter = without_adapter(weights_of(model))
    arrays: Arrays = {}
    modules, tables = set(), {}

    def theirs(name: str) -> str:
        inside = layout.transposed and not name.startswith("lm_head")
        return "base_model.model." + "transformer." * inside + name.removesuffix(".weight")

    for name in adapter:
        layer, _, kind = name.rpartition(".")
        names = list(map(theirs, layout.names(f"{layer}.weight")))
        if kind == "lora_a":
            for module, (a, b) in zip(names, factors(config, adapter, layer), strict=True):
                arrays |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
                modules.add(".".join(module.split(".")[-2:]))
        elif kind == "rows":  # PEFT stores the new rows, and not their change.
            tables[names[0].rpartition(".")[2]] = ids = list(config.lora_tokens or ())
            rows = float_weights(model)[f"{layer}.weight"][mx.array(ids)]
            arrays[f"{names[0]}.token_adapter.trainable_tokens_delta"] = rows
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base.name,
        "revision": base.revision,
        "r": config.lora,
        "lora_alpha": config.lora_scale * (config.lora or 1),
        "lora_dropout": 0.0,
        "target_modules": sorted(modules),
        "fan_in_fan_out": layout.transposed,
        "trainable_token_indices": tables or None,
        "inference_mode": True,
    }
    files = {"adapter_config.json": settings, **tokenizer_files(tokenizer, config.context, details)}

    def write(folder: Path) -> None:
        for name, content in files.items():
            write_json(folder / name, content)
        save_arrays(folder / "adapter_model.safetensors", arrays)
        if label_head := without_label_head(frozen)[1]:
            save_arrays(folder / LABEL_HEAD, label_head)

    return write
