"""A conversation with a model."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from mlxgpt.arguments import checked
from mlxgpt.data.conversations import Message
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.reply import ChatPrompt, Reply, ReplyParser
from mlxgpt.generation.schema import cut_off
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.messages import Caution, Notify, counted, ignore
from mlxgpt.records import Json


class Chat:
    """What `mlxgpt.chat` returns. `messages` are those that the model still sees."""

    def __init__(
        self, model: LanguageModel, system: str | None = None, note: Notify = ignore
    ) -> None:
        self._model, self._template, self._note = model, model.template, note
        self._system = [] if system is None else [message("system", system)]
        self._engine = model.engine(prefixes=1)  # It keeps what it has read for the next turn.
        self.reset()

    def reset(self) -> None:
        """Forget all but the system message."""
        self.messages: list[Message] = list(self._system)
        self.reasoning = ""  # of the last reply
        self.sources: list[Json] = []  # of the last reply, in a chat with notes
        self.finish_reason: str | None = None  # of the last reply: "stop", "length" or "cancelled"

    def send(self, text: str, **options: Any) -> str:
        """The reply, without any thinking. It has the options of `stream_parts`."""
        return "".join(self.stream(text, **options))

    def stream(self, text: str, **options: Any) -> Iterator[str]:
        """The reply, piece by piece. One that is not read to its end is kept as far as it came."""
        return contents_of(self.stream_parts(text, **options))

    @checked
    def stream_parts(
        self,
        text: str,
        *,
        schema: Any = None,
        think: bool | None = None,
        max_tokens: int | None = None,
        **options: Any,
    ) -> Generator[Reply, None, None]:
        """Pieces with `reasoning` and `content`. The options are those of `LanguageModel.stream`.

        A reply that is cut off before it fits its `schema` raises MlxgptError at its end.
        """
        messages = [*self.messages, message("user", text)]
        messages, prompt = self._prompt_for(messages, think, schema, max_tokens)
        limit = prompt.default_max_tokens if max_tokens is None else max_tokens
        request = prompt.request(self._model.sample_config(max_tokens=limit, **options))
        return self._generate(messages, request, prompt.parser(), schema is not None)

    def _prompt_for(
        self, messages: list[Message], think: bool | None, schema: Json | None, limit: int | None
    ) -> tuple[list[Message], ChatPrompt]:
        """With the messages that are kept. `limit` is the most tokens in the reply."""
        prompt = ChatPrompt(self._model, messages, think=think, schema=schema)
        limit, context = (
            prompt.default_max_tokens if limit is None else limit,
            self._model.config.context,
        )
        if len(prompt.ids) > (room := context - min(limit, context // 4)):
            # What is left has to be read again. Dropping a little more than needed keeps that rare.
            messages = self._template.with_thinking(think).fitted(messages, room - room // 4)
            prompt = ChatPrompt(self._model, messages, think=think, schema=schema)
        return messages, prompt

    def _generate(
        self, messages: list[Message], request: TextRequest, parser: ReplyParser, has_schema: bool
    ) -> Generator[Reply, None, None]:
        if dropped := len(self.messages) + 1 - len(messages):
            self._note(
                f"The context is full, so the oldest {counted(dropped, 'message')} are forgotten."
            )
        reply, self.finish_reason = Reply(), None
        try:
            with closing(self._engine.stream(request)) as pieces:
                for part in map(parser.feed, pieces):
                    reply += part
                    yield part
            part, self.finish_reason = parser.finish(), request.finish_reason
            reply += part
            yield part
        finally:
            thought = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
            self.messages = [*messages, message("assistant", reply.content) | thought]
            self.reasoning, self.finish_reason = reply.reasoning, request.finish_reason
        self._report_end(request, reply, has_schema)

    def _report_end(self, request: TextRequest, reply: Reply, has_schema: bool) -> None:
        only_thought = bool(reply.reasoning) and not reply.content
        if request.finish_reason != "length":
            if only_thought:
                self._note(Caution("The model ended after thinking, and gave no reply."))
            return
        tokens = counted(len(request.ids), "token")
        full = len(request.prompt) + len(request.ids) >= self._model.config.context
        remedy = "Shorten the conversation" if full else "Raise --max-tokens"
        if only_thought:
            words = f"The model spent all {tokens} on thinking, and gave no reply. {remedy}."
            if has_schema:
                raise MlxgptError(words)
            self._note(Caution(words))
        elif has_schema:
            raise cut_off(len(request.ids), remedy)
        else:
            self._note(f"The reply was cut off after {tokens}. {remedy} for a longer one.")


def contents_of(parts: Generator[Reply, None, None]) -> Iterator[str]:
    with closing(parts):
        yield from (part.content for part in parts if part.content)


def message(role: str, content: str) -> Message:
    return {"role": role, "content": content}
