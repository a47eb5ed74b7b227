"""What training tells its caller on the way, and at the end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from mlxgpt.messages import Caution, Notify


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Warned(Note):
    """A note that is a warning. In Python it is also raised through `warnings`."""


@dataclass(frozen=True)
class Tokenizing:
    """The text is being turned into tokens."""

    fraction_done: float


@dataclass(frozen=True)
class StepReport:
    """What a kind of training says of a step besides its loss."""

    metrics: dict[str, float] = field(default_factory=dict)
    examples: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Stepped:
    step: int
    train_loss: float
    share_done: float
    tokens_per_second: float | None  # unknown until a step has run without being compiled
    seconds_left: float | None
    learning_rate: float = 0.0
    grad_norm: float = 0.0  # before clipping
    # In reinforcement learning: reward, kl and reply_tokens, and a group's best and worst reply.
    metrics: dict[str, float] = field(default_factory=dict)
    examples: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluated:
    step: int
    scores: dict[str, float]  # on held-out data
    sampled: bool = False  # on only a part of it, for the curve


class StopTraining(Exception):
    """Raise it in `on_event` to have the run save and return, as after Ctrl-C."""


Event = Note | Tokenizing | Stepped | Evaluated
OnEvent = Callable[[Event], None]


def notes_to(on_event: OnEvent) -> Notify:
    return lambda text: on_event(Warned(text) if isinstance(text, Caution) else Note(text))


@dataclass(frozen=True)
class TrainResult:
    """How a run stands. Its scores are those of the last step, which need not be the best."""

    run: Path
    finished: bool  # False if it was asked to stop early
    step: int
    parameters: int
    vocab_size: int
    tokens_seen: int
    tokens_per_second: float | None  # leaves out compiling, evaluating and saving
    initial_loss: float | None
    scores: dict[str, float]  # held-out loss and the like, and train_loss
    best_checkpoint: Path | None  # what `--model RUN` uses
    overfitted: bool  # the held-out loss was clearly lower at the best checkpoint
    peak_memory: int  # bytes, measured
    forecast_memory: int
    text: str | None = None  # a sample
    best_scores: dict[str, float] = field(default_factory=dict)  # of the best checkpoint, if any
    initial_scores: dict[str, float] = field(default_factory=dict)  # before any fine-tuning
    trainable_parameters: int = 0  # fewer than `parameters` with LoRA
