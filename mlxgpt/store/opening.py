"""Open a run's checkpoint when the one that was asked for may be missing or damaged."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, Notify, first_few
from mlxgpt.records import Damaged
from mlxgpt.store.checkpoint import Checkpoint
from mlxgpt.store.run import Run

Loaded = TypeVar("Loaded")


def refuse_missing_step(path: Path) -> None:
    """If the path names a checkpoint that its run does not have, say which ones it has."""
    run = Run(path.parent.parent)
    if path.parent.name == "checkpoints" and not path.exists() and run.exists():
        kept = first_few([folder.name for folder in run.checkpoints()], 10) or "none"
        raise MlxgptError(
            f"{run.folder} has no checkpoint {path.name}. It has {kept}. To keep more of them, "
            "train with --save-every and --keep."
        )


def first_whole(folders: list[Path], read: Callable[[Checkpoint], Loaded], note: Notify) -> Loaded:
    """Read the first of these checkpoints that verifies, and say which were passed over."""
    folder, *fallbacks = folders
    try:
        return read(Checkpoint(folder))
    except Damaged as error:
        if not folder.exists():  # Readers take no lock, and a trainer has pruned it meanwhile.
            fallbacks = Run(folder.parent.parent).best_first()
        elif fallbacks:
            note(Caution(f"{error.args[0]} Falling back to {fallbacks[0].name}."))
        if not fallbacks:
            raise
    return first_whole(fallbacks, read, note)
