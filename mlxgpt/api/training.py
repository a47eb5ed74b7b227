"""Train, or forecast a run. Under `mlx.launch`, only rank 0 gets events and a folder."""

from pathlib import Path
from typing import Any

from mlxgpt.config import require_choice
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.finetune import Finetuning
from mlxgpt.jobs.pretrain import Pretraining
from mlxgpt.jobs.translation import Translating
from mlxgpt.loading import Name
from mlxgpt.messages import ignore
from mlxgpt.tools.dry_run import Forecast, forecast_run
from mlxgpt.trainer.driver import run_training
from mlxgpt.trainer.events import OnEvent, TrainResult
from mlxgpt.trainer.job import Recipe


def train(
    *files: str | Path,
    out: str | Path | None = None,
    resume: bool = False,
    memory: float | None = None,
    on_event: OnEvent = ignore,
    **options: Any,
) -> TrainResult:
    """Train a GPT from scratch on these files and folders, or else on Shakespeare.

    `options` are those of `mlxgpt train`, such as preset="modern", steps=500 or batch_size=8.
    """
    return run_training(Pretraining(), files, options, out, resume, memory, on_event)


def finetune(
    model: LanguageModel | Name = None,
    *files: str | Path,
    out: str | Path | None = None,
    resume: bool = False,
    memory: float | None = None,
    on_event: OnEvent = ignore,
    **options: Any,
) -> TrainResult:
    """Train a copy of a model, or of whatever `load` finds by that name, on these files.

    `options` are those of `mlxgpt finetune`, such as steps=500 or lm_weight=0.5.
    """
    return run_training(Finetuning(model), files, options, out, resume, memory, on_event)


def train_translator(
    *files: str | Path,
    out: str | Path | None = None,
    resume: bool = False,
    memory: float | None = None,
    on_event: OnEvent = ignore,
    **options: Any,
) -> TrainResult:
    """Train a translator on tables with a `source` and a `target` column.

    `options` are those of `mlxgpt translate train`, such as steps=500 or width=256.
    """
    return run_training(Translating(), files, options, out, resume, memory, on_event)


def dry_run(
    *files: str | Path, memory: float | None = None, on_event: OnEvent = ignore, **options: Any
) -> Forecast:
    """What `train` would need for these files and options.

    For the other kinds of run, add command="finetune" with model=..., or command="translate train".
    """
    recipe = recipe_for(options.pop("command", "train"), options)
    return forecast_run(recipe, files, options, memory, on_event)


def recipe_for(command: str, options: dict[str, Any]) -> Recipe[Any]:
    """Takes `model` out of the options of `finetune`."""
    require_choice("command", command, ("train", "finetune", "translate train"))
    if command == "finetune":
        return Finetuning(options.pop("model", None))
    return Pretraining() if command == "train" else Translating()
