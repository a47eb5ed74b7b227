"""How to continue a run that has stopped."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from mlxgpt.backend.forms import as_written_flag
from mlxgpt.store.checkpoint import merit
from mlxgpt.store.run import Run
from mlxgpt.trainer.events import TrainResult


def resume_command(command: str, folder: Path) -> str:
    return f"mlxgpt {command} --resume --out {shlex.quote(str(folder))}{as_written_flag()}"


def how_to_resume(command: str, run: Run) -> str:
    resume = resume_command(command, run.folder)
    return f" The last checkpoint is safe. Continue with: {resume}" if run.checkpoints() else ""


def how_to_recover(command: str, run: Run, lower_rate: float) -> str:
    """At the same learning rate, a resumed run would diverge at the same step."""
    lower = f"--learning-rate {lower_rate:.2g}"
    if not (folders := run.checkpoints()):
        return f"Start again with a lower rate, such as {lower}."
    return (
        f"The last good checkpoint is {folders[0]}. Start again with a lower rate, or continue "
        f"with one: {resume_command(command, run.folder)} {lower}"
    )


def warnings_on(result: TrainResult) -> Iterator[str]:
    if result.finished and result.overfitted:
        yield (
            "The model has overfitted: its held-out loss was lower earlier. "
            "Use more data or fewer --steps."
        )
    best, before = merit(result.best_scores or result.scores), merit(result.initial_scores)
    noise = 2 * result.initial_scores.get("standard_error", 0) if "reward" in result.scores else 0
    if result.finished and best is not None and before is not None and best < before - noise:
        yield "The model did better before fine-tuning. Try a lower --learning-rate."
