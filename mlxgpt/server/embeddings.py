"""/v1/embeddings: the mean of each text's last hidden states, scaled to a length of 1."""

import base64
from dataclasses import dataclass

import numpy as np

from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.request import Request
from mlxgpt.records import Json
from mlxgpt.server.bodies import MOST_INPUTS, EmbeddingBody, read_body, texts_or_ids
from mlxgpt.server.context import refuse_if_far_too_long, too_long
from mlxgpt.tokens.foreign import opening_ids
from mlxgpt.web import HttpError
from tokenizer import Tokenizer

ANY_ID = 2**31
EDGE = 3  # ids at either end, which may split otherwise if they were cut from a longer text


@dataclass(frozen=True)
class PendingEmbeddings:
    body: EmbeddingBody
    requests: list[Request]

    def response(self, model_name: str) -> Json:
        data = [
            {"object": "embedding", "index": index, "embedding": self.encoded(request.embedding)}
            for index, request in enumerate(self.requests)
        ]
        tokens = sum(len(request.prompt) for request in self.requests)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": model_name, "usage": usage}

    def encoded(self, vector: np.ndarray) -> str | list[float]:
        unit = (vector / (np.linalg.norm(vector) or 1)).astype("<f4")
        if self.body.encoding_format == "base64":
            return base64.b64encode(unit.tobytes()).decode()
        return list(unit.tolist())


def embeddings(raw: bytes, model: LanguageModel) -> PendingEmbeddings:
    body, config = read_body(raw, EmbeddingBody), model.config
    if body.dimensions not in (None, config.width):
        reason = f"This model's embeddings have {config.width} dimensions. Leave dimensions out."
        raise HttpError(reason, "dimensions")
    # LangChain sends the ids of OpenAI's tokenizer unless it is told not to. Here they spell
    # nonsense, whose embedding would look like any other.
    for_openai, requests = str(body.model).startswith("text-embedding-"), []
    for index, given in enumerate(texts_or_ids(body.input, ANY_ID, MOST_INPUTS, "input")):
        param = "input" if isinstance(body.input, str) else f"input[{index}]"
        if isinstance(given, str):
            refuse_if_far_too_long(given, model, param)
        ids = opening_ids(model.tokenizer, given) if isinstance(given, str) else given
        if len(ids) > config.context:
            raise too_long(f"{len(ids):,}", model, param)
        if ids is given and (for_openai or not are_own_ids(ids, model.tokenizer)):
            raise HttpError(
                "These ids in input are for another model's tokenizer. Send the text itself. "
                "In LangChain, give OpenAIEmbeddings check_embedding_ctx_length=False.",
                "input",
            )
        requests.append(Request(ids or [model.start], pooling="mean"))
    return PendingEmbeddings(body, requests)


def are_own_ids(ids: list[int], tokenizer: Tokenizer) -> bool:
    """Whether this tokenizer splits their text into the same ids."""
    if max(ids) >= tokenizer.vocab_size:
        return False
    text, middle = tokenizer.decode(ids), as_letters(ids[EDGE:-EDGE])
    return any(
        middle in as_letters(tokenizer.encode(text, allow_special=allowed))
        for allowed in (False, True)
    )


def as_letters(ids: list[int]) -> str:
    """So that `in` can look for a run of them."""
    return "".join(map(chr, ids))
