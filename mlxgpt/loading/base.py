"""An adapter's base: what a checkpoint records of it, and finding it again."""

from dataclasses import replace
from pathlib import Path

from mlxgpt.config import ModelConfig
from mlxgpt.convert.hf_config import read_config
from mlxgpt.convert.hf_weights import read_weights, weight_files, without_label_head
from mlxgpt.convert.hub import model_folder
from mlxgpt.details import BaseModel
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.model.base import Arrays
from mlxgpt.model.build import with_rows
from mlxgpt.paths import model_name
from mlxgpt.records import describe_file, digest_of
from mlxgpt.store.checkpoint import WEIGHTS, Checkpoint, CheckpointManifest

REMEDY = "Put it back as it was, or fine-tune again."


def base_of(model: LanguageModel) -> BaseModel:
    """What an adapter for this model has to remember. One that has an adapter keeps its base."""
    if model.base:
        return model.base
    if model.source is None:
        raise MlxgptError("An adapter needs a base that is on disk. Export this model first.")
    name, digest = model_name(model.source), digest_of_weights(model.source)
    if name == str(model.source):
        return BaseModel(str(model.source.resolve()), digest)
    return BaseModel(name, digest, revision=model.source.name)


def digest_of_weights(folder: Path) -> str:
    return digest_of([describe_file(path)["sha256"] for path in weight_files(folder)])


def base_weights(base: BaseModel, config: ModelConfig) -> Arrays:
    """The frozen weights under an adapter, which must be those that it was trained on."""
    try:
        found, weights = read_base(base)
        if (
            replace(found.plain(), vocab_size=config.vocab_size, classes=config.classes)
            != (config.plain())
            or found.vocab_size > config.vocab_size
        ):
            raise MlxgptError(f"Its settings have changed since. {REMEDY}")
    except MlxgptError as error:
        raise MlxgptError(f"This adapter was trained on the model {base.name}. {error}") from error
    return with_rows(without_label_head(weights)[0], config.vocab_size)


def read_base(base: BaseModel) -> tuple[ModelConfig, Arrays]:
    def require_unchanged(folder: Path) -> None:
        if digest_of_weights(folder) != base.digest:
            raise MlxgptError(f"Its weights have changed since. {REMEDY}")

    if base.revision is None and not Path(base.name).is_dir():
        raise MlxgptError(f"It is missing. {REMEDY}")
    if (Path(base.name) / CheckpointManifest.FILE).is_file():
        require_unchanged((checkpoint := Checkpoint(Path(base.name))).folder)
        return checkpoint.manifest.config, checkpoint.arrays(WEIGHTS)
    with model_folder(base.name, revision=base.revision) as folder:
        require_unchanged(folder)
        return (config := read_config(folder)), read_weights(folder, config)
