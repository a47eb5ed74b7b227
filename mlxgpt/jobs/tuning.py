"""What the commands that start from a trained model share: finding it, now and on resuming."""

from dataclasses import KW_ONLY, dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, TypeVar

from mlxgpt.bounds import require
from mlxgpt.config import ModelConfig
from mlxgpt.data.dataset import Dataset
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, load, load_config, load_tokenizer, loaded, require_bits
from mlxgpt.messages import Notify, ignore
from mlxgpt.paths import model_name, path_of
from mlxgpt.records import Json
from mlxgpt.store.checkpoint import CheckpointManifest
from mlxgpt.store.run import Run
from mlxgpt.trainer.job import Recipe, Setup
from mlxgpt.trainer.settings import Settings
from mlxgpt.traits import Trait
from tokenizer import Tokenizer


@dataclass(frozen=True)
class TuningSettings(Settings):
    # Where it began: a checkpoint, a folder or a hub name.
    model: Annotated[str, Trait.DERIVED, Trait.MODEL, Trait.TOKENIZER]
    _: KW_ONLY
    context: Annotated[int, Trait.MODEL]
    lora: Annotated[int | None, Trait.MODEL] = None
    bits: Annotated[int | None, Trait.MODEL] = None
    # What the chat template takes for today, so that every session has the same ids.
    date: Annotated[str, Trait.DERIVED, Trait.INCIDENTAL] = ""

    def __post_init__(self) -> None:
        require("context", self.context, 2)
        require("lora", 1 if self.lora is None else self.lora, 1)
        require_bits(self.bits)
        if self.bits and not self.lora:
            raise MlxgptError(
                "Quantised weights cannot be trained. Add --lora 8 to train beside them."
            )


Tuned = TypeVar("Tuned", bound=TuningSettings)


class TuningRecipe(Recipe[Tuned]):
    def __init__(self, model: LanguageModel | Name = None) -> None:
        self.model = model
        self.base: LanguageModel | None = None  # from `begin` until `job` takes it
        self.repeated: Json = {}  # settings of the run being repeated that are not options

    def outline(self) -> tuple[ModelConfig, Tokenizer]:
        """What can be known of the model without its weights."""
        if isinstance(self.model, LanguageModel):
            return self.model.config, self.model.tokenizer
        return load_config(self.model, note=ignore), load_tokenizer(self.model, note=ignore)

    def repeating(self, run: Run, settings: Tuned, note: Notify) -> None:
        self.repeated = {"date": settings.date or None}
        if self.model is not None or settings.branch_from:
            return
        if Run(Path(settings.model)).exists():  # Format 1 stored the run that was named.
            raise MlxgptError(
                f"{run.folder} does not record which checkpoint of {settings.model} it began with. "
                "Name that checkpoint with --model."
            )
        self.model = run.start if run.start.is_dir() else settings.model
        self.repeated["model"] = settings.model

    def fitting(self, settings: Tuned, data: Dataset) -> None:
        if self.model is not None:
            raise MlxgptError("--from names the checkpoint to continue from. Leave out --model.")

    def base_to_resume(self, setup: Setup[Tuned]) -> LanguageModel:
        """A checkpoint has all that is needed, so the model that the run began with may be gone."""
        model, run, began_with = self.model, setup.run, setup.settings.model
        name = began_with if model is None else lasting_name(model)
        is_within = Path(began_with).is_relative_to(path_of(name).absolute())  # a run's checkpoint
        is_around = Path(name).is_relative_to(began_with)  # Format 1 stored the run.
        if not (is_within or is_around or setup.world.rank):
            raise MlxgptError(
                f"{run.folder} was started from {model_name(Path(began_with))}, and cannot "
                f"continue from {model_name(Path(name))}. Leave out --model, or start a new run."
            )
        if run.checkpoints():
            return load(run.folder, note=ignore)  # Restoring will report any damage.
        return loaded(
            model if isinstance(model, LanguageModel) else began_with,
            setup.note,
            bits=setup.settings.bits,
        )


def dated(model: LanguageModel, settings: TuningSettings) -> LanguageModel:
    if settings.date and model.details.chat_template:
        model.template.today = date.fromisoformat(settings.date)
    return model


def lasting_name(model: LanguageModel | Name) -> str:
    """A hub name, or a path that still holds when the run is resumed from another folder."""
    name = str(model.source if isinstance(model, LanguageModel) else model)
    return str(path_of(name).absolute()) if path_of(name).exists() else name


def is_checkpoint(model: LanguageModel) -> bool:
    return model.source is not None and (model.source / CheckpointManifest.FILE).is_file()
