"""Begin or resume a run: settle its folder and its settings, and hold its lock."""

import importlib.metadata
import platform
import shlex
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TypeVar

from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.paths import path_of, writing
from mlxgpt.store.files import Damaged, as_stored, has_fields, is_number
from mlxgpt.store.run import RECORD, Run
from mlxgpt.version import __version__
from mlxgpt.workflows.interrupts import exit_on_signals

# One flat table, named as the command's options are. It is stored in run.json.
Settings = dict[str, Any]
Config = TypeVar("Config")

LENGTH = ("steps", "minutes")
MAY_CHANGE = (*LENGTH, "learning_rate", "save_every", "files")  # on resuming
# What each command needs to resume, besides its data and a TrainConfig.
OWN_SETTINGS: dict[str, dict[str, type]] = {
    "train": {"family": str, "split": str, "text_field": str},
    "finetune": {"model": str, "kind": str, "context": int, "text_field": str},
    "translate train": {"family": str, "split": str},
}


def pick(kind: type[Config], settings: Mapping[str, Any]) -> Config:
    """Make a config from those settings that it has a field for."""
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: settings[name] for name in names if name in settings})


def overlay(settings: Mapping[str, Any], options: Mapping[str, Any]) -> Settings:
    """Lay the options that were given over these settings. A new length replaces the old."""
    given = {name: value for name, value in options.items() if value is not None}
    length = dict.fromkeys(LENGTH) if given.keys() & set(LENGTH) else {}
    return {**settings, **length, **given}


def run_in(out: str | Path) -> Run:
    return Run(path_of(out))


def resume_command(command: str, folder: Path) -> str:
    return f"mlxgpt {command} --resume --out {shlex.quote(str(folder))}"


@contextmanager
def new_run(command: str, name: str, out: str | Path | None, settings: Settings) -> Iterator[Run]:
    """Make a run in `out`, or else in runs/NAME-N. `command` is what follows `mlxgpt` to resume it.

    If it fails before it has a checkpoint, only its tokens stay, and its name can be used again.
    """
    run = Run.numbered(name) if out is None else run_in(out)
    made_here = out is None or not run.folder.exists()
    with writing(run.folder):
        run.folder.mkdir(parents=True, exist_ok=True)
    with run.locked(), exit_on_signals():
        if not run.is_vacant():
            resume = f"continue it with `{resume_command(command, run.folder)}`, or "
            raise MlxgptError(
                f"{run.folder} already exists, and is never overwritten: "
                f"{resume * run.exists()}choose another folder with --out."
            )
        versions = {
            "mlxgpt": __version__,
            "mlx": importlib.metadata.version("mlx"),
            "python": platform.python_version(),
        }
        try:
            # Checkpoints name their run by this id, which outlasts any change to the settings.
            record = {"id": uuid.uuid4().hex, "command": command, "settings": settings}
            run.examples.unlink(missing_ok=True)
            run.write_record(record | {"versions": versions})
            yield run
        except BaseException:
            if not run.checkpoints():
                run.discard()
                if made_here and not any(run.folder.iterdir()):
                    run.folder.rmdir()
            raise


@contextmanager
def resumed_run(
    command: str, out: str | Path | None, options: Mapping[str, Any], note: Callable[[str], None]
) -> Iterator[tuple[Run, Settings]]:
    """Take up the run in `out`, or else the newest. Options may repeat or lengthen it."""
    run = Run.newest(made_by=command) if out is None else run_in(out)
    if not run.exists():
        raise MlxgptError(f"{run.folder} holds no run to resume. Leave out --resume to start one.")
    with run.locked():
        record = run.record()
        if record["command"] != command:
            raise MlxgptError(
                f"{run.folder} is another kind of run. "
                f"Resume it with `{resume_command(record['command'], run.folder)}`."
            )
        stored = stored_settings(run)
        settings = overlay(stored, as_stored(options))
        for name, value in settings.items():
            if name not in MAY_CHANGE and value != stored.get(name):
                raise MlxgptError(
                    f"{run.folder} was started with {name.replace('_', '-')} {stored.get(name)}, "
                    f"and cannot go on with {value}. Leave that option out, or start a new run."
                )
        pick(TrainConfig, settings)
        note(f"Resuming {run.folder}.")
        if (rate := settings["learning_rate"]) != stored["learning_rate"]:
            note(f"Its peak learning rate was {stored['learning_rate']:g}, and is now {rate:g}.")
        yield run, settings


def stored_settings(run: Run) -> Settings:
    """The run's settings. One that is newer than the run takes its default."""
    record, damaged = run.record(), Damaged(f"{run.folder / RECORD} has impossible settings.")
    settings: Settings = asdict(TrainConfig()) | record["settings"]
    try:
        pick(TrainConfig, settings)
        if "family" in (own := OWN_SETTINGS.get(record["command"], {})):
            settings = asdict(pick(ModelConfig, settings)) | settings
    except (TypeError, MlxgptError) as error:
        raise damaged from error
    if own and not (has_fields(settings, **own) and names_its_data(settings)):
        raise damaged
    return settings


def names_its_data(settings: Settings) -> bool:
    return (
        has_fields(settings, files=list, data=str, encoding=str)
        and all(isinstance(name, str) and "\0" not in name for name in settings["files"])
        and is_number(settings.get("held_out"))
        and 0 <= settings["held_out"] < 1
    )


def require_same_data(run: Run, settings: Settings, digest: str) -> None:
    """`settings["data"]` is the digest of what the run began with."""
    if digest != settings["data"]:
        tunable = settings.get("family") != "transformer"
        raise MlxgptError(
            f"The data has changed since {run.folder} was started. Restore it to resume, or start "
            f"a new run.{' `mlxgpt finetune` teaches this model the new data.' * tunable}"
        )
