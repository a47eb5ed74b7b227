"""Train a GPT from scratch on your own text, see how it works inside, and take it anywhere.

The names in `__all__` are the public API (docs/api.md). Submodules are internal.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mlxgpt.backend.linux import tune
from mlxgpt.backend.missing import explaining_missing_mlx
from mlxgpt.errors import MlxgptError, MlxgptWarning
from mlxgpt.version import __version__

if TYPE_CHECKING:
    from mlxgpt.api.chat import chat
    from mlxgpt.api.classify import Prediction, classify
    from mlxgpt.api.data import data
    from mlxgpt.api.evaluate import evaluate
    from mlxgpt.api.export import export
    from mlxgpt.api.inspect import inspect_heads, inspect_patch, inspect_source
    from mlxgpt.api.notes import Notes
    from mlxgpt.api.rewards import rewards
    from mlxgpt.api.runs import compare, runs
    from mlxgpt.api.serve import serve
    from mlxgpt.api.tasks import evaluate_task
    from mlxgpt.api.training import dry_run, finetune, reinforce, train, train_translator
    from mlxgpt.api.translate import translate
    from mlxgpt.backend.forms import as_written
    from mlxgpt.generation.activations import Activations
    from mlxgpt.generation.chat import Chat
    from mlxgpt.generation.language_model import LanguageModel, Score
    from mlxgpt.loading import load
    from mlxgpt.tools.dry_run import Forecast
    from mlxgpt.tools.listing import RunSummary, SeedGroup
    from mlxgpt.trainer.events import Evaluated, Note, Stepped, StopTraining, TrainResult, Warned

__all__ = [
    "Activations",
    "Chat",
    "Evaluated",
    "Forecast",
    "LanguageModel",
    "MlxgptError",
    "MlxgptWarning",
    "Note",
    "Notes",
    "Prediction",
    "RunSummary",
    "Score",
    "SeedGroup",
    "Stepped",
    "StopTraining",
    "TrainResult",
    "Warned",
    "__version__",
    "as_written",
    "chat",
    "classify",
    "compare",
    "data",
    "dry_run",
    "evaluate",
    "evaluate_task",
    "export",
    "finetune",
    "inspect_heads",
    "inspect_patch",
    "inspect_source",
    "load",
    "reinforce",
    "rewards",
    "runs",
    "serve",
    "train",
    "train_translator",
    "translate",
]

# Imported on first use, so that `mlxgpt --help` does not wait for MLX.
_MODULES = {
    "api.training": ("dry_run", "finetune", "reinforce", "train", "train_translator"),
    "api.classify": ("Prediction", "classify"),
    "api.chat": ("chat",),
    "api.serve": ("serve",),
    "generation.chat": ("Chat",),
    "api.rewards": ("rewards",),
    "api.data": ("data",),
    "api.evaluate": ("evaluate",),
    "api.export": ("export",),
    "api.inspect": ("inspect_heads", "inspect_patch", "inspect_source"),
    "api.tasks": ("evaluate_task",),
    "api.translate": ("translate",),
    "backend.forms": ("as_written",),
    "generation.language_model": ("LanguageModel", "Score"),
    "loading": ("load",),
    "api.notes": ("Notes",),
    "tools.dry_run": ("Forecast",),
    "trainer.events": ("Evaluated", "Note", "Stepped", "StopTraining", "TrainResult", "Warned"),
    "api.runs": ("compare", "runs"),
    "generation.activations": ("Activations",),
    "tools.listing": ("RunSummary", "SeedGroup"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            with explaining_missing_mlx():
                return getattr(importlib.import_module(f"mlxgpt.{module}"), name)
    raise AttributeError(f"module 'mlxgpt' has no attribute {name!r}")


def __dir__() -> list[str]:
    """What a notebook offers to complete."""
    return __all__


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """`mlxgpt.data` is a function, and importing the folder of that name must not hide it."""
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
tune()  # OpenBLAS has to be loaded before anything imports MLX.
