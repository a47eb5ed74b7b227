"""What `--reward` names: the row's answer, a reward model, a classifier, or a Python function."""

import inspect
import json
import math
import re
import runpy
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, SupportsFloat, cast

import numpy as np

from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.labels import Labeller
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.prompts import Prompt
from mlxgpt.loading import find_checkpoints, load
from mlxgpt.messages import first_few, ignore
from mlxgpt.model.classifier import Classifier
from mlxgpt.paths import path_of
from mlxgpt.tokens.labels import plain_label
from mlxgpt.tokens.rewards import encode_turns
from mlxgpt.trainer.job import RewardFailed

Reward = Callable[[Sequence[Prompt], Sequence[str]], list[float]]  # for each prompt and its reply
RewardFunction = Callable[..., Any]

EXACT = "exact"
FUNCTION = re.compile(r"(.+\.py):(\w+)", re.DOTALL)
FROM_PYTHON = "python.py"  # what a run stores in place of a file, for a function that was passed
LARGEST = 1e6  # A larger reward would overflow the gradient's norm.
NO_LABEL = "Leave it out or, if it comes from an earlier run, give --label ''"
CHOICES = "exact, a reward model's run, a classifier's run, or FILE.py:FUNCTION"


def reward_name(reward: str | Path | RewardFunction) -> str:
    """As a run stores it: with a path that is absolute, and a run as its best checkpoint."""
    if callable(reward):
        name = re.sub(r"\W", "", getattr(reward, "__name__", type(reward).__name__))
        return f"{FROM_PYTHON}:{name}"
    if (reward := str(reward)).lower() == EXACT:
        return EXACT
    if named := FUNCTION.fullmatch(reward):
        return f"{path_of(named[1]).absolute()}:{named[2]}"
    if reward.endswith(".py"):
        raise MlxgptError(f"Name the function too, as in --reward {reward}:score")
    if not path_of(reward).is_dir():
        raise MlxgptError(f"--reward is {reward!r}, and there is no such run. Give {CHOICES}.")
    return str(next(iter(find_checkpoints(reward)), path_of(reward)).absolute())


def reward_for(name: str, label: str | None, given: str | RewardFunction | None) -> Reward:
    """`name` may come from a stored run or a config file. Code runs only if it was `given`."""
    label = label or None
    if label is not None and (name == EXACT or FUNCTION.fullmatch(name)):
        raise MlxgptError(f"--label is for a reward that is a classifier. {NO_LABEL}")
    if name == EXACT:
        return exact_rewards
    if not (named := FUNCTION.fullmatch(name)):
        return model_reward(load(name, note=ignore), label)
    if given is None or reward_name(given) != name:
        remedy = f"If you trust that file, add: --reward {shlex.quote(name)}"
        raise MlxgptError(
            f"The reward is the function {named[2]}, and code runs only if this command names it. "
            + ("Give it as `reward` again." if named[1] == FROM_PYTHON else remedy)
        )
    return function_reward(given if callable(given) else function_in(Path(named[1]), named[2]))


def exact_rewards(prompts: Sequence[Prompt], replies: Sequence[str]) -> list[float]:
    pairs = zip(prompts, replies, strict=True)
    return [float(reply.strip() == prompt.row["expected"].strip()) for prompt, reply in pairs]


def model_reward(model: LanguageModel, label: str | None) -> Reward:
    """A reward model's score, or the probability that a classifier gives the label."""
    labels = model.details.labels or ()
    if not labels:
        raise MlxgptError(
            f"{model.name} is neither a reward model nor a classifier. Make one with: "
            "mlxgpt finetune PREFERENCES --reward-model"
        )
    if model.is_reward_model and label is not None:
        raise MlxgptError(f"--label is for a classifier, and this is a reward model. {NO_LABEL}")
    known = list(map(plain_label, labels))
    if not model.is_reward_model and plain_label(label or "") not in known:
        names = first_few([*map(repr, labels)], 10)
        raise MlxgptError(f"The reward is a classifier. Give --label one of its labels: {names}.")
    labeller, tokenizer = Labeller(cast(Classifier, model.gpt)), model.tokenizer

    def rewards(prompts: Sequence[Prompt], replies: Sequence[str]) -> list[float]:
        pairs = list(zip(prompts, replies, strict=True))
        if label is None:
            turns = [(prompt.row.messages, reply) for prompt, reply in pairs]
            found = labeller.logits(encode_turns(turns, tokenizer, model.context, ignore))[:, 0]
        else:
            texts = [prompt.text + reply if prompt.continues else reply for prompt, reply in pairs]
            log_probs = labeller(
                encode_turns([((), t) for t in texts], tokenizer, model.context, ignore)
            )
            found = np.exp(log_probs[:, known.index(plain_label(label))])
        return list(map(float, found))

    return rewards


def function_in(path: Path, name: str) -> RewardFunction:
    if not path.is_file():
        raise MlxgptError(f"{path} does not exist. Give --reward {CHOICES}.")
    try:
        names = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise MlxgptError(f"{path} could not be run: {error!r:.300}. Fix it.") from error
    if not callable(function := names.get(name)):
        raise MlxgptError(f"{path} has no function called {name}. Define {name}(prompt, reply).")
    return cast(RewardFunction, function)


def function_reward(function: RewardFunction) -> Reward:
    """It is called as f(prompt, reply), with the row as a third argument if it takes one."""
    if not (takes_row := takes(function, 3)) and not takes(function, 2):
        raise MlxgptError("A reward function takes (prompt, reply), or (prompt, reply, row).")

    def reward(prompt: Prompt, reply: str) -> float:
        call = partial(function, prompt.text, reply)
        fault = prompt.row.error(f"for the reply {reply!r:.100}, the reward function")
        try:
            value = call(as_written(prompt)) if takes_row else call()
            number = float(value) if isinstance(value, SupportsFloat) else math.nan
        except (Exception, SystemExit) as error:
            raise RewardFailed(f"{fault} raised {error!r:.300}. Fix it.") from error
        if not abs(number) <= LARGEST:
            remedy = f"It has to be a number between ±{LARGEST:,.0f}."
            raise RewardFailed(f"{fault} returned {value!r:.60}. {remedy}")
        return number

    return lambda prompts, replies: list(map(reward, prompts, replies))


def takes(function: RewardFunction, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def as_written(prompt: Prompt) -> Any:
    """The row with the columns that its file gave it. A line of text has only `prompt`."""
    cells = prompt.row.cells
    return json.loads(cells["fields"]) if "fields" in cells else {"prompt": prompt.text}
