"""Train, or forecast a run. Under `mlx.launch`, only rank 0 gets events and a folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlxgpt.api.progress import with_bar
from mlxgpt.arguments import checked, require_type
from mlxgpt.bounds import require_choice
from mlxgpt.data.in_memory import Texts, with_texts
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.finetune import Finetuning
from mlxgpt.jobs.pretrain import Pretraining
from mlxgpt.jobs.reinforce import Reinforcing
from mlxgpt.jobs.rewards import reward_name
from mlxgpt.jobs.translation import Translating
from mlxgpt.loading import Name
from mlxgpt.messages import ignore, raise_warning
from mlxgpt.records import Json
from mlxgpt.tools.dry_run import Forecast, forecast_run
from mlxgpt.trainer.beginning import Paths, options_for
from mlxgpt.trainer.config_files import with_config
from mlxgpt.trainer.driver import run_training
from mlxgpt.trainer.events import Event, OnEvent, TrainResult, Warned
from mlxgpt.trainer.job import Recipe


@checked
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
    Three more are `texts`, in place of files; `progress`, for a bar; and `loss`, a function from
    logits and targets to each token's loss.
    """
    return run("train", files, options | {"out": out, "memory": memory}, resume, on_event)


@checked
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

    `options` are those of `mlxgpt finetune`, such as steps=500 or lora=8, with `texts` and
    `progress` as in `train`.
    """
    options |= {"model": model, "out": out, "memory": memory}
    return run("finetune", files, options, resume, on_event)


@checked
def reinforce(
    model: LanguageModel | Name = None,
    *files: str | Path,
    reward: str | Path | Callable[..., Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    memory: float | None = None,
    on_event: OnEvent = ignore,
    **options: Any,
) -> TrainResult:
    """Train a copy of a model to earn a reward for its replies to the prompts in these files.

    `reward` is "exact", the run of a reward model or a classifier, or a function of the prompt and
    the reply. `options` are those of `mlxgpt reinforce`, with `texts` and `progress` as in `train`.
    """
    options |= {"model": model, "reward": reward, "out": out, "memory": memory}
    return run("reinforce", files, options, resume, on_event)


@checked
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
    return run("translate train", files, options | {"out": out, "memory": memory}, resume, on_event)


@checked
def dry_run(
    *files: str | Path, memory: float | None = None, on_event: OnEvent = ignore, **options: Any
) -> Forecast:
    """What `train` would need for these files and options.

    For the other kinds of run, add `command`: "finetune" or "reinforce", or "translate train".
    """
    command, reward = options.pop("command", "train"), options.get("reward")
    names, options = with_config(files, options | {"memory": memory}, config_types(command))
    options.pop("out", None)
    with with_texts(names, texts_in(options)) as names:
        recipe, memory = recipe_for(command, options, reward), options.pop("memory", None)
        return forecast_run(recipe, names, options, memory, with_warnings(on_event))


def run(command: str, files: Paths, options: Json, resume: bool, on_event: OnEvent) -> TrainResult:
    texts, progress = texts_in(options), options.pop("progress", False)
    reward = options.get("reward")
    files, options = with_config(files, options, config_types(command))
    require_type("progress", progress, bool)
    recipe, (out, memory) = (
        recipe_for(command, options, reward),
        (options.pop(n, None) for n in ("out", "memory")),
    )
    require_type("out", out, str | Path | None)
    with with_texts(files, texts) as names, with_bar(with_warnings(on_event), progress) as listener:
        return run_training(
            recipe, names, options, out, resume, memory, listener, texts is not None
        )


def with_warnings(on_event: OnEvent) -> OnEvent:
    def tell(event: Event) -> None:
        on_event(event)
        if isinstance(event, Warned):
            raise_warning(event.text)

    return tell


def texts_in(options: Json) -> Texts | None:
    require_type("texts", texts := options.pop("texts", None), Texts | None)
    return texts  # type: ignore[no-any-return]


def config_types(command: str) -> Json:
    """The keys that a config file may have, and their types."""
    types = options_for(recipe_for(command, {})) | {"out": str, "memory": float}
    types.pop("loss", None)
    return types | {"model": str} if command in ("finetune", "reinforce") else types


def recipe_for(command: str, options: dict[str, Any], reward: Any = None) -> Recipe[Any]:
    """Takes `model` out of the options, and leaves only the names of `loss` and `reward`.

    `reward` is the one that the caller gave, since that in the options may be a config file's.
    """
    require_choice("command", command, ("train", "finetune", "reinforce", "translate train"))
    if command in ("finetune", "reinforce"):
        require_type("model", model := options.pop("model", None), LanguageModel | Name)
        if command == "finetune":
            return Finetuning(model)
        if (named := options.get("reward")) is not None:
            require_type("reward", named, str | Path | Callable[..., Any])
            options["reward"] = reward_name(named)
        return Reinforcing(model, reward)
    if command == "translate train":
        return Translating()
    require_type("loss", loss := options.get("loss"), Callable[..., Any] | None)
    if loss:
        options["loss"] = getattr(loss, "__name__", type(loss).__name__)
    return Pretraining(loss)
