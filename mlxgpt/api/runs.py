"""List runs, and compare them."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from mlxgpt.arguments import checked
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify
from mlxgpt.paths import path_of
from mlxgpt.store.run import RECORD, RUNS
from mlxgpt.tools.listing import RunSummary, SeedGroup, seed_groups, summary_of, warnings_on
from mlxgpt.tools.plot import require_plottable, save_plot


@checked
def runs(folder: str | Path = "runs") -> list[RunSummary]:
    """The runs in a folder, oldest first. One that cannot be read is marked as damaged."""
    path = path_of(folder)
    if not path.is_dir():
        if path == RUNS:
            return []
        raise MlxgptError(f"There is no folder {path}. Name one that holds runs.")
    folders = [path] if is_run(path) else filter(is_run, sorted(path.iterdir()))
    return sorted(map(summary_of, folders), key=lambda run: (run.date or "", len(run.run.name)))


def is_run(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in (RECORD, "checkpoints"))  # noqa: PTH110


@checked
def compare(
    *folders: str | Path,
    plot: str | Path | None = None,
    against: str = "steps",
    note: Notify = warnings.warn,
) -> list[SeedGroup]:
    """The runs in groups that differ only by seed. A folder of runs stands for all of them.

    `plot` is a file for their curves, against steps, tokens or time. `note` is told of anything
    that keeps their scores from comparing.
    """
    return compared(folders, plot, against, note)[1]


def compared(
    folders: Sequence[str | Path], plot: str | Path | None, against: str, note: Notify
) -> tuple[list[RunSummary], list[SeedGroup]]:
    if plot is not None:
        require_plottable(path_of(plot), against)
    elif against != "steps":
        raise MlxgptError("--against is for a plot. Name its file with --plot.")
    found: dict[Path, RunSummary] = {}
    for folder in folders or [RUNS]:
        if not (inside := runs(folder)):
            raise MlxgptError(
                f"{folder} is not a run or a folder of runs. `mlxgpt runs` lists them."
            )
        found |= {run.run.resolve(): run for run in inside}
    readable = [run for run in found.values() if run.command]
    for line in [
        *(f"{run.run} is left out. {run.problem}" for run in found.values() if not run.command),
        *warnings_on(readable),
    ]:
        note(line)
    if not readable:
        raise MlxgptError("None of these runs can be read.")
    groups = seed_groups(readable)
    if plot is not None:
        save_plot(path_of(plot), readable, groups, against)
    return list(found.values()), groups
