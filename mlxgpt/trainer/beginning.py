"""A new run's settings and data: from options, from a run to repeat, or from a checkpoint."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mlxgpt.arguments import nearest, require_type
from mlxgpt.data.dataset import Dataset
from mlxgpt.data.in_memory import TEXTS_FILE
from mlxgpt.data.options import with_tuples
from mlxgpt.data.split import Split, has_own_split
from mlxgpt.distributed.world import World
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, Notify
from mlxgpt.paths import path_of, writing
from mlxgpt.records import Json
from mlxgpt.store.run import Run
from mlxgpt.trainer.config_files import overridden
from mlxgpt.trainer.data import data_settings
from mlxgpt.trainer.edited import with_edits
from mlxgpt.trainer.job import Recipe
from mlxgpt.trainer.log import event_writer
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.origins import (
    options_of,
    parent_of,
    replay_of,
    require_branchable,
    settings_from,
)
from mlxgpt.trainer.settings import (
    Options,
    S,
    flatten,
    given,
    weights_from,
    with_options,
)
from mlxgpt.trainer.splitting import new_split
from mlxgpt.traits import Trait, names_with, option_types

Paths = Sequence[str | Path]

IN_PYTHON = {
    "dry_run": "Call mlxgpt.dry_run instead.",
    "workers": "Start this script with mlx.launch instead.",
    "as_written": "Use `with mlxgpt.as_written():` instead.",
}


def lasting_names(files: Paths, world: World) -> tuple[str, ...]:
    """Names that still hold when the run is resumed from another folder."""
    if world.size > 1 and "-" in files:
        raise MlxgptError("Ranks cannot share standard input. Save the text, and name its file.")
    return tuple(str(name) if name == "-" else str(path_of(name).absolute()) for name in files)


def with_copies(run: Run, settings: S, options: Options, keep_file: bool) -> S:
    """Give a new run its own copy of texts from memory, and of the rates that it is to replay."""
    if settings.replayed_steps:
        run.log_rates(0, Run(path_of(options["config"])).rates().tolist())
    if not keep_file:
        return settings
    with writing(copy := (run.folder / TEXTS_FILE).absolute()):
        shutil.copyfile(settings.source.files[0], copy)
    settings = with_options(settings, {"files": (str(copy),)})
    run.write_record(replace(run.record(), settings=flatten(settings)))
    return settings


def options_for(recipe: Recipe[S]) -> Json:
    """Each option's type."""
    return option_types(recipe.settings_type, recipe.command)


def checked_options(recipe: Recipe[S], options: Options, also: Sequence[str] = ()) -> Options:
    types = options_for(recipe)
    if unknown := sorted(options.keys() - types.keys() - set(also)):
        remedy = IN_PYTHON.get(unknown[0], f"See `mlxgpt {recipe.command} --help`.")
        raise MlxgptError(
            f"There is no option named {unknown[0]}.{nearest(unknown[0], types)} {remedy}"
        )
    for name, value in given(options).items():
        if types.get(name) in (str, str | None, bool):  # Numbers are checked with their ranges.
            require_type(name, value, types[name])
    options = with_tuples(options)
    if options.get("mix") is not None:
        options |= {"mix": weights_from(options["mix"])}
    if (notes := options.get("notes")) is not None:
        require_type("notes", notes, str | Path | Sequence[str | Path])
        names = [notes] if isinstance(notes, str | Path) else notes
        options |= {
            "notes": tuple(name and str(path_of(name).absolute()) for name in names) or None
        }
    if options.get("steps") is not None and options.get("epochs") is not None:
        raise MlxgptError("--epochs sets the number of steps. Give it or --steps, not both.")
    words = names_with(Trait.WORD, recipe.settings_type) & given(options).keys()
    return options | {name: options[name].lower() for name in words}


def begin(
    recipe: Recipe[S], files: Paths, options: Options, machine: Machine, note: Notify
) -> tuple[S, Dataset, Split]:
    settings, data = settings_and_data(recipe, files, options, machine, note)
    if has_own_split(data) and given(options).keys() & {"held_out", "held_out_from"}:
        raise MlxgptError(
            "This data has its own valid files, and those are held out. Leave out --held-out and "
            "--held-out-from, or name only the files to train on."
        )
    settings = with_edits(settings, note)
    machine.world.require_agreement({"code": settings.edited})
    return settings, data, new_split(data, settings, note)


def settings_and_data(
    recipe: Recipe[S], files: Paths, options: Options, machine: Machine, note: Notify
) -> tuple[S, Dataset]:
    names, options = lasting_names(files, machine.world), dict(options)
    if (config := options.pop("config", None)) is not None:
        return begin_repeat(recipe, Run(path_of(config)), names, options, machine, note)
    start = begin_branch if options.get("branch_from") is not None else type(recipe).begin
    settings, data = start(recipe, names, checked_options(recipe, options), machine, note)
    if settings.branch_from:
        options["held_out_from"] = settings.source.held_out_from
    settings = with_options(settings, data_settings(data, settings, options))
    event_writer(settings.training)
    machine.world.require_agreement({"text": settings.source.data})
    machine.world.require_agreement(flatten(settings.training))
    return settings, data


def begin_repeat(
    recipe: Recipe[S], run: Run, files: Paths, options: Options, machine: Machine, note: Notify
) -> tuple[S, Dataset]:
    recipe.repeating(run, old := settings_from(run, recipe), note)
    stored = {name: value for name, value in options_of(old).items() if name in options_for(recipe)}
    changed = {
        name for name, value in given(with_tuples(options)).items() if value != stored.get(name)
    }
    changed -= names_with(Trait.INCIDENTAL, recipe.settings_type)
    settings, data = settings_and_data(
        recipe, files or old.source.files, overridden(stored, with_tuples(options)), machine, note
    )
    note(f"Repeating {run.folder}{' with other settings' if changed else ''}.")
    if settings.source.data != old.source.data:
        note(Caution("The data is not what that run had, so the result will differ."))
    elif not changed and (steps := replay_of(run, old)):
        note(f"It takes the same {steps:,} steps, at the rates that they had.")
        settings = with_options(settings, {"steps": steps, "replayed_steps": steps})
    elif not changed and old.training.minutes:
        note(Caution("That run's rates followed the clock, so the result will differ."))
    return settings, data


def begin_branch(
    recipe: Recipe[S], files: Sequence[str], options: Options, machine: Machine, note: Notify
) -> tuple[S, Dataset]:
    run, checkpoint = parent_of(options["branch_from"])
    old = replace(settings_from(run, recipe), replayed_steps=None)
    start = {"files": tuple(files) or None, "branch_from": str(checkpoint.folder.absolute())}
    settings = with_options(old, {**options, **start})
    require_branchable(checkpoint, old, settings, given(options))
    recipe.fitting(settings, data := recipe.read(settings, note))
    return settings, data
