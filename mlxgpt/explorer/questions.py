"""Check what the page asks, and word a refusal so that the page can put it in its own language."""

from mlxgpt.errors import MlxgptError
from mlxgpt.explorer.source import Explored, Subject
from mlxgpt.lens.trace import Overflow
from mlxgpt.records import Json
from tokenizer import TokenizerError
from tokenizer.errors import utf8

LONGEST_TEXT = 4000  # characters of a prompt or a word, and tokens added to a prompt


class Unanswerable(MlxgptError):
    """A refusal that a user of the page can meet. `code` is its key in the page's `problems`."""

    def __init__(self, code: str, reason: str, **values: object) -> None:
        super().__init__(reason)
        self.code, self.values = code, values


def describe_error(error: MlxgptError | TokenizerError) -> Json:
    if isinstance(error, Unanswerable):
        return {"error": str(error), "code": error.code, **error.values}
    return {"error": str(error)} | ({"code": "overflow"} if isinstance(error, Overflow) else {})


def subject_for(source: Explored, request: Json) -> Subject:
    """A question that names its model is never answered by another."""
    if not isinstance(trained := request.get("trained"), bool):
        raise MlxgptError("`trained` must be true or false.")
    served = {"instance": source.opened.instance, "step": source.opened.model.step}
    if any(request.get(key, value) != value for key, value in served.items()):
        raise Unanswerable("changed", "The model has changed. Ask /api/model again.")
    return source.subject(trained)


def requested_text(request: Json, subject: Subject) -> tuple[str, list[int]]:
    """The prompt, and the tokens picked since. As text, those might be split in another way."""
    return checked_text(request.get("prompt")), requested_ids(request.get("added"), subject)


def checked_text(text: object) -> str:
    if not isinstance(text, str) or len(text) > LONGEST_TEXT:
        reason = f"Give a text of at most {LONGEST_TEXT:,} characters."
        raise Unanswerable("too_long", reason, most=LONGEST_TEXT)
    try:
        utf8(text)
    except TokenizerError as error:
        raise Unanswerable("surrogate", str(error)) from error
    return text


def requested_ids(ids: object, subject: Subject) -> list[int]:
    size = subject.labels.tokenizer.vocab_size
    if not isinstance(ids, list) or len(ids) > LONGEST_TEXT:
        reason = f"Give a list of at most {LONGEST_TEXT:,} token ids."
        raise Unanswerable("too_many", reason, most=LONGEST_TEXT)
    if not all(type(token) is int and 0 <= token < size for token in ids):
        raise MlxgptError(f"Token ids must be whole numbers from 0 to {size - 1}.")
    return ids
