"""A request whose tokens become text as they come, up to a stop string."""

import codecs
from collections.abc import Iterable, Sequence
from typing import Any

from mlxgpt.config import SampleConfig
from mlxgpt.generation.request import Request
from tokenizer import Tokenizer


class TextRequest(Request):
    """The end-of-text token ends it, besides `ends`. The options are those of `Request`.

    With `keep_end`, the token that ends it is the last of its ids, and has a score like the others.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        tokenizer: Tokenizer,
        config: SampleConfig,
        ends: Iterable[int] = (),
        keep_end: bool = False,
        **options: Any,
    ) -> None:
        ends = [id for id in (*ends, tokenizer.end_of_text) if id is not None]
        super().__init__(prompt, config, ends, **options)
        self.tokenizer, self.decoder = tokenizer, codecs.getincrementaldecoder("utf-8")("replace")
        self.keep_end = keep_end
        self.pieces: list[str] = []
        self.taken = 0  # pieces that `new_text` has given out
        self.waiting = ""  # text that may be the start of a stop string

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def new_text(self) -> str:
        """What the text has gained since the last call."""
        new, self.taken = self.pieces[self.taken :], len(self.pieces)
        return "".join(new)

    def add(self, token: int, skipped: int = 0) -> None:
        """The token's first `skipped` bytes belong to the prompt."""
        before = len(self.ids)
        super().add(token)
        if len(self.ids) > before:  # The decoder keeps back an unfinished character.
            self.waiting += self.decoder.decode(self.tokenizer.token_bytes(token)[skipped:])
        elif self.keep_end and token in self.ends:
            self.ids.append(token)
        text, stops = self.waiting, self.config.stop
        if found := [text.index(stop) for stop in stops if stop in text]:
            safe, self.finish_reason = min(found), "stop"
        else:
            starts = (at for at in range(len(text)) if any(s.startswith(text[at:]) for s in stops))
            safe = len(text) if self.done else next(starts, len(text))
        self.pieces.append(text[:safe])
        self.waiting = text[safe:]
