"""One turn of a chat: from messages to a request, and from its text to a reply."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mlxgpt.config import REPLY_TOKENS, SampleConfig
from mlxgpt.data.conversations import Message
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.call_forms import BARE_JSON, CallForm, ToolCall
from mlxgpt.generation.enforceable import enforceable, require_shallow
from mlxgpt.generation.grammar import Grammar
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.schema import refuse_stop_strings
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.generation.thinking import Thinking, ThinkingSplitter, thinking_after, thought_in
from mlxgpt.generation.tool_calls import (
    CallFinder,
    calls_as_text,
    chosen,
    form_of,
    functions_in,
    require_calls_written,
    shows_tools,
    with_tools_described,
)
from mlxgpt.records import Json

__all__ = ["ChatPrompt", "Reply", "ReplyParser", "ToolCall"]

THINKING_TOKENS = 8192  # the default limit of a reply that may begin with thinking


@dataclass(frozen=True)
class Reply:
    """A reply, or the part of one that is new."""

    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)

    def __add__(self, later: "Reply") -> "Reply":
        return Reply(
            self.content + later.content,
            self.reasoning + later.reasoning,
            self.tool_calls + later.tool_calls,
        )


class ReplyParser:
    """Gives the same reply in all, however its text is cut into pieces."""

    def __init__(self, splitter: ThinkingSplitter, finder: CallFinder | None) -> None:
        self.splitter, self.finder = splitter, finder

    def feed(self, text: str, last: bool = False) -> Reply:
        reasoning, rest = self.splitter.split(text, last)
        content, calls = self.finder.find(rest, last) if self.finder else (rest, [])
        return Reply(content, reasoning, calls)

    def finish(self) -> Reply:
        """What was held back. Tool calls come only here."""
        return self.feed("", last=True)


class ChatPrompt:
    """A conversation that awaits its reply.

    Messages and tools are as transformers takes them: a call's `arguments` are a dictionary.
    `tool_choice` is "auto", "none", "required" or {"name": …}.
    """

    def __init__(
        self,
        model: LanguageModel,
        messages: Sequence[Message],
        tools: Sequence[Json] | None = None,
        tool_choice: str | Json = "auto",
        think: bool | None = None,
        schema: Json | None = None,
    ) -> None:
        require_shallow([*messages, *(tools or ())])
        self.model, self.schema = model, None if schema is None else enforceable(schema)
        self.functions = chosen(functions_in(tools or ()), tool_choice)
        self.must_call = tool_choice not in ("auto", "none")
        self.form: CallForm | None = None
        template = model.template.with_thinking(think)
        has_calls = any(m.get("tool_calls") or m["role"] == "tool" for m in messages)
        if has_calls and not shows_tools(template):
            messages = calls_as_text(messages)
        if tools and self.functions and shows_tools(template):
            # A model is not shown tools if its calls could not be read.
            if form := form_of(template):
                self.form, template = form, template.with_tools(list(tools))
            elif self.must_call:
                raise MlxgptError(
                    "This model's chat template writes tool calls in a form that mlxgpt cannot "
                    "read, so tool_choice cannot require one. Use a schema, or another model."
                )
        elif tools and self.must_call:
            callable_tools = [tool for tool in tools if tool["function"]["name"] in self.functions]
            self.form, messages = BARE_JSON, with_tools_described(messages, callable_tools)
        require_calls_written(template, messages)
        self.thinking = thinking_after(template, messages)
        self.ids = template.encode(messages, reply_next=True)

    @property
    def default_max_tokens(self) -> int:
        return (
            REPLY_TOKENS if self.thinking in (Thinking.UNKNOWN, Thinking.OFF) else THINKING_TOKENS
        )

    def request(self, config: SampleConfig, top: int | None = None) -> TextRequest:
        """It ends with the context at the latest, so that the conversation's start is not lost."""
        model, context, constraint = self.model, self.model.config.context, None
        if len(self.ids) >= context:
            raise MlxgptError(
                f"That makes {len(self.ids):,} tokens, and the model's context is {context:,}. "
                "Shorten the message."
            )
        if self.must_call or self.schema is not None:
            refuse_stop_strings(config, "a required tool call" if self.must_call else "a schema")
            constraint = model.grammars.constraint(self.lark(), model.reply_ends)
        config = replace(config, max_tokens=min(config.max_tokens, context - len(self.ids)))
        return TextRequest(
            self.ids, model.tokenizer, config, model.reply_ends, constraint=constraint, top=top
        )

    def lark(self) -> str:
        """Any thinking, and then one call or one JSON value."""
        grammar, replies = Grammar(self.model.tokenizer), []
        if self.schema is not None and not self.must_call:
            replies.append(grammar.json(self.schema))
        if self.form:
            for name, parameters in self.functions.items():
                replies.append(self.form.call_in(grammar, name, enforceable(parameters)))
        return grammar.lark(f"{thought_in(grammar, self.thinking)} {grammar.one_of(replies)}")

    def parser(self) -> ReplyParser:
        # What looks like a call in one of a JSON reply's strings is part of that string.
        anywhere = self.schema is None
        finder = CallFinder(self.form, self.functions, anywhere) if self.form else None
        return ReplyParser(ThinkingSplitter(self.thinking), finder)
