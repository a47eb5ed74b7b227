"""What a kind of training supplies to the driver, and what the driver gives it to work with."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Generic, cast

from mlxgpt.config import TrainConfig
from mlxgpt.data.corpus import Corpus
from mlxgpt.data.dataset import Dataset
from mlxgpt.data.examples import Row, Table
from mlxgpt.data.files import shown
from mlxgpt.data.split import Split, has_own_split
from mlxgpt.distributed.world import World
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.messages import Caution, Notify, first_few, ignore
from mlxgpt.model.base import Loss
from mlxgpt.planning.forecast import MemoryPlan
from mlxgpt.store.checkpoint import Checkpoint
from mlxgpt.store.opening import first_whole
from mlxgpt.store.run import RUNS, Run
from mlxgpt.tokens.batches import BatchOf, coarse_length, example_batches, padded_length
from mlxgpt.tokens.folder import Tokens
from mlxgpt.tokens.prepare import TokenizerPlan, clear, prepare_tokens
from mlxgpt.tokens.short_rows import Shapes
from mlxgpt.tokens.windows import Batch
from mlxgpt.trainer.events import OnEvent, StepReport, Tokenizing, TrainResult, notes_to
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.settings import Options, S
from tokenizer import Tokenizer


class RewardFailed(MlxgptError):
    """A job cannot score its model's replies, or learn from the scores. The run is saved first."""


@dataclass(frozen=True)
class Job:
    """A model, its data, its loss and its scores."""

    model: LanguageModel  # as it is before the first step; a resumed run replaces its weights
    loss_fn: Loss
    batch_at: Callable[[int], Batch]  # every array has a row for each example; one is "inputs"
    # Scores on held-out data, taken so many rows at a time. The lowest "loss", or else the highest
    # "reward", marks the best checkpoint. The flag is set for the run's last evaluation. The last
    # number, n, asks for only every n-th row.
    evaluate: Callable[[int, bool, int], dict[str, float]]
    evaluation_tokens: int  # how many tokens `evaluate` reads, which decides how often it runs
    longest: int  # positions in the longest row
    epoch_rows: int  # in one pass over the training data
    shapes: Shapes | None = None  # of its batches, if they do not depend on their rows
    start: Path | None = None  # the checkpoint that a new run's model came from
    sample: Callable[[], str] | None = None  # a short text for the log, at each evaluation
    finish: Callable[[TrainResult], TrainResult] = lambda result: result  # adds to a finished run's
    default_lr: float = math.inf  # the learning rate to advise if training diverges
    pretrained: bool = False  # If so, it is also scored before its first step.
    passes: Callable[[float], list[str]] = lambda tokens: []  # lines on a run of so many tokens
    # Work on the untrained model, so many rows at a time, that a dry run only allows time for.
    prepare: Callable[[int], None] = lambda rows: None
    preparation_tokens: int = 0
    closing_tokens: int = 0  # of the training data, which the last evaluation reads as well
    samples_itself: bool = False  # Its batches come from the model, so they take time to make.
    report: Callable[[int], StepReport] = lambda step: StepReport()  # on what `batch_at` gave
    reason_to_end: Callable[[], str] = lambda: ""  # before the run's length is reached
    other_bytes: float = 0  # of memory that it holds, besides that for training the model

    def batch_shapes(self, training: TrainConfig) -> Shapes:
        """Those of its batches, or else the largest that one can have."""
        return self.shapes or Shapes.of(training.batch_size, self.longest, 0)

    def plan(self, machine: Machine, training: TrainConfig) -> MemoryPlan:
        rest = replace(machine, budget=machine.budget - self.other_bytes)
        plan = rest.plan(replace(self.model.config, context=self.longest), training)
        if self.shapes and self.shapes.short != self.shapes.long:
            plan = replace(plan, longest=self.longest)  # More of the short rows fit at once.
        return replace(
            plan, peak=plan.peak + self.other_bytes, arrays=plan.arrays + self.other_bytes
        )


def with_steps(settings: S, job: Job) -> S:
    """With the steps that its epochs take, if it has any."""
    if (training := settings.training).epochs is None:
        return settings
    steps = math.ceil(round(training.epochs * math.ceil(job.epoch_rows / training.batch_size), 6))
    return replace(settings, training=replace(training, steps=steps))


