"""Train a GPT from scratch on your own text, see how it works inside, and take it anywhere.

The names in `__all__` are the public API (docs/api.md). Submodules are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mlxgpt.backend.linux import tune
from mlxgpt.backend.missing import explaining_missing_mlx
from mlxgpt.errors import MlxgptError
from mlxgpt.version import __version__

if TYPE_CHECKING:
    from mlxgpt.workflows.classify import Prediction, classify
    from mlxgpt.workflows.dry_run import Forecast, dry_run
    from mlxgpt.workflows.evaluate import evaluate
    from mlxgpt.workflows.events import Evaluated, Note, Stepped, TrainResult
    from mlxgpt.workflows.export import export
    from mlxgpt.workflows.finetune import finetune
    from mlxgpt.workflows.language_model import LanguageModel
    from mlxgpt.workflows.loading import load
    from mlxgpt.workflows.pretrain import train
    from mlxgpt.workflows.tasks import evaluate_task
    from mlxgpt.workflows.train_translator import train_translator
    from mlxgpt.workflows.translate import translate

__all__ = [
    "Evaluated",
    "Forecast",
    "LanguageModel",
    "MlxgptError",
    "Note",
    "Prediction",
    "Stepped",
    "TrainResult",
    "__version__",
    "classify",
    "dry_run",
    "evaluate",
    "evaluate_task",
    "export",
    "finetune",
    "load",
    "train",
    "train_translator",
    "translate",
]

# Imported on first use, so that `mlxgpt --help` does not wait for MLX.
_WORKFLOWS = {
    "classify": ("Prediction", "classify"),
    "dry_run": ("Forecast", "dry_run"),
    "evaluate": ("evaluate",),
    "events": ("Evaluated", "Note", "Stepped", "TrainResult"),
    "export": ("export",),
    "finetune": ("finetune",),
    "language_model": ("LanguageModel",),
    "loading": ("load",),
    "pretrain": ("train",),
    "tasks": ("evaluate_task",),
    "train_translator": ("train_translator",),
    "translate": ("translate",),
}


def __getattr__(name: str) -> Any:
    for module, names in _WORKFLOWS.items():
        if name in names:
            with explaining_missing_mlx():
                return getattr(importlib.import_module(f"mlxgpt.workflows.{module}"), name)
    raise AttributeError(f"module 'mlxgpt' has no attribute {name!r}")


def __dir__() -> list[str]:
    """What a notebook offers to complete."""
    return __all__


tune()  # This has to come before anything imports MLX.
