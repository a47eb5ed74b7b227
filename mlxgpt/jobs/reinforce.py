"""`mlxgpt reinforce`: its settings, its prompts and its reward. The algorithm is in grpo.py."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Annotated, cast

import mlx.core as mx

from mlxgpt.bounds import require
from mlxgpt.data.collector import Wanted
from mlxgpt.data.dataset import Dataset, read_table
from mlxgpt.data.examples import Kind, Table
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.adapt import adapted
from mlxgpt.jobs.finetune_settings import LORA_LR_RATIO
from mlxgpt.jobs.fitting import require_fit
from mlxgpt.jobs.reinforce_job import reinforce_job
from mlxgpt.jobs.rewards import (
    CHOICES,
    EXACT,
    FUNCTION,
    Reward,
    RewardFunction,
    reward_for,
)
from mlxgpt.jobs.tuning import TuningRecipe, TuningSettings, dated, is_checkpoint, lasting_name
from mlxgpt.loading import Name, loaded, with_bits
from mlxgpt.messages import Notify, ignore
from mlxgpt.model.build import trainable_weights
from mlxgpt.presets import REINFORCING
from mlxgpt.store.run import Run
from mlxgpt.trainer.job import Job, Setup
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.settings import DataConfig, Options, given, with_options
from mlxgpt.traits import Trait
from tokenizer import Tokenizer

PROMPTS = Wanted((Kind.ROLLOUT,), Kind.COMPLETION, lines=True, own_split=True)
GROUP, PROMPTS_A_STEP, KL, MAX_TOKENS = 8, 4, 0.05, 64
SPARE_TOKENS = 8  # beyond the longest exact answer, for the reply to end in
# A policy gradient is noisy, so the rate is under a third of that for fine-tuning.
LR_TIMES_WIDTH, HIGHEST_LR = 0.023, 3.9e-5


@dataclass(frozen=True)
class ReinforceSettings(TuningSettings):
    reward: Annotated[str, Trait.RESUMABLE] = ""
    label: str | None = None  # the classifier's, whose probability is the reward
    group: int = GROUP  # replies to each prompt
    kl: float = KL  # beta
    max_tokens: int = MAX_TOKENS

    def __post_init__(self) -> None:
        super().__post_init__()
        require("group", self.group, 2, 1024)
        require("kl", self.kl, 0, 100, kind=float)
        require("max_tokens", self.max_tokens, 1, 1_000_000)
        if (rows := self.training.batch_size) % self.group:
            raise MlxgptError(
                f"A batch of {rows} replies cannot be made of groups of {self.group}. "
                f"Give --batch-size a multiple of {self.group}."
            )

    @property
    def run_name(self) -> str:
        return "reinforced"


class Reinforcing(TuningRecipe[ReinforceSettings]):
    command, settings_type = "reinforce", ReinforceSettings

    def __init__(
        self, model: LanguageModel | Name = None, reward: str | RewardFunction | None = None
    ) -> None:
        """`reward` is what this very command names, and not what a run or a config file does."""
        super().__init__(model)
        self.given_reward = reward
        self.reward: Reward | None = None  # from `begin` on

    def begin(
        self, files: Sequence[str], options: Options, machine: Machine, note: Notify
    ) -> tuple[ReinforceSettings, Dataset]:
        if not files:
            raise MlxgptError("Name a file of prompts, or give --resume to continue a run.")
        if not options.get("reward"):
            raise MlxgptError(f"Say what is to be rewarded. Give --reward {CHOICES}.")
        require("group", group := given(options).get("group", GROUP), 2, 1024)
        options = {"batch_size": PROMPTS_A_STEP * group} | given(options)
        unsettled = ReinforceSettings(REINFORCING, DataConfig(files=tuple(files)), "", context=2)
        settings = with_options(unsettled, options)
        data = self.read(settings, note)
        self.reward = reward_for(settings.reward, settings.label, self.given_reward)
        self.model = newest_to_reinforce() if self.model is None else self.model
        config, tokenizer = self.outline()
        if config.classes or config.family == "transformer":
            raise MlxgptError("That model does not write replies. Give --model one that does.")
        ratio = LORA_LR_RATIO if settings.lora else 1
        defaults = {
            "context": config.context,
            "learning_rate": float(f"{ratio * min(LR_TIMES_WIDTH / config.width, HIGHEST_LR):.2g}"),
            "max_tokens": longest_answer(data, tokenizer) if settings.reward == EXACT else None,
        }
        settings = with_options(settings, defaults | options)
        require("context", settings.context, 2, config.context)
        longest = len(tokenizer.encode(max((row.text for row in data.rows), key=len)))
        name = self.model.source if isinstance(self.model, LanguageModel) else self.model
        typed = {"model": name, **options}
        require_fit(self.command, settings, config, longest + settings.max_tokens, typed, machine)
        self.base = base = loaded(self.model, note, bits=settings.bits)
        if base.source is None:
            raise MlxgptError("A run keeps the model that it starts from. Export this one first.")
        half = settings.lora and base.gpt.precision != mx.float32
        found = {
            "model": lasting_name(base if is_checkpoint(base) else self.model),
            "date": date.today().isoformat(),
            "precision": "bfloat16" if half else None,
        }
        note(f"Training {base.name} by reinforcement learning.")
        return with_options(settings, found | self.repeated | options), data

    def read(self, settings: ReinforceSettings, note: Notify) -> Table:
        table = read_table(settings.source.files, settings.source, PROMPTS, note)
        for row in table.rows if settings.reward == EXACT else ():
            if "expected" not in row.cells:
                raise row.error(
                    "--reward exact needs the answer to each prompt. Give a table with the columns "
                    "prompt and answer."
                )
        return table

    def job(self, setup: Setup[ReinforceSettings]) -> Job:
        settings, run = setup.settings, setup.run
        before = str(run.record().settings["reward"]) if run.exists() else settings.reward
        if not is_same_reward(before, settings.reward):
            raise MlxgptError(
                f"{run.folder} was started with the reward {before}, and cannot continue with "
                "another. Leave out --reward, or continue in a new run with --from."
            )
        reward = self.reward or reward_for(settings.reward, settings.label, self.given_reward)
        is_new = self.base is not None
        first = self.base or loaded(start_of(run, settings), ignore, bits=settings.bits)
        source, model, self.base = first.source, to_train(first, settings), None
        start = trainable_weights(model.network)
        if not is_new:
            del first, model  # before the run's own weights are loaded
            model = to_train(self.base_to_resume(setup), settings)
        job = reinforce_job(setup, dated(model, settings), start, reward)
        return replace(job, start=source)


def is_same_reward(before: str, now: str) -> bool:
    """A function may have been mended, and its file or a reward model may have been moved."""
    old, new = map(FUNCTION.fullmatch, (before, now))
    if old and new:
        return old[2] == new[2]
    return before == now or (
        Path(before).parts[-3:] == Path(now).parts[-3:] and not Path(before).exists()
    )


def to_train(base: LanguageModel, settings: ReinforceSettings) -> LanguageModel:
    """A copy that is asked, and that ends its replies, just as the original does."""
    bits, training = with_bits(base.config, settings.bits).bits, settings.training
    dtype = getattr(mx, training.precision)
    model = adapted(base, (), (), settings.lora, bits, dtype, training.seed)
    context = min(settings.context, model.config.context)
    return replace(model, details=replace(base.details, context=context))


def start_of(run: Run, settings: ReinforceSettings) -> Name:
    """The model that the KL is measured from. A branch keeps its parent's."""
    parent = [Run(Path(settings.branch_from).parents[1]).start] if settings.branch_from else []
    return next((kept for kept in (run.start, *parent) if kept.is_dir()), settings.model)


def longest_answer(table: Table, tokenizer: Tokenizer) -> int:
    return max(len(tokenizer.encode(row["expected"])) for row in table.rows) + SPARE_TOKENS


def newest_to_reinforce() -> Path:
    newest = Run.newest(trained=True)
    record = newest.record()
    if record.command == "reinforce" or cast(list[str], record.settings.get("labels")):
        what = "was itself reinforced" if record.command == "reinforce" else "writes no replies"
        raise MlxgptError(f"The newest run, {newest.folder}, {what}. Name the model with --model.")
    return newest.folder