@dataclass
class Setup(Generic[S]):
    """What a job is made from."""

    settings: S
    data: Dataset | None  # None if the text is gone, and only the run's tokens are left
    split: Split | None
    run: Run
    world: World
    on_event: OnEvent
    train_tokens: int = 0  # known once `tokens` has been called

    def note(self, text: str) -> None:
        notes_to(self.on_event)(text)

    def tokens(self, tokenizer: Tokenizer | TokenizerPlan, context: int) -> Tokens:
        """The text as ids: the run's own, another run's, or new ones."""
        tokens = self.encode(tokenizer) if self.data else Tokens.open(self.run.tokens)
        try:
            self.require_enough(tokens, context)
        except MlxgptError:
            if not self.run.checkpoints():
                clear(self.run.tokens)  # So few are not worth keeping the run's folder for.
            raise
        self.train_tokens = len(tokens.train)
        self.note(f"Tokens    {len(tokens.train):,} to train on, {len(tokens.held_out):,} held out")
        return tokens

    def batches(self, lengths: Sequence[int], batch_of: BatchOf) -> Callable[[int], Batch]:
        """A run of format 1 keeps the order of examples that it began with."""
        training = self.settings.training
        length_class = coarse_length if self.settings.source.is_format_1 else padded_length
        return example_batches(lengths, batch_of, training.batch_size, training.seed, length_class)

    def own_tokenizer(self) -> Tokenizer | None:
        """That of the run's checkpoints, if it has any."""
        folders = self.run.checkpoints()
        return first_whole(folders, Checkpoint.tokenizer, ignore) if folders else None

    def encode(self, tokenizer: Tokenizer | TokenizerPlan) -> Tokens:
        run = self.run
        others = {*run.folder.parent.glob("*/tokens"), *RUNS.glob("*/tokens")} - {run.tokens}
        return prepare_tokens(
            cast(Corpus, self.data),
            run.tokens,
            tokenizer,
            split=self.split_by_source(),
            overwrite=not run.checkpoints(),
            reuse=sorted(others),
            note=self.note,
            progress=lambda done, total: self.on_event(Tokenizing(done / total)),
        )

    def examples(self) -> tuple[list[Row], list[Row]]:
        """Those to train on, and those to score on."""
        table, split = cast(Table, self.data), cast(Split, self.split)
        return table.rows_in(split.train), table.rows_in(split.valid)

    def split_by_source(self) -> list[Split]:
        """One for each source of a mixture, or else one for all."""
        corpus, split, source = (
            cast(Corpus, self.data),
            cast(Split, self.split),
            self.settings.source,
        )
        spans = [(name, corpus.span(documents)) for name, documents in corpus.sources]
        trained = split.train[-1][1] if split.train else 0
        unseen = [name for name, (start, stop) in spans if trained <= start < stop]
        if unseen and source.held_out_from == "end" and not has_own_split(corpus):
            remedy = "--held-out-from spread trains on some of each."
            self.note(Caution(f"All of {first_few(unseen)} is held out. {remedy}"))
        return [split.within(*span) for _, span in spans] if source.mix else [split]

    def require_enough(self, tokens: Tokens, context: int) -> None:
        source = self.settings.source
        counts = [len(train) for train, _ in tokens.sources] or [len(tokens.train)]
        if (fewest := min(counts)) <= context:
            what = shown(source.files[counts.index(fewest)]) if tokens.sources else "The text"
            percent = 100 * source.held_out
            held = f" once {percent:g}% is held out" if percent else ""
            raise MlxgptError(
                f"{what} has {fewest:,} tokens to train on{held}, and a context of {context:,} "
                f"needs at least {context + 1:,}. Give more text, or lower "
                f"--context{' or --held-out' if percent else ''}."
            )


class Recipe(ABC, Generic[S]):
    """One training command: how it makes its settings, reads its data and builds its job."""

    command: ClassVar[str]  # what follows `mlxgpt`
    settings_type: type[S]

    @abstractmethod
    def begin(
        self, files: Sequence[str], options: Options, machine: Machine, note: Notify
    ) -> tuple[S, Dataset]:
        """A new run's settings and its data. What can be refused without reading is, first."""

    @abstractmethod
    def read(self, settings: S, note: Notify) -> Dataset:
        """The contents of `settings.source.files`."""

    def fitting(self, settings: S, data: Dataset) -> None:
        """Refuse data that a branch of a run with these settings could not learn from."""

    def repeating(self, run: Run, settings: S, note: Notify) -> None:
        """Copy the settings that are not options from the run being repeated."""

    @abstractmethod
    def job(self, setup: Setup[S]) -> Job: ...
