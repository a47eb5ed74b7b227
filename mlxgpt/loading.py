"""Find and open whatever `--model` names: a run, a checkpoint, a Hugging Face folder or name."""

import warnings
from pathlib import Path

from mlxgpt.config import ModelConfig
from mlxgpt.convert.hf_config import read_config
from mlxgpt.convert.hf_folder import read_model
from mlxgpt.convert.hf_tokenizer import read_tokenizer
from mlxgpt.convert.hub import model_folder
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.messages import Notify
from mlxgpt.model.build import model_from
from mlxgpt.paths import path_of
from mlxgpt.store.checkpoint import OPTIMIZER, WEIGHTS, Checkpoint, CheckpointManifest
from mlxgpt.store.run import Run, first_whole
from mlxgpt.tokens.folder import Tokens
from tokenizer import Tokenizer

Name = str | Path | None


def load(model: Name = None, *, note: Notify = warnings.warn) -> LanguageModel:
    """Open a model: by default, the best checkpoint of the newest run under ./runs.

    `note` is told when a damaged checkpoint is passed over.
    """

    def ours(checkpoint: Checkpoint) -> LanguageModel:
        manifest = checkpoint.manifest
        network = model_from(manifest.config, checkpoint.arrays(WEIGHTS))
        tokenizer = checkpoint.tokenizer()
        return LanguageModel(network, tokenizer, checkpoint.folder, manifest.step, manifest.details)

    if folders := find_checkpoints(model):
        return first_whole(folders, ours, note)
    with model_folder(str(model)) as folder:
        network, tokenizer, details = read_model(folder)
    return LanguageModel(network, tokenizer, folder, details=details)


def loaded(
    model: LanguageModel | Name, note: Notify = warnings.warn, made_by: str = "train"
) -> LanguageModel:
    """The public functions take a model, or a name for one. `made_by` is the command to advise."""
    if isinstance(model, LanguageModel):
        return model
    return load(Run.newest(True, made_by).folder if model is None else model, note=note)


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


def find_checkpoints(model: Name) -> list[Path]:
    """The checkpoints that a name stands for, best first. None, if it is not one of ours."""
    run = Run.newest(trained=True) if model is None else Run(path_of(model))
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
