"""Answer from notes: the prompt of one turn, and a conversation of such turns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlxgpt.config import REPLY_TOKENS, SampleConfig
from mlxgpt.data.conversations import Message
from mlxgpt.generation.chat import Chat
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.reply import ChatPrompt
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.generation.thinking import Thinking
from mlxgpt.messages import Notify, ignore
from mlxgpt.records import Json
from mlxgpt.retrieval.notes import IndexedNotes
from mlxgpt.retrieval.turn import turn_with_notes
from mlxgpt.tokens.foreign import continuing


class PromptWithNotes(ChatPrompt):
    """Where the search finds no answer, the reply is fixed, unless it may be JSON or a call."""

    def __init__(
        self,
        notes: IndexedNotes,
        model: LanguageModel,
        messages: Sequence[Message],
        tools: Sequence[Json] | None = None,
        tool_choice: str | Json = "auto",
        think: bool | None = None,
        schema: Json | None = None,
    ) -> None:
        context = model.config.context
        room = context - min(REPLY_TOKENS, context // 4)

        def fits(some: list[Message]) -> bool:
            return len(ChatPrompt(model, some, tools, tool_choice, think).ids) <= room

        self.turn = turn_with_notes(notes, messages, model.template, model.details, fits)
        super().__init__(model, self.turn.messages, tools, tool_choice, think, schema)
        self.refusal = self.turn.refusal if self.form is None and schema is None else ""
        if self.refusal:  # The model need not read the passages then, and does not think.
            self.ids = model.template.encode(messages[-1:], reply_next=True)
            self.thinking = Thinking.OFF

    def request(self, config: SampleConfig, top: int | None = None) -> TextRequest:
        """The engine writes a fixed reply too, so it is streamed and counted like any other."""
        request = super().request(config, top)
        if self.refusal:
            tokenizer = self.model.tokenizer
            request.constraint = FixedReply(
                continuing(tokenizer).encode(self.refusal), tokenizer.vocab_size
            )
        return request


class FixedReply:
    """A constraint that allows just these tokens."""

    def __init__(self, ids: list[int], vocab_size: int) -> None:
        self.ids, self.vocab_size = ids, vocab_size

    def allowed(self) -> np.ndarray:
        return np.asarray(np.arange(self.vocab_size) == self.ids[0])

    def accept(self, token: int) -> None:
        del self.ids[0]

    @property
    def finished(self) -> bool:
        return not self.ids


def greedy_by_default(model: LanguageModel) -> LanguageModel:
    """A fact has one right answer, so the likeliest is given unless an option says otherwise."""
    return replace(model, details=replace(model.details, sampling={"temperature": 0}))


class ChatWithNotes(Chat):
    """`messages` hold the questions as they were asked, without their passages."""

    def __init__(
        self,
        model: LanguageModel,
        notes: IndexedNotes,
        system: str | None = None,
        note: Notify = ignore,
    ) -> None:
        super().__init__(greedy_by_default(model), system, note)
        self._notes = notes

    def _prompt_for(
        self, messages: list[Message], think: bool | None, schema: Json | None, limit: int | None
    ) -> tuple[list[Message], ChatPrompt]:
        prompt = PromptWithNotes(self._notes, self._model, messages, think=think, schema=schema)
        self.sources = prompt.turn.evidence.sources
        return messages, prompt
