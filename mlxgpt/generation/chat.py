"""A conversation with a model."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from mlxgpt.arguments import checked
from mlxgpt.config import REPLY_TOKENS, SampleConfig
from mlxgpt.data.conversations import Message
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.batch import Continuation
from mlxgpt.generation.language_model import LanguageModel, sample_config
from mlxgpt.generation.prefix_cache import PrefixCache
from mlxgpt.messages import Notify, counted, ignore


class Chat:
    """What `mlxgpt.chat` returns. `messages` are those that the model still sees."""

    def __init__(
        self, model: LanguageModel, system: str | None = None, note: Notify = ignore
    ) -> None:
        self._model, self._template, self._note = model, model.template, note
        self._system = [] if system is None else [message("system", system)]
        self._cache = PrefixCache()
        self.reset()

    def reset(self) -> None:
        """Forget all but the system message."""
        self.messages: list[Message] = list(self._system)

    def send(self, text: str, **options: Any) -> str:
        """The reply. It has the options of `LanguageModel.stream`."""
        return "".join(self.stream(text, **options))

    @checked
    def stream(self, text: str, **options: Any) -> Iterator[str]:
        """The reply, piece by piece. One that is not read to its end is kept as far as it came."""
        config = sample_config(max_tokens=options.pop("max_tokens", REPLY_TOKENS), **options)
        messages = self._fitted([*self.messages, message("user", text)], config)
        return self._write(
            messages, reply_to(self._model, self._template.encode(messages, True), config)
        )

    def _fitted(self, messages: list[Message], config: SampleConfig) -> list[Message]:
        context = self._model.config.context
        room = context - min(config.max_tokens, context // 4)
        if len(self._template.encode(messages, True)) <= room:
            return messages
        # What is left has to be read again. Dropping a little more than is needed keeps that rare.
        return self._template.fitted(messages, room - room // 4)

    def _write(self, messages: list[Message], row: Continuation) -> Iterator[str]:
        if dropped := len(self.messages) + 1 - len(messages):
            self._note(
                f"The context is full, so the oldest {counted(dropped, 'message')} are forgotten."
            )
        try:
            with closing(self._cache.write(self._model.gpt, row)) as pieces:
                yield from (piece for piece, _ in pieces if piece)
        finally:
            self.messages = [*messages, message("assistant", row.text)]


def message(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def reply_to(model: LanguageModel, ids: Sequence[int], config: SampleConfig) -> Continuation:
    """A row that is yet to be written. It ends with the context, so that its start is not lost."""
    if len(ids) >= model.config.context:
        raise MlxgptError(
            f"That makes {len(ids):,} tokens, and the model's context is {model.config.context:,}. "
            "Shorten the message."
        )
    config = replace(config, max_tokens=min(config.max_tokens, model.config.context - len(ids)))
    return Continuation([[id] for id in ids], model.tokenizer, config, model.reply_ends)
