"""A request's JSON, checked and turned into rows to write. What is not implemented is refused."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from mlxgpt.config import SampleConfig
from mlxgpt.data.conversations import messages_in
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.batch import Continuation
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.records import Json

API_ROUTES = {
    "/v1/models": "GET",
    "/v1/models/{name:path}": "GET",
    "/v1/completions": "POST",
    "/v1/chat/completions": "POST",
}
MOST_CHOICES, MOST_LOGPROBS, MOST_STOPS = 128, 20, 16
# Clients send these even when they ask for nothing by them.
NEUTRAL: Json = {
    **{"frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}, "best_of": 1},
    **{"suffix": "", "tools": [], "tool_choice": "none", "response_format": {"type": "text"}},
    "store": False,
}

Count = Annotated[int, Meta(ge=0, le=2**31)]
Share = Annotated[float, Meta(ge=0, le=1)]
TopCount = Annotated[int, Meta(ge=0, le=MOST_LOGPROBS)]
StopText = Annotated[str, Meta(min_length=1, max_length=1000)]


class StreamOptions(Struct, frozen=True):
    include_usage: bool = False


class Body(Struct, forbid_unknown_fields=True):
    """What both kinds of request have."""

    temperature: Annotated[float, Meta(ge=0)] = 1.0
    top_p: Share = 1.0
    min_p: Share = 0.0
    top_k: Annotated[int, Meta(ge=1)] | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    stop: StopText | Annotated[tuple[StopText, ...], Meta(max_length=MOST_STOPS)] = ()
    seed: int | None = None
    n: Annotated[int, Meta(ge=1, le=MOST_CHOICES)] = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    # These only label a request.
    model: Any = None
    user: Any = None
    metadata: Any = None


class TextBody(Body):
    prompt: str | Annotated[list[Any], Meta(min_length=1)] = ""
    max_tokens: Count = 16
    logprobs: TopCount | None = None
    echo: bool = False


class ChatBody(Body, kw_only=True):
    messages: list[Any]
    max_tokens: Count = 2**31  # until the context is full
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: TopCount | None = None


class ApiError(MlxgptError):
    def __init__(
        self, message: str, param: str | None = None, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        self.param, self.code, self.status = param, code, status


@dataclass(frozen=True)
class Asked:
    chat: bool
    prompts: list[list[int]]
    rows: list[Continuation]  # `n` for each prompt
    logprobs: int | None  # how many likely tokens to list; None gives no scores
    echo: bool
    stream: bool
    stream_usage: bool


def read_request(content: Json, model: LanguageModel, chat: bool) -> Asked:
    given = {
        name: value for name, value in content.items() if value not in (None, NEUTRAL.get(name))
    }
    body: TextBody | ChatBody = validated(given, ChatBody if chat else TextBody)
    if isinstance(body, ChatBody):
        if body.top_logprobs is not None and not body.logprobs:
            raise ApiError("top_logprobs needs logprobs to be true.", "top_logprobs")
        if body.max_completion_tokens is not None:
            body.max_tokens = body.max_completion_tokens
        prompts, echo = [chat_prompt(body.messages, model)], False
        top = (body.top_logprobs or 0) if body.logprobs else None
    else:
        prompts, echo, top = text_prompts(body.prompt, model), body.echo, body.logprobs
    if body.n * len(prompts) > MOST_CHOICES:
        raise ApiError(f"n times the number of prompts may be {MOST_CHOICES} at most.", "n")
    rows = [row for ids in prompts for row in rows_for(ids, body, model)]
    return Asked(chat, prompts, rows, top, echo, body.stream, body.stream_options.include_usage)


def validated(value: object, kind: Any, param: str | None = None) -> Any:
    """The error names the field: `param`, or else the one that msgspec's message names."""
    try:
        return msgspec.convert(value, kind)
    except UnicodeEncodeError as error:
        raise ApiError("A field's name holds a lone surrogate. Delete it.") from error
    except msgspec.ValidationError as error:
        if unknown := re.match("Object contains unknown field `(.*)`", str(error), re.DOTALL):
            name = unknown[1][:60]
            reason = f"{name} is not implemented. Leave it out."
            raise ApiError(reason, name, "unsupported_parameter") from error
        if named := re.search(r"(?:`\$\.|required field `)(\w+)", str(error)):
            param = named[1]
        raise ApiError(f"{param} is not valid: {error}.", param) from error


def rows_for(ids: list[int], body: TextBody | ChatBody, model: LanguageModel) -> list[Continuation]:
    chat = isinstance(body, ChatBody)
    if (room := model.config.context - len(ids)) < min(body.max_tokens, 1):
        raise ApiError(
            f"The prompt has {len(ids):,} tokens, and the context is {model.config.context:,}.",
            "messages" if chat else "prompt",
            "context_length_exceeded",
        )
    config = SampleConfig(
        max_tokens=min(body.max_tokens, room),
        temperature=body.temperature,
        top_k=body.top_k,
        top_p=body.top_p,
        min_p=body.min_p,
        repetition_penalty=body.repetition_penalty,
        stop=(body.stop,) if isinstance(body.stop, str) else body.stop,
    )
    choices, ends = [[id] for id in ids], model.reply_ends if chat else model.details.stop or ()
    seeds = [None if body.seed is None else (body.seed + turn) % 2**32 for turn in range(body.n)]
    return [Continuation(choices, model.tokenizer, replace(config, seed=s), ends) for s in seeds]


def chat_prompt(turns: list[Any], model: LanguageModel) -> list[int]:
    try:
        messages = messages_in(turns)
    except MlxgptError as error:
        raise ApiError(f"In messages, {error}", "messages") from error
    for number, message in enumerate(messages, 1):
        if "tool_calls" in message or message["role"] == "tool":
            raise ApiError(
                f"In messages, message {number} has tools, which are not implemented.", "messages"
            )
    return model.template.encode(messages, reply_next=True) or [model.start]


def text_prompts(prompt: str | list[Any], model: LanguageModel) -> list[list[int]]:
    """A text or its ids, or a list of either."""
    token: Any = Annotated[int, Meta(ge=0, lt=model.tokenizer.vocab_size)]
    ids: Any = Annotated[list[token], Meta(min_length=1)]
    several = isinstance(prompt, list) and not isinstance(prompt[0], int)
    kind = Annotated[list[str | ids], Meta(max_length=MOST_CHOICES)]
    prompts = validated(prompt if several else [prompt], kind, "prompt")
    return [model.prompt_ids(each) if isinstance(each, str) else each for each in prompts]
