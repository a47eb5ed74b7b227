"""Refuse a text that does not fit the model's context, with the code that clients look for."""

from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.web import HttpError

SLICE = 8192  # characters


def too_long(tokens: str, model: LanguageModel, param: str) -> HttpError:
    return HttpError(
        f"In {param}, {tokens} tokens are too many for a context of {model.config.context:,}. "
        "Shorten the text.",
        param,
        "context_length_exceeded",
    )


def refuse_if_far_too_long(text: str, model: LanguageModel, param: str) -> None:
    """Look before the whole is tokenised: a megabyte takes a second, and stops every thread.

    A cut between slices adds a token or two, so only twice the context is surely too much.
    """
    count = 0
    for end in range(SLICE, len(text), SLICE):
        count += len(model.tokenizer.encode(text[end - SLICE : end], allow_special=True))
        if count > 2 * model.config.context:
            raise too_long(f"over {model.config.context:,}", model, param)
