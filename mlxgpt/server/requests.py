"""A request's JSON, checked and turned into rows to write. What is not implemented is refused."""

from dataclasses import dataclass, replace
from typing import Any

from mlxgpt.config import SampleConfig, require
from mlxgpt.data.conversations import messages_in
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.batch import Continuation
from mlxgpt.generation.language_model import LanguageModel, sample_config
from mlxgpt.records import Json

API_ROUTES = {
    "/v1/models": "GET",
    "/v1/models/{name:path}": "GET",
    "/v1/completions": "POST",
    "/v1/chat/completions": "POST",
}
MOST_CHOICES, MOST_LOGPROBS, MOST_STOPS = 128, 20, 16
SAMPLING = ("temperature", "top_p", "stop", "top_k", "min_p", "repetition_penalty")
COMMON = {*SAMPLING, "model", "max_tokens", "seed", "n", "stream", "stream_options", "logprobs"}
COMMON |= {"user", "metadata"}  # These only label a request.
OWN = {False: {"prompt", "echo"}, True: {"messages", "max_completion_tokens", "top_logprobs"}}
# Clients send these even when they ask for nothing by them.
NEUTRAL: Json = {
    **{"frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}, "best_of": 1},
    **{"suffix": "", "tools": [], "tool_choice": "none", "response_format": {"type": "text"}},
    "store": False,
}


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


def read_request(body: Json, model: LanguageModel, chat: bool) -> Asked:
    body = {name: value for name, value in body.items() if value is not None}
    for name in body.keys() - COMMON - OWN[chat]:
        if name not in NEUTRAL or body[name] != NEUTRAL[name]:
            raise ApiError(
                f"{name:.60} is not implemented. Leave it out.", name[:60], "unsupported_parameter"
            )
    prompts = [chat_prompt(body, model)] if chat else text_prompts(body.get("prompt", ""), model)
    count = number(body, "n", 1, 1, MOST_CHOICES // len(prompts))
    config, rows = config_of(body, model.context if chat else 16), []
    ends = model.reply_ends if chat else model.details.stop or ()
    for ids in prompts:
        if (room := model.context - len(ids)) < min(config.max_tokens, 1):
            raise ApiError(
                f"The prompt has {len(ids):,} tokens, and the context is {model.context:,}.",
                "messages" if chat else "prompt",
                "context_length_exceeded",
            )
        choices = [[id] for id in ids]
        for turn in range(count):
            seed = None if config.seed is None else (config.seed + turn) % 2**32
            own = replace(config, seed=seed, max_tokens=min(config.max_tokens, room))
            rows.append(Continuation(choices, model.tokenizer, own, ends))
    wanted = flag(body, "logprobs") if chat else "logprobs" in body
    if "top_logprobs" in body and not wanted:
        raise ApiError("top_logprobs needs logprobs to be true.", "top_logprobs")
    top = number(body, "top_logprobs" if chat else "logprobs", 0, 0, MOST_LOGPROBS)
    if not isinstance(streaming := body.get("stream_options", {}), dict):
        raise ApiError("stream_options must be an object.", "stream_options")
    flags = flag(body, "echo"), flag(body, "stream"), flag(streaming, "include_usage")
    return Asked(chat, prompts, rows, top if wanted else None, *flags)


def chat_prompt(body: Json, model: LanguageModel) -> list[int]:
    try:
        messages = messages_in(
            body.get("messages") if isinstance(body.get("messages"), list) else None
        )
    except MlxgptError as error:
        raise ApiError(f"In messages, {error}", "messages") from error
    for number, message in enumerate(messages, 1):
        if "tool_calls" in message or message["role"] == "tool":
            raise ApiError(
                f"In messages, message {number} has tools, which are not implemented.", "messages"
            )
    return model.template.encode(messages, reply_next=True) or [model.start]


def text_prompts(prompt: Any, model: LanguageModel) -> list[list[int]]:
    """A text or its ids, or a list of either."""

    def are_ids(value: Any) -> bool:
        size = model.tokenizer.vocab_size
        return (
            bool(value)
            and type(value) is list
            and all(type(id) is int and 0 <= id < size for id in value)
        )

    prompts = prompt if isinstance(prompt, list) and not are_ids(prompt) else [prompt]
    if not (
        0 < len(prompts) <= MOST_CHOICES and all(isinstance(p, str) or are_ids(p) for p in prompts)
    ):
        raise ApiError(
            f"prompt must be a text or its token ids, or a list of up to {MOST_CHOICES} of those.",
            "prompt",
        )
    return [model.prompt_ids(each) if isinstance(each, str) else each for each in prompts]


def config_of(body: Json, usual_length: int) -> SampleConfig:
    stop = body.get("stop", [])
    stops = stop if isinstance(stop, list) else [stop]
    if len(stops) > MOST_STOPS or not all(
        isinstance(text, str) and len(text) <= 1000 for text in stops
    ):
        raise ApiError(f"stop must be up to {MOST_STOPS} texts of up to 1,000 characters.", "stop")
    length = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
    options: Json = {"temperature": 1.0, "max_tokens": number(body, length, usual_length, 0, 2**31)}
    if "seed" in body:
        options["seed"] = number(body, "seed", 0, -(2**63), 2**64) % 2**32
    config = sample_config(**options)
    for name in [name for name in SAMPLING if name in body]:
        try:
            config = sample_config(**(options := options | {name: body[name]}))
        except MlxgptError as error:
            raise ApiError(str(error).replace(name.replace("_", "-"), name), name) from error
    return config


def number(body: Json, name: str, usual: int, low: int, high: int) -> int:
    try:
        require(name, body.get(name, usual), low, high)
    except MlxgptError as error:
        raise ApiError(str(error).replace(name.replace("_", "-"), name), name) from error
    return int(body.get(name, usual))


def flag(body: Json, name: str) -> bool:
    if not isinstance(value := body.get(name, False), bool):
        raise ApiError(f"{name} must be true or false.", name)
    return value
