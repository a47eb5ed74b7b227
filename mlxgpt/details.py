"""What a trained model carries besides its shape and its weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mlxgpt.config import ModelConfig, SampleConfig
from mlxgpt.errors import MlxgptError

# What a model may have defaults of its own for. generation_config.json has the same names.
MODEL_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")


@dataclass(frozen=True)
class NotesPrompt:
    """How a question is put to a model together with passages from notes."""

    system: str
    form: str  # the user's message, with {notes} and {question}
    size: int  # the most bytes of notes
    # Sentences go from the worst to the best. Otherwise they keep their order in each passage, and
    # the best two are repeated at the end.
    by_rank: bool
    examples: tuple[tuple[str, str, str], ...] = ()  # notes, a question and its answer, to go first


@dataclass(frozen=True)
class ModelDetails:
    """How to use a trained model. Every checkpoint and export carries them."""

    start: int | None = None  # the id that stands for an empty prompt
    context: int | None = None  # the most tokens in a row that it was fine-tuned on
    prompt_end: str | None = None  # what fine-tuning put between each prompt and its completion
    labels: tuple[str, ...] | None = None  # a classifier's, in the order of its head's rows
    stop: tuple[int, ...] | None = None  # ids that end a text, besides the tokenizer's own
    chat_template: str | None = None  # in Jinja, as transformers has it
    sampling: dict[str, int | float] | None = None  # what its publisher recommends
    notes_prompt: NotesPrompt | None = None  # if it was trained to read notes

    def stops(self, end_of_text: int | None) -> list[int]:
        """Every id that ends a text, given the tokenizer's."""
        return [id for id in dict.fromkeys([*(self.stop or ()), end_of_text]) if id is not None]

    def misfits(self, config: ModelConfig) -> list[str]:
        """The fields that cannot be true of this model."""
        fits = {
            "start": 0 <= (self.start or 0) < config.vocab_size,
            "context": self.context is None or 1 <= self.context <= config.context,
            "stop": all(0 <= token < config.vocab_size for token in self.stop or ()),
            "labels": len(self.labels or ()) == config.classes,
            "sampling": is_sampling(self.sampling or {}),
        }
        return [name for name in fits if not fits[name]]


@dataclass(frozen=True)
class BaseModel:
    """The frozen model that an adapter belongs to."""

    name: str  # a hub name or, once it is loaded, the folder
    digest: str  # of its weights' files
    revision: str | None = None  # the hub's commit
    relative: str | None = None  # the folder's path from a checkpoint


def is_sampling(settings: Mapping[str, Any]) -> bool:
    """Whether these can be a model's defaults."""
    try:
        return settings.keys() <= set(MODEL_SAMPLING) and bool(SampleConfig(**settings))
    except MlxgptError:
        return False
