"""Put a model and its optimiser back as they were at a run's last whole checkpoint."""

import math
from dataclasses import replace

from mlx.utils import tree_map

from mlxgpt.config import TrainConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify
from mlxgpt.model.build import trainable_weights
from mlxgpt.records import Damaged
from mlxgpt.store.checkpoint import (
    OPTIMIZER,
    TOKENIZER,
    WEIGHTS,
    Checkpoint,
    CheckpointManifest,
    Progress,
)
from mlxgpt.store.opening import first_whole
from mlxgpt.store.run import Run
from mlxgpt.trainer.parallel import CompiledStep
from mlxgpt.trainer.settings import Settings, flatten, stored_settings


def restore(
    run: Run, settings: Settings, update: CompiledStep, note: Notify
) -> tuple[int, Progress, dict[str, float]]:
    """The step, its progress and its scores. Rank 0 reads them, and the other ranks copy it."""
    step, progress, scores, record = 0, Progress(), {}, run.record()
    if folders := run.checkpoints():
        manifest = first_whole(folders, lambda found: load_into(update, found, run), note)
        step, scores = manifest.step, manifest.scores
        progress = continued(step, manifest.progress, settings.training, note)
        run.set_aside_after(step)
    if not progress.finished:
        run.log_resume(step)
        if stored_settings(run, type(settings)) != settings:  # a new length, say
            run.write_record(replace(record, settings=record.settings | flatten(settings)))
    if (world := update.world).size > 1:
        step, fields, scores = world.all_gather([step, vars(progress), scores])[0]
        progress = Progress(**fields)
        update.model.update(tree_map(world.broadcast, update.model.trainable_parameters()))
        update.optimizer.restore(tree_map(world.broadcast, update.optimizer.saved()))
    return step, replace(progress, run=record.id), scores


def load_into(update: CompiledStep, checkpoint: Checkpoint, run: Run) -> CheckpointManifest:
    manifest, folder = checkpoint.manifest, checkpoint.folder
    if manifest.progress.run != run.record().id:
        raise Damaged(f"{folder} belongs to another run.")
    if folder != run.checkpoint_folder(manifest.step):
        raise Damaged(f"{folder} holds step {manifest.step}, so it was renamed or swapped.")
    if manifest.config != update.model.config:
        raise Damaged(f"{folder / manifest.FILE} does not match its run.")
    checkpoint.verified(TOKENIZER)
    weights, wanted = checkpoint.arrays(WEIGHTS), trainable_weights(update.model)
    if tree_map(lambda a: a.shape, weights) != tree_map(lambda a: a.shape, wanted):
        raise Damaged(f"{folder / WEIGHTS} does not match its run.")
    update.model.load_weights(list(weights.items()), strict=False)
    update.optimizer.restore(checkpoint.arrays(OPTIMIZER))
    return manifest


def continued(step: int, progress: Progress, config: TrainConfig, note: Notify) -> Progress:
    """The checkpoint's progress under the run's length, which may have been extended."""
    # A run ends with a step and a checkpoint of its own, so it cannot be cut to where it stands.
    if config.steps is not None and config.steps < step + (not progress.finished):
        raise MlxgptError(f"The run is at step {step:,} already. Give a larger --steps.")
    same_length = progress.length == (config.steps, config.minutes)
    used_up = step == config.steps or progress.seconds >= 60 * (config.minutes or math.inf)
    if progress.finished and (same_length or used_up):
        note(
            f"It finished at step {step:,}. "
            "To extend it, give a larger total for --steps or --minutes."
        )
        return progress
    note(f"Continuing from step {step:,}.")
    # A finished run's learning rate has fallen to 0, so it warms up again.
    return replace(progress, finished=False, warm_from=step) if progress.finished else progress
