"""Put what the engine generates in the API's form: a whole choice, or a chunk of one."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from mlxgpt.generation.call_forms import ToolCall
from mlxgpt.generation.reply import ReplyParser
from mlxgpt.generation.request import TokenScore
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.records import Json
from mlxgpt.server.bodies import ChatBody
from mlxgpt.server.worker import Delta
from tokenizer import Tokenizer


@dataclass(frozen=True)
class Echo:
    """A prompt that is given back before its completion."""

    text: str
    added: int = 0  # tokens that were put before the text, such as a begin token


class TextChoice:
    def __init__(self, request: TextRequest, echo: Echo | None) -> None:
        self.request, self.echo, self.tokenizer = request, echo, request.tokenizer
        self.decoder, self.offset = self.tokenizer.decoder(), 0  # characters before the next token

    def format(self, delta: Delta) -> Json | None:
        echo, self.echo = self.echo, None  # It goes into the first chunk only.
        return {
            "index": delta.index,
            "text": echo.text + delta.text if echo else delta.text,
            "logprobs": None if self.request.top is None else self.logprobs(echo, delta.scores),
            "finish_reason": delta.finish_reason,
        }

    def logprobs(self, echo: Echo | None, scores: Sequence[TokenScore]) -> Json:
        """Four lists, each with one entry for every token."""
        ids, offsets = [score.id for score in scores], []
        unscored: list[None] = []
        if echo:
            offsets = self.prompt_offsets(echo)
            # Nothing comes before the first token, so it has no score.
            ids, unscored = self.request.prompt + ids, [None]
        offsets += self.offsets([score.id for score in scores])
        scores = [*self.request.target_scores, *scores] if echo else scores
        return {
            "tokens": [name_of(id, self.tokenizer) for id in ids],
            "token_logprobs": unscored + [score.log_prob for score in scores],
            "top_logprobs": unscored + [self.likeliest(score) for score in scores],
            "text_offset": offsets,
        }

    def likeliest(self, score: TokenScore) -> Json:
        listed = [*score.top, (score.id, score.log_prob)]
        return {name_of(id, self.tokenizer): log_prob for id, log_prob in listed}

    def offsets(self, ids: Sequence[int]) -> list[int]:
        offsets = []
        for id in ids:
            offsets.append(self.offset)
            self.offset += len(self.decoder.feed(id))
        return offsets

    def prompt_offsets(self, echo: Echo) -> list[int]:
        offsets = self.offsets(self.request.prompt[echo.added :])
        # SentencePiece's first token has a space that the text does not.
        surplus, self.offset = max(self.offset - len(echo.text), 0), len(echo.text)
        return [0] * echo.added + [max(offset - surplus, 0) for offset in offsets]


class ChatChoice:
    def __init__(self, request: TextRequest, parser: ReplyParser, body: ChatBody) -> None:
        self.request, self.parser, self.body = request, parser, body
        self.begun, self.calls_sent = False, 0

    def format(self, delta: Delta) -> Json | None:
        """None if the parser holds all of this text back, as it does in the middle of a call."""
        message = self.message(delta)
        if not (message or delta.scores or delta.finish_reason):
            return None
        if not self.begun:
            content = None if "tool_calls" in message else ""
            message, self.begun = {"role": "assistant", "content": content} | message, True
        called = delta.finish_reason == "stop" and self.calls_sent
        return {
            "index": delta.index,
            "delta" if self.body.stream else "message": message,
            "logprobs": self.logprobs(delta.scores) if self.body.logprobs else None,
            "finish_reason": "tool_calls" if called else delta.finish_reason,
        }

    def message(self, delta: Delta) -> Json:
        """Only the fields that have gained something."""
        parts = [self.parser.feed(delta.text)]
        if delta.finish_reason:
            parts.append(self.parser.finish())
        calls = [call for part in parts for call in part.tool_calls]
        if not self.body.parallel_tool_calls:
            calls = calls[: 1 - self.calls_sent]
        fields = {
            "content": "".join(part.content for part in parts),
            "reasoning_content": "".join(part.reasoning for part in parts),
            "tool_calls": [self.tool_call(call) for call in calls],
        }
        return {name: value for name, value in fields.items() if value}

    def tool_call(self, call: ToolCall) -> Json:
        position = {"index": self.calls_sent} if self.body.stream else {}
        self.calls_sent += 1
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        return position | {
            "id": uuid.uuid4().hex[:9],  # Mistral's templates refuse any other length.
            "type": "function",
            "function": {"name": call.name, "arguments": arguments},
        }

    def logprobs(self, scores: Sequence[TokenScore]) -> Json:
        tokenizer = self.request.tokenizer

        def entry(id: int, log_prob: float) -> Json:
            token = name_of(id, tokenizer)
            return {"token": token, "logprob": log_prob, "bytes": [*tokenizer.token_bytes(id)]}

        return {
            "content": [
                entry(id, log_prob) | {"top_logprobs": [entry(*other) for other in top]}
                for id, log_prob, top in scores
            ]
        }


def name_of(id: int, tokenizer: Tokenizer) -> str:
    """A token that is part of a character is written as OpenAI writes it."""
    token = tokenizer.token_bytes(id)
    try:
        return token.decode()
    except UnicodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token)
