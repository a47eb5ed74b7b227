"""What a kind of training supplies to the driver, and what the driver gives it to work with."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, cast

from mlxgpt.distributed.world import World
from mlxgpt.errors import MlxgptError
from mlxgpt.examples.tables import Table
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.messages import Notify
from mlxgpt.model.loss import Loss
from mlxgpt.store.run import RUNS, Run
from mlxgpt.text.documents import Corpus
from mlxgpt.tokens.folder import Tokens
from mlxgpt.tokens.prepare import TokenizerPlan, clear, prepare_tokens
from mlxgpt.tokens.windows import Batch
from mlxgpt.trainer.events import Note, OnEvent, Tokenizing, TrainResult
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.settings import Options, S
from tokenizer import Tokenizer

Data = Corpus | Table


@dataclass(frozen=True)
class Job:
    """A model, its data, its loss and its scores."""

    model: LanguageModel  # as it is before the first step; a resumed run replaces its weights
    loss_fn: Loss
    batch_at: Callable[[int], Batch]  # every array has a row for each example; one is "inputs"
    # Scores on held-out data, taken so many rows at a time. The lowest "loss" marks the best
    # checkpoint. The flag is set for the run's last evaluation.
    evaluate: Callable[[int, bool], dict[str, float]]
    evaluation_tokens: int  # how many tokens `evaluate` reads, which decides how often it runs
    longest: int  # positions in the longest row
    sample: Callable[[], str] | None = None  # a short text for the log, at each evaluation
    finish: Callable[[TrainResult], TrainResult] = lambda result: result  # adds to a finished run's
    default_lr: float = math.inf  # the learning rate to advise if training diverges


@dataclass
class Setup(Generic[S]):
    """What a job is made from."""

    settings: S
    data: Data | None  # None if the text is gone, and only the run's tokens are left
    run: Run
    world: World
    on_event: OnEvent

    def note(self, text: str) -> None:
        self.on_event(Note(text))

    def tokens(self, tokenizer: Tokenizer | TokenizerPlan, context: int) -> Tokens:
        """The text as ids: the run's own, another run's, or new ones."""
        tokens = self.encode(tokenizer) if self.data else Tokens.open(self.run.tokens)
        if len(tokens.train) <= context:
            if not self.run.checkpoints():
                clear(self.run.tokens)  # So few are not worth keeping the run's folder for.
            raise self.too_little_text(len(tokens.train), context)
        self.note(f"Tokens    {len(tokens.train):,} to train on, {len(tokens.held_out):,} held out")
        return tokens

    def encode(self, tokenizer: Tokenizer | TokenizerPlan) -> Tokens:
        run = self.run
        others = {*run.folder.parent.glob("*/tokens"), *RUNS.glob("*/tokens")} - {run.tokens}
        return prepare_tokens(
            cast(Corpus, self.data),
            run.tokens,
            tokenizer,
            held_out=self.settings.source.held_out,
            overwrite=not run.checkpoints(),
            reuse=sorted(others),
            note=self.note,
            progress=lambda done, total: self.on_event(Tokenizing(done / total)),
        )

    def too_little_text(self, tokens: int, context: int) -> MlxgptError:
        percent = 100 * self.settings.source.held_out
        held = f" once {percent:g}% is held out" * bool(percent)
        option = " or --held-out" * bool(percent)
        return MlxgptError(
            f"The text has {tokens:,} tokens to train on{held}, and a context of {context:,} needs "
            f"at least {context + 1:,}. Give more text, or lower --context{option}."
        )


class Recipe(ABC, Generic[S]):
    """One training command: how it makes its settings, reads its data and builds its job."""

    command: ClassVar[str]  # what follows `mlxgpt`
    settings_type: type[S]
    not_options: ClassVar[tuple[str, ...]]  # settings that the recipe works out by itself

    @abstractmethod
    def begin(
        self, files: Sequence[str], options: Options, machine: Machine, note: Notify
    ) -> tuple[S, Data]:
        """A new run's settings and its data. What can be refused without reading is, first."""

    @abstractmethod
    def read(self, settings: S, note: Notify) -> Data:
        """The contents of `settings.source.files`."""

    @abstractmethod
    def job(self, setup: Setup[S]) -> Job: ...
