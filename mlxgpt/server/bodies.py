"""The fields of each kind of request. One that is not implemented is refused by its name."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from mlxgpt.records import Json
from mlxgpt.web import HttpError, json_object

MOST_CHOICES, MOST_LOGPROBS, MOST_STOPS, MOST_INPUTS = 128, 20, 16, 2048
# Whatever their values, these label a request, or say how a provider should store or hurry it.
IGNORED = {
    *("user", "metadata", "safety_identifier", "store", "service_tier", "prediction"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "cache_prompt"),
    "keep_alive",
}
# With these values, fields that are not implemented ask for nothing.
NEUTRAL: dict[str, list[Any]] = {
    "best_of": [1],
    "echo": [False],
    "function_call": ["none", "auto"],
    "functions": [[]],
    "logit_bias": [{}, []],
    "modalities": [["text"]],
    "repeat_penalty": [1],
    "suffix": [""],
    "tool_choice": ["auto"],
    "tools": [[]],
    "typical_p": [1],
    "verbosity": ["medium"],
}

Count = Annotated[int, Meta(ge=0, le=2**31)]
Share = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
TopCount = Annotated[int, Meta(ge=0, le=MOST_LOGPROBS)]
StopText = Annotated[str, Meta(min_length=1, max_length=1000)]
TextsOrIds = str | Annotated[list[Any], Meta(min_length=1)]


class StreamOptions(Struct, frozen=True):
    include_usage: bool | None = None


class NamedSchema(Struct):
    schema: Json | None = None


class ResponseFormat(Struct, forbid_unknown_fields=True, frozen=True):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None

    def __post_init__(self) -> None:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("`json_schema` goes with the type json_schema, and only with it")

    @property
    def schema(self) -> Json | None:
        """What the reply must fit, if anything."""
        if self.json_schema and self.json_schema.schema is not None:
            return self.json_schema.schema
        return None if self.type == "text" else {"type": "object"}


class FunctionDefinition(Struct):
    name: Annotated[str, Meta(min_length=1)]
    description: str | None = None
    parameters: Json | None = None


class FunctionTool(Struct):
    """A tool that is offered, or the one that is chosen."""

    function: FunctionDefinition
    type: Literal["function"] = "function"


class TemplateOptions(Struct, forbid_unknown_fields=True, frozen=True):
    enable_thinking: bool | None = None


class CompletionBody(Struct, forbid_unknown_fields=True):
    """What text and chat completions share. A sampling field that is None is the model's own."""

    temperature: Annotated[float, Meta(ge=0)] | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None  # Other servers take 0 or -1 for no limit.
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    stop: StopText | Annotated[tuple[StopText, ...], Meta(max_length=MOST_STOPS)] = ()
    seed: int | None = None
    n: Annotated[int, Meta(ge=1, le=MOST_CHOICES)] = 1
    response_format: ResponseFormat = ResponseFormat()
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    parallel_tool_calls: bool = True
    model: Any = None  # The one model answers, whatever this says.


class TextBody(CompletionBody):
    prompt: TextsOrIds = ""
    max_tokens: Count = 16
    logprobs: TopCount | None = None
    echo: bool = False
    tool_choice: Literal["none"] = "none"


class ChatBody(CompletionBody, kw_only=True):
    messages: list[Any]
    max_tokens: Count = 2**31  # until the context is full
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0
    tools: list[Json] | None = None  # as they were sent, since a template writes them out
    tool_choice: Literal["auto", "none", "required"] | FunctionTool = "auto"
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    chat_template_kwargs: TemplateOptions = TemplateOptions()

    def __post_init__(self) -> None:
        if self.top_logprobs and not self.logprobs:
            raise HttpError("top_logprobs needs logprobs to be true.", "top_logprobs")
        validated(self.tools or [], list[FunctionTool], "tools")
        if self.max_completion_tokens is not None:
            self.max_tokens = self.max_completion_tokens

    @property
    def think(self) -> bool | None:
        """A template can only switch thinking on or off. Its own switch comes first."""
        if self.chat_template_kwargs.enable_thinking is not None:
            return self.chat_template_kwargs.enable_thinking
        if self.reasoning_effort is not None:
            return self.reasoning_effort not in ("none", "minimal")
        return None


class EmbeddingBody(Struct, forbid_unknown_fields=True):
    input: TextsOrIds
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    model: Any = None


AnyBody = TypeVar("AnyBody", TextBody, ChatBody, EmbeddingBody)


def read_body(raw: bytes, kind: type[AnyBody]) -> AnyBody:
    fields = {
        name: value
        for name, value in json_object(raw).items()
        if value is not None and name not in IGNORED and value not in NEUTRAL.get(name, ())
    }
    body: AnyBody = validated(fields, kind)
    return body


def validated(value: object, kind: Any, param: str | None = None) -> Any:
    """The error names the field: `param`, or else the one that msgspec's message names."""
    try:
        return msgspec.convert(value, kind)
    except UnicodeEncodeError as error:
        raise HttpError("The request holds a lone surrogate. Delete it.", param) from error
    except msgspec.ValidationError as error:
        message = str(error)
        if unknown := re.match(
            r"(?s)Object contains unknown field `(.*?)`(?: - at `\$\.(.*)`)?\Z", message
        ):
            name = ".".join(filter(None, (unknown[2], unknown[1][:60])))
            reason = f"{name} is not implemented. Leave it out."
            raise HttpError(reason, name, "unsupported_parameter") from error
        named = re.search(r"`\$\.(\w+)", message) or re.search(r"required field `(\w+)", message)
        param = param or (named[1] if named else None)
        raise HttpError(f"{param} is not valid: {message:.200}.", param) from error


def texts_or_ids(
    value: TextsOrIds, vocab_size: int, most: int, param: str
) -> list[str | list[int]]:
    """The inputs of a field that holds a text or its ids, or a list of either."""
    token: Any = Annotated[int, Meta(ge=0, lt=vocab_size)]
    ids: Any = Annotated[list[token], Meta(min_length=1)]
    several = isinstance(value, list) and not isinstance(value[0], int)
    kind = Annotated[list[str | ids], Meta(max_length=most)]
    inputs: list[str | list[int]] = validated(value if several else [value], kind, param)
    return inputs
