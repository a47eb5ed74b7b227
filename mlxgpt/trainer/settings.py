"""A run's settings: frozen dataclasses here, and one flat table in options and in run.json."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, is_dataclass
from typing import Annotated, Any, TypeVar

from mlxgpt.bounds import require, require_choice
from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.data.globs import StoredGlob
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import counted
from mlxgpt.records import Damaged, Json, field_types, from_json
from mlxgpt.store.run import RECORD, Run, RunRecord
from mlxgpt.traits import Trait, names_with

Options = Mapping[str, Any]  # keyword arguments as the caller gave them; None means not given
S = TypeVar("S", bound="Settings")

READER = 3  # Raise it whenever the same files and options may give other data.
LIMITS = names_with(Trait.LENGTH, TrainConfig)


@dataclass(frozen=True)
class DataConfig(Reading):
    files: Annotated[tuple[str, ...], Trait.DERIVED, Trait.RESUMABLE, Trait.INCIDENTAL] = ()
    # A digest of their contents.
    data: Annotated[str, Trait.DERIVED, Trait.INCIDENTAL, Trait.SPLIT] = ""
    # The version of the rules by which they were read.
    reader: Annotated[int, Trait.DERIVED, Trait.INCIDENTAL] = 1
    held_out: Annotated[float, Trait.SPLIT] = 0.1
    held_out_from: Annotated[
        str, Trait.SPLIT, Trait.WORD, Trait.NOT_FOR_REINFORCE, Trait.NOT_FOR_TRANSLATE
    ] = "end"
    # In format 1: so many last examples, and not a choice by their hashes.
    held_out_rows: Annotated[int, Trait.DERIVED, Trait.INCIDENTAL, Trait.SPLIT] = 0
    # A weight for each of the files.
    mix: Annotated[tuple[float, ...], Trait.NOT_FOR_REINFORCE, Trait.NOT_FOR_TRANSLATE] = ()
    # The files and folders that the examples ask about.
    notes: Annotated[
        tuple[str, ...], Trait.NOT_FOR_TRAIN, Trait.NOT_FOR_REINFORCE, Trait.NOT_FOR_TRANSLATE
    ] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        require("held_out", self.held_out, 0, 0.9, kind=float)
        require_choice("held-out-from", self.held_out_from, ("end", "spread"))
        require("held_out_rows", self.held_out_rows, 0)
        for weight in self.mix:
            require("a weight in mix", weight, 1e-6, 1e12, kind=float)
        if self.mix and (len(self.mix) < 2 or len(self.files) not in (0, len(self.mix))):
            raise MlxgptError(
                f"--mix has {counted(len(self.mix), 'weight')}. Name two or more files or folders, "
                "and give one weight for each: train books/ web/ --mix 3,1"
            )
        if any("\0" in name for name in self.files + self.notes):
            raise MlxgptError("A file's name has a NUL character. Check the name.")

    @property
    def is_format_1(self) -> bool:
        return self.reader < 3


@dataclass(frozen=True)
class Settings:
    """What every run has. Each command's recipe adds its own fields."""

    training: TrainConfig
    source: DataConfig
    _: KW_ONLY
    # The checkpoint of another run that it began with.
    branch_from: Annotated[str | None, Trait.PATH] = None
    # So many steps take the rates of the run that it repeats.
    replayed_steps: Annotated[int | None, Trait.DERIVED] = None
    # The parts of the code that differed from the release, each with its digest.
    edited: Annotated[tuple[str, ...], Trait.DERIVED] = ()

    @property
    def run_name(self) -> str:
        """A new run's folder is runs/NAME-N."""
        return "run"


@dataclass(frozen=True)
class ScratchSettings(Settings):
    """Of a run that starts with a new model and a new tokenizer."""

    model: ModelConfig  # with the vocabulary that was asked for; a short text fills less
    preset: Annotated[str, Trait.MODEL, Trait.WORD]
    split: Annotated[str, Trait.MODEL, Trait.TOKENIZER, Trait.AUTO]

    @property
    def run_name(self) -> str:
        return self.preset


def flatten(settings: Any) -> Json:
    """The fields of the nested dataclasses side by side, named as the options are."""
    flat: Json = {}
    for name, value in vars(settings).items():
        flat |= flatten(value) if is_dataclass(value) else {name: value}
    return flat


def given(options: Options) -> Json:
    return {name: value for name, value in options.items() if value is not None}


def weights_from(mix: Any) -> tuple[float, ...]:
    """From `3,1`, or a list of numbers."""
    try:
        return tuple(map(float, mix.split(",") if isinstance(mix, str) else mix))
    except (TypeError, ValueError, OverflowError):
        raise MlxgptError(f"mix is {mix!r:.100}. Give a weight for each text, as in 3,1.") from None


def sets_length(options: Options) -> bool:
    return not given(options).keys().isdisjoint(LIMITS)


def with_options(settings: S, options: Options) -> S:
    """A copy with the given options in place, checked. A new length replaces all old limits."""
    changes = dict.fromkeys(LIMITS if sets_length(options) else ()) | given(options)

    def rebuilt(part: Any) -> Any:
        values = vars(part).items()
        new = {k: rebuilt(v) if is_dataclass(v) else changes.get(k, v) for k, v in values}
        return type(part)(**new)

    result: S = rebuilt(settings)
    return result


def unflatten(kind: type[S], flat: Json) -> S:
    nested = {name: flat for name, part in field_types(kind).items() if is_dataclass(part)}
    settings: S = from_json(kind, flat | nested, strict=False)
    return settings


def current_settings(record: RunRecord) -> Json:
    """Format 1 stored some defaults in other terms."""
    flat = dict(record.settings)
    if flat.get("reader") in (None, 1, 2):
        flat["log"] = flat.get("log") or None
        if flat.get("text_field") == "text":
            flat["text_field"] = ""
        if record.command == "finetune":
            flat["date"] = (record.started or "")[:10]
        if record.command == "translate train" or flat.get("kind", "text") != "text":
            flat["held_out_from"] = "end" if flat.get("held_out_rows") else "spread"
    return flat


def stored_settings(run: Run, kind: type[S]) -> S:
    """The settings in run.json. One that is newer than the run takes its default."""
    flat = current_settings(run.record())
    try:
        settings = unflatten(kind, flat)
        include, exclude = (tuple(map(StoredGlob, flat.get(n, ()))) for n in ("include", "exclude"))
        return with_options(settings, {"include": include, "exclude": exclude})
    except (TypeError, MlxgptError) as error:
        raise Damaged(f"{run.folder / RECORD} has invalid settings.") from error
