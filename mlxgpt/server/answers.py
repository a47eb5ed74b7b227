"""Write what was asked, a token at a time, and put it in the API's form."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field

from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.prefix_cache import PrefixCache
from mlxgpt.generation.scoring import TokenScore, scores_from, token_scores
from mlxgpt.records import Json
from mlxgpt.server.requests import Asked
from mlxgpt.tokens.foreign import prefix_of
from tokenizer import Tokenizer

Scored = TokenScore | int  # The first token of a prompt has no score.


@dataclass
class Piece:
    """Some of one choice."""

    index: int
    text: str = ""
    tokens: list[Scored] = field(default_factory=list)
    finish_reason: str | None = None
    offset: int = 0  # characters of the choice before this piece


def pieces_of(
    asked: Asked, model: LanguageModel, cache: PrefixCache
) -> Generator[Piece, None, None]:
    """Each `next` does a little work, so that several requests can take turns."""
    tokenizer, top = model.tokenizer, asked.logprobs
    for index, row in enumerate(asked.rows):
        yield (opening := echo_of(index, [ids[0] for ids in row.choices], asked, model))
        offset, scored = len(opening.text), 0
        with closing(cache.write(model.gpt, row)) as written:
            for text, logits in written:
                piece = Piece(index, text, offset=offset)
                if top is not None and (new := row.ids[scored:]):
                    piece.tokens += scores_from(logits, new, top, tokenizer.vocab_size)
                offset, scored = offset + len(text), len(row.ids)
                yield piece
        yield Piece(index, finish_reason="stop" if row.stopped else "length")


def echo_of(index: int, ids: list[int], asked: Asked, model: LanguageModel) -> Piece:
    if not asked.echo:
        return Piece(index)
    tokenizer, prefix = model.tokenizer, prefix_of(model.tokenizer)
    unseen = len(prefix) if ids[: len(prefix)] == prefix else 0  # The client did not type these.
    piece = Piece(index, tokenizer.decode(ids[unseen:]))
    if asked.logprobs is not None:
        (scores,) = token_scores(model.gpt, [ids], tokenizer.vocab_size, asked.logprobs)
        piece.tokens = [ids[0], *scores][unseen:]  # type: ignore[assignment]
    return piece


def joined(pieces: Iterable[Piece]) -> list[Piece]:
    choices: dict[int, Piece] = {}
    for piece in pieces:
        whole = choices.setdefault(piece.index, Piece(piece.index))
        whole.text += piece.text
        whole.tokens += piece.tokens
        whole.finish_reason = piece.finish_reason
    return list(choices.values())


def choice_of(piece: Piece, asked: Asked, tokenizer: Tokenizer, opening: bool = True) -> Json:
    """`opening` is false for the pieces of a stream that follow a choice's first."""
    choice: Json = {"index": piece.index, "logprobs": None, "finish_reason": piece.finish_reason}
    if asked.logprobs is not None:
        choice["logprobs"] = (chat_logprobs if asked.chat else text_logprobs)(piece, tokenizer)
    if not asked.chat:
        return choice | {"text": piece.text}
    message = ({"role": "assistant"} if opening else {}) | {"content": piece.text}
    return choice | {"delta" if asked.stream else "message": message}


def name_of(id: int, tokenizer: Tokenizer) -> str:
    """A token that is part of a character is written as OpenAI writes it."""
    token = tokenizer.token_bytes(id)
    try:
        return token.decode()
    except UnicodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token)


def text_logprobs(piece: Piece, tokenizer: Tokenizer) -> Json:
    found: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
    offset, decoder = piece.offset, tokenizer.decoder()
    for token in piece.tokens:
        id, log_prob, top = (token, None, []) if isinstance(token, int) else token
        listed = {name_of(other, tokenizer): value for other, value in [*top, (id, log_prob)]}
        entries = (name_of(id, tokenizer), log_prob, None if log_prob is None else listed, offset)
        for column, entry in zip(found.values(), entries, strict=True):
            column.append(entry)
        offset += len(decoder.feed(id))
    return found


def chat_logprobs(piece: Piece, tokenizer: Tokenizer) -> Json:
    def entry(id: int, log_prob: float) -> Json:
        return {
            "token": name_of(id, tokenizer),
            "logprob": log_prob,
            "bytes": [*tokenizer.token_bytes(id)],
        }

    scores = (token for token in piece.tokens if isinstance(token, TokenScore))
    return {
        "content": [
            entry(id, p) | {"top_logprobs": [entry(*t) for t in top]} for id, p, top in scores
        ]
    }


def usage_of(asked: Asked) -> Json:
    read, written = sum(map(len, asked.prompts)), sum(len(row.ids) for row in asked.rows)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
