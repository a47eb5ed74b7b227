"""Find and open whatever `--model` names: a run, a checkpoint, a Hugging Face folder or name."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mlxgpt.arguments import checked
from mlxgpt.backend.edits import edited_parts
from mlxgpt.config import ModelConfig
from mlxgpt.convert.hf_config import read_config, read_details
from mlxgpt.convert.hf_folder import read_all_but_weights
from mlxgpt.convert.hf_tokenizer import read_tokenizer
from mlxgpt.convert.hf_weights import read_weights
from mlxgpt.convert.hub import model_folder
from mlxgpt.details import ModelDetails
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading.base import base_weights
from mlxgpt.messages import Caution, Notify, first_few
from mlxgpt.model.build import assemble
from mlxgpt.paths import path_of
from mlxgpt.store.checkpoint import OPTIMIZER, WEIGHTS, Checkpoint, CheckpointManifest
from mlxgpt.store.opening import first_whole, refuse_missing_step
from mlxgpt.store.run import Run
from mlxgpt.tokens.folder import Tokens
from tokenizer import Tokenizer

Name = str | Path | None


@checked
def load(
    model: Name = None, *, note: Notify = warnings.warn, bits: int | None = None
) -> LanguageModel:
    """Open a model: by default, the best checkpoint of the newest run under ./runs.

    `note` is told when a damaged checkpoint is passed over. `bits`, 8 or 4, quantises the weights.
    """

    def ours(checkpoint: Checkpoint) -> LanguageModel:
        found, folder = checkpoint.manifest, checkpoint.folder
        config, weights = with_bits(found.config, bits), checkpoint.arrays(WEIGHTS)
        if base := checkpoint.base:
            network = assemble(config, base_weights(base, config), weights)
        else:
            network = assemble(config, weights)
        tokenizer = checkpoint.tokenizer()
        note_lost_edits(Run(folder.resolve().parent.parent), note)
        return LanguageModel(network, tokenizer, folder, found.step, found.details, base)

    require_bits(bits)
    if folders := find_checkpoints(model):
        return first_whole(folders, ours, note)
    with model_folder(str(model)) as folder:
        config, tokenizer = read_all_but_weights(folder)
        details = read_details(folder, config, tokenizer)
        network = assemble(with_bits(config, bits), read_weights(folder, config))
    return LanguageModel(network, tokenizer, folder, details=details)


def note_lost_edits(run: Run, note: Notify) -> None:
    """A checkpoint holds weights, and not the edited code that they were trained with."""
    with suppress(MlxgptError):
        edited = run.record().settings.get("edited") if run.exists() else None
        if edited and (lost := sorted({*edited} - {*edited_parts()})):
            names = first_few([part.partition("@")[0] for part in lost])
            note(
                Caution(
                    f"This model was trained with edits to {names}, which your code does not have."
                )
            )


def require_bits(bits: int | None) -> None:
    if bits is not None and (type(bits) is not int or bits not in (8, 4)):
        raise MlxgptError(f"bits is {bits!r:.40}. Give 8 or 4.")


def with_bits(config: ModelConfig, bits: int | None) -> ModelConfig:
    if bits and config.bits not in (None, bits):
        raise MlxgptError(f"This model has {config.bits} bits already. Leave out --bits.")
    return replace(config, bits=bits or config.bits)


def loaded(
    model: LanguageModel | Name,
    note: Notify = warnings.warn,
    made_by: str = "train",
    bits: int | None = None,
) -> LanguageModel:
    """The public functions take a model, or a name for one. `made_by` is the command to advise."""
    if isinstance(model, LanguageModel):
        return model
    return load(Run.newest(True, made_by).folder if model is None else model, note=note, bits=bits)


def load_tokenizer(model: Name = None, *, note: Notify = warnings.warn) -> Tokenizer:
    if folders := find_checkpoints(model):
        return first_whole(folders, Checkpoint.tokenizer, note)
    with model_folder(str(model), weights=False) as folder:
        return read_tokenizer(folder)


def load_config(model: Name = None, *, note: Notify = warnings.warn) -> ModelConfig:
    if folders := find_checkpoints(model):
        return first_whole(folders, lambda checkpoint: checkpoint.manifest.config, note)
    with model_folder(str(model), weights=False) as folder:
        return read_config(folder)


def load_details(model: Name = None, *, note: Notify = warnings.warn) -> ModelDetails:
    if folders := find_checkpoints(model):
        return first_whole(folders, lambda checkpoint: checkpoint.manifest.details, note)
    with model_folder(str(model), weights=False) as folder:
        return read_details(folder, *read_all_but_weights(folder))


def find_checkpoints(model: Name) -> list[Path]:
    """The checkpoints that a name stands for, best first. None, if it is not one of ours."""
    run = Run.newest(trained=True) if model is None else Run(path_of(model))
    refuse_missing_step(run.folder)
    if any((run.folder / name).exists() for name in (CheckpointManifest.FILE, OPTIMIZER)):
        return [run.folder]
    if run.exists() and not run.checkpoints():
        raise MlxgptError(
            f"{run.folder} has no checkpoint yet. Wait for its first, or resume it if it stopped."
        )
    return run.best_first()


def run_of(model: LanguageModel) -> Run | None:
    """The run that holds this model's checkpoint, unless it has been moved out."""
    run = Run(model.source.resolve().parent.parent) if model.source else None
    return run if run and run.exists() else None


def short_name(model: LanguageModel) -> str:
    """A hub name, or the name of its run or folder without the path to it."""
    if model.source is None or model.name != str(model.source):
        return model.name if model.source else "model"
    return (run.folder if (run := run_of(model)) else model.source).resolve().name


def training_tokens(model: LanguageModel) -> Tokens:
    run = run_of(model)
    if run is None or not run.tokens.is_dir():
        raise MlxgptError(
            "The text that this model was trained on is not with it: only a run on plain text "
            "keeps one. Name that run with --model or, to score the model, name a text file."
        )
    tokens = Tokens.open(run.tokens)
    if tokens.tokenizer != model.tokenizer:
        raise MlxgptError(f"{run.tokens} belongs to another model. Restore the run from a copy.")
    return tokens
