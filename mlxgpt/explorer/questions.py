"""Check what the page asks, and word a refusal so that the page can put it in its own language."""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from mlxgpt.errors import MlxgptError, Unanswerable
from mlxgpt.explorer.source import Explored, Subject
from mlxgpt.lens.trace import Overflow
from mlxgpt.records import Json
from tokenizer import TokenizerError

MOST_TOKENS = 64  # more would not be legible, and attention grows with the square
LONGEST_TEXT = 4000  # characters of a prompt or a word, and tokens added to a prompt
ShortText = Annotated[str, Meta(max_length=LONGEST_TEXT)]
TokenId = Annotated[int, Meta(ge=0)]


class ModelQuestion(Struct, kw_only=True):
    trained: bool
    instance: str | None = None
    step: int | None = None


class TextQuestion(ModelQuestion):
    prompt: ShortText
    # The tokens picked since. As text, they might be split in another way.
    added: Annotated[list[TokenId], Meta(max_length=LONGEST_TEXT)]


class MapQuestion(ModelQuestion):
    words: Annotated[list[ShortText | TokenId], Meta(max_length=3)]

    def __post_init__(self) -> None:
        if len(self.words) == 2:
            raise ValueError("`words` has no word, one word, or three for an analogy")


class ChoiceQuestion(TextQuestion, kw_only=True):
    """About the choice between two words for the next token. An empty word is a likely one."""

    expect: ShortText = ""
    rather_than: ShortText = ""
    other: ShortText = ""  # the second prompt, for patching
    off: list[tuple[int, int]] = []  # the layer and the number of each head that is switched off


class NeuronQuestion(TextQuestion, kw_only=True):
    layer: int
    position: int


class PassagesQuestion(ModelQuestion, kw_only=True):
    layer: int
    neuron: int


Q = TypeVar("Q", bound=ModelQuestion)


def describe_error(error: MlxgptError | TokenizerError) -> Json:
    if isinstance(error, Unanswerable):
        return {"error": str(error), "code": error.code, **error.values}
    return {"error": str(error)} | ({"code": "overflow"} if isinstance(error, Overflow) else {})


def read_question(request: Json, kind: type[Q]) -> Q:
    try:
        question = msgspec.convert(request, kind)
        msgspec.json.encode(question)  # `convert` takes any string, even one that is not Unicode.
    except msgspec.ValidationError as error:
        reason = f"{error}."
        if reason.startswith(f"Expected `str` of length <= {LONGEST_TEXT}"):
            raise Unanswerable("too_long", reason, most=LONGEST_TEXT) from error
        if reason.startswith(f"Expected `array` of length <= {LONGEST_TEXT}"):
            raise Unanswerable("too_many", reason, most=LONGEST_TEXT) from error
        raise MlxgptError(reason) from error
    except UnicodeEncodeError as error:
        reason = "The text holds half of a character (a lone surrogate). Delete it."
        raise Unanswerable("surrogate", reason) from error
    return question


def subject_for(source: Explored, question: ModelQuestion) -> Subject:
    """A question that names its model is never answered by another."""
    instance, step = source.opened.instance, source.opened.model.step
    if question.instance not in (None, instance) or question.step not in (None, step):
        raise Unanswerable("changed", "The model has changed. Ask /api/model again.")
    return source.subject(question.trained)


def known_ids(ids: list[int], subject: Subject, field: str) -> list[int]:
    if max(ids, default=0) >= (size := subject.labels.tokenizer.vocab_size):
        raise MlxgptError(f"The token ids in `{field}` must be from 0 to {size - 1}.")
    return ids


def most_tokens(subject: Subject) -> int:
    return min(subject.network.config.context, MOST_TOKENS)


def text_ids(subject: Subject, question: TextQuestion) -> list[int]:
    """The prompt's ids and those added since. The page shows the last `most_tokens` of them."""
    return subject.prompt_ids(question.prompt) + known_ids(question.added, subject, "added")
