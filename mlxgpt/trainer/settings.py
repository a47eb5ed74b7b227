"""A run's settings: frozen dataclasses here, and one flat table in options and in run.json."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, is_dataclass
from typing import Any, TypeVar

from mlxgpt.config import ModelConfig, TrainConfig, require, require_choice
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import counted
from mlxgpt.records import Damaged, Json, field_types, from_json
from mlxgpt.store.run import RECORD, Run

Options = Mapping[str, Any]  # keyword arguments as the caller gave them; None means not given
S = TypeVar("S", bound="Settings")

READER = 3  # Raise it whenever the same files and options may give other data.
LENGTH = ("steps", "minutes")
# Those of ModelConfig that a preset or a published model decides.
NOT_FROM_SCRATCH = (
    *("family", "classes", "head_dim", "rope_base", "rope_scaling", "norm_epsilon"),
    *("attention_bias", "mlp_bias", "tied_head", "bits", "lora", "lora_tokens", "lora_alpha"),
)


@dataclass(frozen=True)
class DataConfig(Reading):
    files: tuple[str, ...] = ()
    data: str = ""  # a digest of their contents
    reader: int = 1  # the version of the rules by which they were read
    held_out: float = 0.1
    held_out_from: str = "end"
    held_out_rows: int = 0  # in format 1: so many last examples, and not a choice by their hashes
    mix: tuple[float, ...] = ()  # a weight for each of the files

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
        if any("\0" in name for name in self.files):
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
    branch_from: str | None = None  # the checkpoint of another run that it began with
    replayed_steps: int | None = None  # so many steps take the rates of the run that it repeats

    @property
    def run_name(self) -> str:
        """A new run's folder is runs/NAME-N."""
        return "run"


@dataclass(frozen=True)
class ScratchSettings(Settings):
    """Of a run that starts with a new model and a new tokenizer."""

    model: ModelConfig  # with the vocabulary that was asked for; a short text fills less
    preset: str
    split: str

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
    """From `3,1` or `3:1`, or a list of numbers."""
    try:
        return tuple(map(float, re.split("[,:]", mix) if isinstance(mix, str) else mix))
    except (TypeError, ValueError, OverflowError):
        raise MlxgptError(f"mix is {mix!r:.100}. Give a weight for each text, as in 3,1.") from None


def sets_length(options: Options) -> bool:
    return not given(options).keys().isdisjoint(LENGTH)


def with_options(settings: S, options: Options) -> S:
    """A copy with the given options in place, checked. A new length replaces both old limits."""
    changes = dict.fromkeys(LENGTH if sets_length(options) else ()) | given(options)

    def rebuilt(part: Any) -> Any:
        values = vars(part).items()
        new = {k: rebuilt(v) if is_dataclass(v) else changes.get(k, v) for k, v in values}
        return type(part)(**new)

    result: S = rebuilt(settings)
    return result


def option_types(kind: Any) -> Json:
    found: Json = {}
    for name, part in field_types(kind).items():
        found |= option_types(part) if is_dataclass(part) else {name: part}
    return {name: part for name, part in found.items() if part is not KW_ONLY}


def unflatten(kind: type[S], flat: Json) -> S:
    nested = {name: flat for name, part in field_types(kind).items() if is_dataclass(part)}
    settings: S = from_json(kind, flat | nested)
    return settings


def stored_settings(run: Run, kind: type[S]) -> S:
    """The settings in run.json. One that is newer than the run takes its default."""
    flat = (record := run.record()).settings
    if flat.get("reader") in (None, 1, 2):  # Format 1 stored these defaults in other terms.
        flat = flat | ({"text_field": ""} if flat.get("text_field") == "text" else {})
        if record.command == "translate train" or flat.get("kind", "text") != "text":
            flat = flat | {"held_out_from": "end" if flat.get("held_out_rows") else "spread"}
    try:
        return unflatten(kind, flat)
    except (TypeError, MlxgptError) as error:
        raise Damaged(f"{run.folder / RECORD} has impossible settings.") from error
