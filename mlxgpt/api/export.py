"""Write a model, with its tokenizer, for other tools to run."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

from mlxgpt.arguments import checked
from mlxgpt.backend.edits import edited_code
from mlxgpt.config import require_choice
from mlxgpt.convert.gguf_export import file_writer
from mlxgpt.convert.hf_folder import folder_writer
from mlxgpt.convert.peft import BASE, adapter_writer
from mlxgpt.convert.programs import split_obstacle
from mlxgpt.disk import new_directory, new_file
from mlxgpt.errors import MlxgptError
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded
from mlxgpt.messages import Notify, first_few
from mlxgpt.paths import path_of, writing

FORMATS, BITS = ("hf", "gguf", "peft"), (32, 16, 8, 4)
FORWARD_PASS = tuple(f"model/{name}.py" for name in ("attention", "layers", "gpt", "classifier"))
NOT_A_GPT = {
    "transformer": "is a translator, with an encoder and a decoder",
    "mlp": "has no attention, and transformers and llama.cpp have no network like it",
}


@checked
def export(
    model: LanguageModel | Name,
    out: str | Path,
    format: str | None = None,
    *,
    note: Notify = warnings.warn,
    bits: int | None = None,
) -> Path:
    """Write a model, or whatever `load` finds by that name, to a new folder or file.

    `format` is "hf", "gguf" or "peft": by default, "gguf" if `out` ends so. The first two merge an
    adapter in, and the last keeps it apart. `bits` is 32, 16, 8 or 4. `out` appears whole or not
    at all. `note` is told where an adapter's base is, if that had to be written too.
    """
    target, format = destination(out, format, bits)
    if edits := [part for part in edited_code() if part.startswith(FORWARD_PASS)]:
        raise MlxgptError(
            f"You have edited {first_few(edits)}, and other programs would run the model without "
            "that. To export its weights all the same, undo the edit first."
        )
    model = loaded(model, note)
    config = model.config
    if config.family not in GPT_FAMILIES:
        raise MlxgptError(
            f"Only GPTs can be exported, and this model {NOT_A_GPT[config.family]}. "
            "A model trained with --preset modern goes to every format."
        )
    details = replace(model.details, start=model.start)
    details = replace(details, stop=model.reply_ends) if details.chat_template else details
    details = replace(details, context=model.context) if config.classes else details
    if format == "peft" and (reason := split_obstacle(config, model.tokenizer)):
        raise MlxgptError(f"transformers would read other tokens: {reason}.")
    parts, bits = (model.network, model.tokenizer, details), bits or 32
    if format == "gguf":
        write, publish = file_writer(*parts, target.stem, bits), new_file
    elif format == "hf":
        write, publish = folder_writer(*parts, bits), new_directory
    elif model.base:
        write, publish = adapter_writer(*parts, model.base, target), new_directory
    else:
        raise MlxgptError(f"{model.name} has no adapter. `mlxgpt finetune --lora 8` trains one.")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with publish(target) as staging:
            write(staging)
            require_new(target)  # Writing takes a while, and a rename would replace a newcomer.
    if format == "peft" and (target / BASE).is_dir():
        note(f"Load the adapter onto {target / BASE}, a copy of the base that it trained on.")
    return target


def destination(out: str | Path, asked: str | None, bits: int | None) -> tuple[Path, str]:
    """The path and the format. They are checked before a load, which may be a long download."""
    target = path_of(out)
    implied = "gguf" if target.suffix.lower() == ".gguf" else "hf"
    format = (asked or implied).lower()
    require_choice("format", format, FORMATS)
    if format != "gguf" and implied == "gguf":
        raise MlxgptError(
            f"The {format} format is a folder, but {target} names a GGUF file. "
            "Give another name, or use --format gguf."
        )
    if bits is not None and (type(bits) is not int or bits not in BITS):
        raise MlxgptError(f"bits is {bits!r:.40}. Give 32, 16, 8 or 4.")
    if format == "peft" and bits not in (None, 32):
        raise MlxgptError("An adapter for PEFT is written in float32. Leave out --bits.")
    require_new(target)
    return target, format


def require_new(target: Path) -> None:
    if os.path.lexists(target):
        raise MlxgptError(f"{target} already exists, and is never overwritten. Give a new name.")
