"""A new run that starts from an old one: its repeat, or a branch from one of its checkpoints."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify
from mlxgpt.paths import path_of, writing
from mlxgpt.records import Json
from mlxgpt.store.checkpoint import OPTIMIZER, WEIGHTS, Checkpoint
from mlxgpt.store.opening import refuse_missing_step
from mlxgpt.store.run import Run
from mlxgpt.trainer.job import Recipe
from mlxgpt.trainer.settings import Options, S, Settings, flatten, stored_settings
from mlxgpt.training.loop import lr_schedule
from mlxgpt.training.optimizer import Optimizer
from mlxgpt.traits import Trait, names_with

REWARD_SCALE = ("reward", "label", "max_tokens")  # what a held-out reward depends on


def settings_from(run: Run, recipe: Recipe[S]) -> S:
    if (command := run.record().command) != recipe.command:
        raise MlxgptError(f"{run.folder} is another kind of run. Give it to `mlxgpt {command}`.")
    return stored_settings(run, recipe.settings_type)


def options_of(settings: Settings) -> Json:
    """Those that would make these settings again."""
    options = flatten(settings)
    if settings.training.epochs:
        del options["steps"]
    if options.get("tokenizer"):
        del options["vocab_size"], options["split"]
    return options


def replay_of(run: Run, settings: Settings) -> int:
    """The steps of a run whose rates do not follow from its settings, or else 0.

    So it is with a run that the clock ended, or that was resumed with another length or rate.
    """
    training, folders = settings.training, run.checkpoints()
    manifest, rates = Checkpoint(folders[0]).manifest if folders else None, run.rates()
    if not (manifest and manifest.progress.finished and len(rates) >= manifest.step):
        return 0
    steps = np.flatnonzero(rates[: manifest.step])  # A branch has none before its start.
    planned = (
        training.learning_rate * lr_schedule(n, n / manifest.step, training) for n in steps.tolist()
    )
    return manifest.step * (
        training.minutes is not None or not np.array_equal([*planned], rates[steps])
    )


def parent_of(name: str | Path) -> tuple[Run, Checkpoint]:
    """A checkpoint and its run. A run stands for its best checkpoint."""
    path = path_of(name)
    refuse_missing_step(path)
    folder = next(iter(Run(path).best_first()), path)
    if not (run := Run(folder.absolute().parent.parent)).exists() or not folder.is_dir():
        raise MlxgptError(
            f"{path} is not a run or a checkpoint in a run. To train any other model further, "
            "give it to `mlxgpt finetune` with --model."
        )
    return run, Checkpoint(folder)


def require_branchable(
    checkpoint: Checkpoint, old: Settings, new: Settings, options: Options
) -> None:
    before, manifest, training = flatten(old), checkpoint.manifest, new.training
    for name in sorted(names_with(Trait.MODEL, type(old)) & options.keys()):
        if options[name] != before.get(name):
            raise MlxgptError(
                f"A branch keeps the model of its checkpoint, so --{name.replace('_', '-')} "
                "cannot change. Leave it out."
            )
    used = manifest.progress.seconds / 60
    if (
        (training.steps or np.inf) <= manifest.step
        or (training.minutes or np.inf) <= used
        or (
            manifest.progress.finished
            and manifest.progress.length == (training.steps, training.minutes)
        )
    ):
        raise MlxgptError(
            f"{checkpoint.folder} has had {manifest.step:,} steps and {used:.1f} minutes. "
            "Give a larger --steps or --minutes: they count from its run's start."
        )


def copy_start(run: Run, settings: Settings, note: Notify) -> None:
    """Give a new run the checkpoint that it branches from, from which it then resumes."""
    parent, checkpoint = parent_of(settings.branch_from or "")
    old, manifest, weights = (
        stored_settings(parent, Settings),
        checkpoint.manifest,
        checkpoint.arrays(WEIGHTS),
    )
    progress = replace(manifest.progress, run=run.record().id)
    if manifest.progress.finished:  # Its rate has fallen to 0.
        progress.finished, progress.warm_from = False, manifest.step
    if (
        old.training.optimizer == settings.training.optimizer
        and (checkpoint.folder / OPTIMIZER).exists()
    ):
        state = checkpoint.arrays(OPTIMIZER)
    else:
        note("The optimiser starts afresh, so the rate warms up again.")
        state, progress.warm_from = Optimizer(weights, settings.training).saved(), manifest.step
    if old.source.data != settings.source.data:
        if parent.reference.exists():
            raise MlxgptError("DPO's reference knows only the old pairs. Give --model, not --from.")
        note("The data differs from that of the old run, so their scores cannot be compared.")
        progress.initial_scores = None
    elif any(parent.record().settings.get(n) != flatten(settings).get(n) for n in REWARD_SCALE):
        note("The reward differs from that of the old run, so their scores cannot be compared.")
        progress.initial_scores = None
    elif parent.reference.exists():
        with writing(run.reference):
            shutil.copyfile(parent.reference, run.reference)
    note(f"Branching from {checkpoint.folder}.")
    run.keep_models(None, base := checkpoint.base)
    manifest = replace(manifest, scores={}, progress=progress, base=base)
    run.save(manifest, checkpoint.tokenizer(), weights, state)
