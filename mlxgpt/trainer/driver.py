"""Begin or resume a run of any kind, and train it. Only rank 0 has a lasting folder."""

import importlib.metadata
import platform
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mlxgpt.backend.forms import as_written_flag
from mlxgpt.distributed.world import World, join_world
from mlxgpt.errors import MlxgptError
from mlxgpt.examples.reading import write_rows
from mlxgpt.examples.tables import Table
from mlxgpt.messages import Notify, ignore
from mlxgpt.paths import path_of, writing
from mlxgpt.records import digest_of, to_json
from mlxgpt.store.run import Run, RunRecord
from mlxgpt.text.options import with_tuples
from mlxgpt.trainer.data import data_settings, data_to_resume
from mlxgpt.trainer.events import OnEvent, TrainResult, notes_to
from mlxgpt.trainer.interrupts import exit_on_signals
from mlxgpt.trainer.job import Data, Recipe, Setup
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.session import fit, resume_command
from mlxgpt.trainer.settings import (
    LENGTH,
    Options,
    S,
    Settings,
    flatten,
    given,
    option_names,
    stored_settings,
    unflatten,
    weights_from,
    with_options,
)
from mlxgpt.version import __version__

Paths = Sequence[str | Path]

MAY_CHANGE = (*LENGTH, "learning_rate", "save_every", "files")  # on resuming
NOT_OPTIONS = ("files", "data", "reader", "held_out_rows")
IN_PYTHON = {
    "dry_run": "Call mlxgpt.dry_run instead.",
    "workers": "Start this script with mlx.launch instead.",
    "as_written": "Use `with mlxgpt.as_written():` instead.",
}


def run_training(
    recipe: Recipe[S],
    files: Paths,
    options: Options,
    out: str | Path | None = None,
    resume: bool = False,
    memory: float | None = None,
    on_event: OnEvent = ignore,
) -> TrainResult:
    with join_world() as world, ExitStack() as stack:
        world.require_agreement({**options, "resume": resume, "as_written": as_written_flag()})
        machine, on_event = Machine.of(world, memory), ignore if world.rank else on_event
        note = notes_to(on_event)
        if resume and out is None and len(files) == 1 and Run(path_of(files[0])).exists():
            out, files = files[0], []
        if world.rank:
            out = stack.enter_context(tempfile.TemporaryDirectory())
        data: Data | None
        if resume:
            options = {**options, "files": lasting_names(files, world) or None}
            run, settings = stack.enter_context(resumed_run(recipe, out, options, world, note))
            data = data_to_resume(recipe, run, settings, bool(files), note)
        else:
            settings, data = begin(recipe, files, options, machine, note)
            run = stack.enter_context(new_run(recipe.command, settings, out))
        if isinstance(data, Table) and not run.checkpoints():
            write_rows(run.examples, data.rows)
        job = recipe.job(Setup(settings, data, run, world, on_event))
        merges = digest_of(job.model.tokenizer.merges) if world.size > 1 else None
        base = job.model.base and job.model.base.digest
        world.require_agreement(
            {"model": to_json(job.model.config), "tokenizer": merges, "base": base}
        )
        result = fit(job, run, settings, machine, on_event)
        return job.finish(result) if result.finished and not world.rank else result


def lasting_names(files: Paths, world: World) -> tuple[str, ...]:
    """Names that still hold when the run is resumed from another folder."""
    if world.size > 1 and "-" in files:
        raise MlxgptError("Ranks cannot share standard input. Save the text, and name its file.")
    return tuple(str(name) if name == "-" else str(path_of(name).absolute()) for name in files)


def checked_options(recipe: Recipe[S], options: Options, also: Sequence[str] = ()) -> Options:
    names = option_names(recipe.settings_type) - {*NOT_OPTIONS, *recipe.not_options}
    if unknown := sorted(options.keys() - names - set(also)):
        remedy = IN_PYTHON.get(unknown[0], f"See `mlxgpt {recipe.command} --help`.")
        raise MlxgptError(f"There is no option named {unknown[0]}. {remedy}")
    options = with_tuples(options)
    if options.get("mix") is not None:
        options |= {"mix": weights_from(options["mix"])}
    return options | {"preset": options["preset"].lower()} if options.get("preset") else options


def begin(
    recipe: Recipe[S], files: Paths, options: Options, machine: Machine, note: Notify
) -> tuple[S, Data]:
    names = lasting_names(files, machine.world)
    settings, data = recipe.begin(names, checked_options(recipe, options), machine, note)
    settings = with_options(settings, data_settings(data, settings, options))
    machine.world.require_agreement({"text": settings.source.data})
    machine.world.require_agreement(flatten(settings.training))
    return settings, data


@contextmanager
def new_run(command: str, settings: Settings, out: str | Path | None) -> Iterator[Run]:
    """Make and lock a run in `out`, or else in runs/NAME-N.

    If it fails before it has a checkpoint, only its tokens stay, and its name can be used again.
    """
    run = Run.numbered(settings.run_name) if out is None else Run(path_of(out))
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
        mlx, python = importlib.metadata.version("mlx"), platform.python_version()
        versions = {"mlxgpt": __version__, "mlx": mlx, "python": python}
        try:
            run.examples.unlink(missing_ok=True)
            run.reference.unlink(missing_ok=True)
            run.write_record(RunRecord(uuid.uuid4().hex, command, flatten(settings), versions))
            yield run
        except BaseException:
            if not run.checkpoints():
                run.discard()
                if made_here and not any(run.folder.iterdir()):
                    run.folder.rmdir()
            raise


@contextmanager
def resumed_run(
    recipe: Recipe[S], out: str | Path | None, options: Options, world: World, note: Notify
) -> Iterator[tuple[Run, S]]:
    """Lock the run in `out`, or else the newest. The other ranks start empty runs like it."""
    if world.rank:
        settings = unflatten(recipe.settings_type, world.all_gather(None)[0])
        settings = with_options(settings, {"files": options["files"]})
        lasting_names(settings.source.files, world)
        with new_run(recipe.command, settings, out) as run:
            yield run, settings
        return
    run = Run.newest(made_by=recipe.command) if out is None else Run(path_of(out))
    if not run.exists():
        raise MlxgptError(f"{run.folder} holds no run to resume. Leave out --resume to start one.")
    with run.locked():
        if (command := run.record().command) != recipe.command:
            raise MlxgptError(
                f"{run.folder} is another kind of run. "
                f"Resume it with `{resume_command(command, run.folder)}`."
            )
        stored = stored_settings(run, recipe.settings_type)
        old = flatten(stored)
        options = given(checked_options(recipe, given(options), also=list(old)))
        for name, value in options.items():
            if name not in MAY_CHANGE and value != old[name]:
                raise MlxgptError(
                    f"{run.folder} was started with {name.replace('_', '-')} {old[name]}, "
                    f"and cannot go on with {value}. Leave that option out, or start a new run."
                )
        settings = with_options(stored, options)
        note(f"Resuming {run.folder}.")
        if (lr := settings.training.learning_rate) != (old_lr := stored.training.learning_rate):
            note(f"Its peak learning rate was {old_lr:g}, and is now {lr:g}.")
        world.all_gather(flatten(settings))
        yield run, settings
