"""Write a model, with its tokenizer, for other tools to run."""

import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mlxgpt.arguments import also_warning, checked
from mlxgpt.backend.edits import edited_code
from mlxgpt.bounds import require_choice
from mlxgpt.convert.calibration import FEWEST_WINDOWS, WINDOW, WINDOWS, Calibration
from mlxgpt.convert.gguf_export import file_writer
from mlxgpt.convert.hf_folder import folder_writer
from mlxgpt.convert.peft import BASE, adapter_writer
from mlxgpt.convert.programs import split_obstacle
from mlxgpt.data.dataset import read_corpus
from mlxgpt.data.split import Split
from mlxgpt.disk import new_directory, new_file
from mlxgpt.errors import MlxgptError
from mlxgpt.families import DECODERS
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded
from mlxgpt.messages import Notify, first_few, ignore
from mlxgpt.paths import path_of, writing
from mlxgpt.tokens.foreign import prefix_of
from mlxgpt.tokens.prepare import prepare_tokens

FORMATS, BITS = ("hf", "gguf", "peft"), (32, 16, 8, 4)
LAYERS = "attention layers gpt classifier mixed windowed gated_attention convolution delta_net"
FORWARD_PASS = tuple(f"model/{name}.py" for name in LAYERS.split())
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
    calibrate: str | Path | Sequence[str | Path] | None = None,
) -> Path:
    """Write a model, or whatever `load` finds by that name, to a new folder or file.

    `format` is "hf", "gguf" or "peft": by default, "gguf" if `out` ends so. The first two merge an
    adapter in, and the last keeps it apart. `bits` is 32, 16, 8 or 4. `out` appears whole or not
    at all. `note` is told where an adapter's base is, if that had to be written too.
    `calibrate` names text, on which the model is then rounded to 4 bits with the least harm.
    """
    target, format = destination(out, format, bits, bool(calibrate))
    if edits := [part for part in edited_code() if part.startswith(FORWARD_PASS)]:
        raise MlxgptError(
            f"You have edited {first_few(edits)}, and other programs would run the model without "
            "that. To export its weights anyway, undo the edit first."
        )
    model = loaded(model, note)
    config = model.config
    if config.family not in DECODERS:
        raise MlxgptError(
            f"Only GPTs can be exported, and this model {NOT_A_GPT[config.family]}. "
            "A model trained with --preset modern goes to every format."
        )
    details = replace(model.details, start=model.start)
    details = replace(details, stop=model.reply_ends) if details.chat_template else details
    details = replace(details, context=model.context) if config.classes else details
    if format == "peft" and (reason := split_obstacle(config, model.tokenizer)):
        raise MlxgptError(f"transformers would read other tokens: {reason}.")
    parts, bits = (model.network, model.tokenizer, details), bits or (4 if calibrate else 32)
    calibration = calibration_on(calibrate, model, note) if calibrate else None
    if format == "gguf":
        write, publish = file_writer(*parts, target.stem, bits, calibration), new_file
    elif format == "hf":
        write, publish = folder_writer(*parts, bits, calibration), new_directory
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


def calibration_on(
    files: str | Path | Sequence[str | Path], model: LanguageModel, note: Notify
) -> Calibration:
    """Windows from all over the text."""
    if model.config.bits:
        raise MlxgptError(
            f"{model.name} has been rounded to {model.config.bits} bits already. Calibrate the "
            "model that it was made from, or leave out --calibrate."
        )
    note = also_warning(ignore) if note is warnings.warn else note  # Progress is not a warning.
    corpus = read_corpus([files] if isinstance(files, str | Path) else files, note=note)
    opening, length = prefix_of(model.tokenizer), min(WINDOW, model.config.context)
    with tempfile.TemporaryDirectory() as scratch:
        whole = [Split([(0, corpus.byte_count)], [])]
        ids = prepare_tokens(corpus, Path(scratch), model.tokenizer, split=whole).train
        size = length - len(opening)
        if (count := min(len(ids) // size, WINDOWS)) < FEWEST_WINDOWS:
            raise MlxgptError(
                f"That text has {len(ids):,} tokens. To calibrate, give at least "
                f"{FEWEST_WINDOWS * size:,}, and ideally {WINDOWS * size:,}."
            )
        starts = np.linspace(0, len(ids) - size, count).astype(int)
        windows = np.array([[*opening, *ids[at : at + size]] for at in starts], np.int32)
    note(f"Calibrating on {windows.size:,} tokens. For a large model this takes many minutes.")
    return Calibration(windows, reporting_tenths(note))


def reporting_tenths(note: Notify) -> Callable[[float], None]:
    tenths = {0}

    def report(done: float) -> None:
        if int(10 * done) not in tenths:
            tenths.add(int(10 * done))
            note(f"{done:.0%} of the layers are rounded.")

    return report


def destination(
    out: str | Path, asked: str | None, bits: int | None, calibrates: bool = False
) -> tuple[Path, str]:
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
    if calibrates and (format == "peft" or bits not in (None, 4)):
        raise MlxgptError(
            "--calibrate is for a folder or GGUF in 4 bits. Leave it out, or give those."
        )
    require_new(target)
    return target, format


def require_new(target: Path) -> None:
    if os.path.lexists(target):
        raise MlxgptError(f"{target} already exists, and is never overwritten. Give a new name.")
