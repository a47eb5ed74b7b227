"""Begin or resume a run of any kind, and train it. Only rank 0 has a lasting folder."""

import importlib.metadata
import platform
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

from mlxgpt.backend.forms import as_written_flag
from mlxgpt.distributed.world import World, join_world
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, ignore
from mlxgpt.paths import path_of, writing
from mlxgpt.records import digest_of, to_json
from mlxgpt.store.run import Run, RunRecord
from mlxgpt.store.run_log import METRICS
from mlxgpt.trainer.advice import resume_command
from mlxgpt.trainer.beginning import (
    Paths,
    begin,
    checked_options,
    lasting_names,
    with_copies,
)
from mlxgpt.trainer.data import store_data
from mlxgpt.trainer.edited import require_same_code
from mlxgpt.trainer.events import OnEvent, TrainResult, notes_to
from mlxgpt.trainer.interrupts import exit_on_signals
from mlxgpt.trainer.job import Recipe, Setup, with_steps
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.origins import (
    copy_start,
)
from mlxgpt.trainer.session import fit
from mlxgpt.trainer.settings import (
    Options,
    S,
    Settings,
    flatten,
    given,
    stored_settings,
    unflatten,
    with_options,
)
from mlxgpt.trainer.splitting import data_to_resume
from mlxgpt.traits import Trait, names_with
from mlxgpt.version import __version__


def run_training(
    recipe: Recipe[S],
    files: Paths,
    options: Options,
    out: str | Path | None = None,
    resume: bool = False,
    memory: float | None = None,
    on_event: OnEvent = ignore,
    keep_file: bool = False,
) -> TrainResult:
    """`keep_file` says that the one file is temporary, so that the run needs a copy."""
    with join_world() as world, ExitStack() as stack:
        options = {k: str(v) if isinstance(v, Path) else v for k, v in options.items()}
        world.require_agreement({**options, "resume": resume, "as_written": as_written_flag()})
        machine, on_event = Machine.of(world, memory), ignore if world.rank else on_event
        note = notes_to(on_event)
        if resume and out is None and len(files) == 1 and Run(path_of(files[0])).exists():
            out, files = files[0], []
        if world.rank:
            out = stack.enter_context(tempfile.TemporaryDirectory())
        if resume:
            if (config := options.pop("config", None)) is not None:
                raise MlxgptError(
                    f"--resume continues a run, and --config repeats {config}. Give one."
                )
            options = {**options, "files": lasting_names(files, world) or None}
            run, settings = stack.enter_context(resumed_run(recipe, out, options, world, note))
            require_same_code(settings, str(run.folder))
            data, split = data_to_resume(recipe, run, settings, bool(files), world, note)
        else:
            settings, data, split = begin(recipe, files, options, machine, note)
            run = stack.enter_context(new_run(recipe.command, settings, out))
            settings = with_copies(run, settings, options, keep_file)
        if data and split and not (run.checkpoints() or run.split.exists()):
            store_data(run, data, split)
        if settings.branch_from and not run.checkpoints():
            copy_start(run, settings, note)
        job = recipe.job(Setup(settings, data, split, run, world, on_event))
        merges = digest_of(job.model.tokenizer.merges) if world.size > 1 else None
        base = job.model.base and job.model.base.digest
        world.require_agreement(
            {"model": to_json(job.model.config), "tokenizer": merges, "base": base}
        )
        if not world.rank:
            run.keep_models(job.start, job.model.base)
        result = fit(job, run, with_steps(settings, job), machine, on_event)
        return job.finish(result) if result.finished and not world.rank else result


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
            for path in (run.examples, run.split, run.reference, run.folder / METRICS):
                path.unlink(missing_ok=True)
            run.drop_models()
            now = datetime.now().isoformat(" ", "seconds")
            run.write_record(RunRecord(uuid.uuid4().hex, command, flatten(settings), versions, now))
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
        may_change, paths = (names_with(t, type(stored)) for t in (Trait.RESUMABLE, Trait.PATH))
        for name, value in options.items():
            if name not in may_change and not agrees(value, old[name], name in paths):
                raise MlxgptError(
                    f"{run.folder} was started with {name.replace('_', '-')} {old[name]}, "
                    f"and cannot continue with {value}. Leave that option out, or start a new run."
                )
        settings = with_options(stored, {name: options.get(name) for name in may_change})
        note(f"Resuming {run.folder}.")
        if (lr := settings.training.learning_rate) != (old_lr := stored.training.learning_rate):
            note(f"Its peak learning rate was {old_lr:g}, and is now {lr:g}.")
        world.all_gather(flatten(settings))
        yield run, settings


def agrees(value: object, stored: object, is_path: bool) -> bool:
    """A path is stored absolute, and a run that is branched from as one of its checkpoints."""
    if is_path and stored:
        return Path(str(stored)).is_relative_to(path_of(str(value)).absolute())
    return value == stored
