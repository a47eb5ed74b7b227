"""Keep the training text out of a saved page. A vocabulary holds its words and phrases too."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from mlxgpt.data.default import BYTE_LIMIT, is_shakespeare
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.lens.labels import TokenLabels
from mlxgpt.loading import training_tokens
from mlxgpt.paths import model_name

SHORT_TOKEN = 3  # bytes, without the spaces around them: three letters, or one kanji


class PrivateLabels(TokenLabels):
    """A token is shown by its id, unless it is short, special, or part of a text that is public."""

    def __init__(self, model: LanguageModel, prompt: str) -> None:
        super().__init__(model.tokenizer)
        self.public = prompt.encode() + public_text(model)
        self.special = set(model.tokenizer.special_tokens.values())

    def of(self, token: int, after: Sequence[int] = ()) -> str:
        return f"#{token}" if self.hides(token) else super().of(token, after)

    def hides(self, token: int) -> bool:
        piece = self.bytes_of([token]).strip()
        return len(piece) > SHORT_TOKEN and token not in self.special and piece not in self.public


def is_from_hub(model: LanguageModel) -> bool:
    """Then its vocabulary is published, and owes nothing to the user's text."""
    return model.source is not None and model_name(model.source) != str(model.source)


def public_text(model: LanguageModel) -> bytes:
    """The training text, if that is the Shakespeare that `mlxgpt train` takes by default."""
    with suppress(MlxgptError):
        tokens, tokenizer = training_tokens(model), model.tokenizer
        if len(tokens.train) + len(tokens.held_out) < BYTE_LIMIT:
            ids = np.concatenate([tokens.train, tokens.held_out]).tolist()
            text = tokenizer.decode(id for id in ids if id != tokenizer.end_of_text).encode()
            return text if is_shakespeare(text) else b""
    return b""
