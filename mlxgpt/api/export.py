"""Write a model, with its tokenizer, for other tools to run."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

from mlxgpt.config import GPT_FAMILIES, ModelConfig, require_choice
from mlxgpt.convert.gguf_export import file_writer
from mlxgpt.convert.hf_folder import folder_writer
from mlxgpt.convert.hf_weights import LABEL_HEAD
from mlxgpt.disk import new_directory, new_file
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded
from mlxgpt.messages import Notify
from mlxgpt.paths import path_of, writing

FORMATS = ("hf", "gguf")
NOT_A_GPT = {
    "transformer": "is a translator, with an encoder and a decoder",
    "mlp": "has no attention, and transformers and llama.cpp have no network like it",
}


def export(
    model: LanguageModel | Name,
    out: str | Path,
    format: str | None = None,
    *,
    note: Notify = warnings.warn,
) -> Path:
    """Write a model, or whatever `load` finds by that name, to a new folder or file.

    `format` is "hf" or "gguf": by default, "gguf" if `out` ends so. `out` appears whole or not at
    all. `note` is told of anything that other tools will not pick up by themselves.
    """
    target, format = destination(out, format)
    model = loaded(model, note)
    config = model.config
    if config.family not in GPT_FAMILIES:
        raise MlxgptError(
            f"Only GPTs can be exported, and this model {NOT_A_GPT[config.family]}. "
            "A model trained with --preset modern goes to every format."
        )
    details = replace(model.details, start=model.start)
    if format == "gguf":
        write, publish = file_writer(model.network, model.tokenizer, details, target.stem), new_file
    else:
        write, publish = folder_writer(model.network, model.tokenizer, details), new_directory
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with publish(target) as staging:
            write(staging)
            require_new(target)  # Writing takes a while, and a rename would replace a newcomer.
    if config.classes:
        note(
            f"The label head is in {LABEL_HEAD}. mlxgpt reads it back, "
            "but transformers and mlx-lm load only the language model under it."
        )
    return target


def destination(out: str | Path, asked: str | None) -> tuple[Path, str]:
    """The path and the format. They are checked before a load, which may be a long download."""
    target = path_of(out)
    implied = "gguf" if target.suffix.lower() == ".gguf" else "hf"
    format = (asked or implied).lower()
    require_choice("format", format, FORMATS)
    if (format, implied) == ("hf", "gguf"):
        raise MlxgptError(
            f"The hf format is a folder, but {target} names a GGUF file. "
            "Give another name, or use --format gguf."
        )
    require_new(target)
    return target, format


def programs_for(config: ModelConfig, format: str) -> list[str]:
    """What can run such an export. mlx-lm's GPT-2 has a tied head and an MLP of 4 widths."""
    if format == "gguf":
        return ["llama.cpp"]
    plain_gpt2 = config.family == "gpt2" and config.mlp_width == 4 * config.width
    return ["transformers", *["mlx-lm"] * (plain_gpt2 or config.family == "modern"), "mlxgpt"]


def require_new(target: Path) -> None:
    if os.path.lexists(target):
        raise MlxgptError(f"{target} already exists, and is never overwritten. Give a new name.")
