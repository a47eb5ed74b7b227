"""From a conversation to ids, by a model's own template, as in transformers."""

import copy
import json
import operator
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any, NoReturn

from mlxgpt.data.conversations import Message
from mlxgpt.errors import MlxgptError
from mlxgpt.tokens.foreign import ForeignTokenizer, continuing
from tokenizer import END_OF_TEXT, Tokenizer

CHATML_TOKENS = ("<|im_start|>", "<|im_end|>")
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# transformers' own tag, which marks the replies and prints nothing.
GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")
THINK, END_THINK = "<think>", "</think>"
PROBE = "a_word_that_no_template_has"
PRIVATE_USE = 0xF0000
MOST_CHARACTERS = 1 << 24  # that a template may write


@lru_cache(maxsize=16)
def compiled(source: str) -> Any:
    """In Jinja's sandbox, because the template is a stranger's program."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def raise_exception(message: str) -> NoReturn:
        raise ValueError(message)

    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
    jinja.globals["raise_exception"] = raise_exception
    plain = GENERATION_TAG.sub(lambda m: m[1] + ("endif" if m[2] else "if true") + m[3], source)
    return jinja.from_string(plain)


class ChatTemplate:
    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        self.source, self.tokenizer = source, tokenizer
        self.tools: list[Any] | None = None
        self.think: bool | None = None  # None leaves it to the template
        self.today: date | None = (
            None  # for a template that writes the date, in place of the clock's
        )
        names = sorted(tokenizer.special_tokens, key=len, reverse=True)
        starts = {name[:length] for name in names for length in range(1, len(name))}
        self.special = re.compile(f"({either(names)})")
        # The first character of a token, or of the start of one that the next message could finish.
        self.typed = re.compile(rf"(?={either(names)}|(?:{either(starts)})\s*\Z).", re.DOTALL)

    def with_tools(self, tools: list[Any] | None) -> "ChatTemplate":
        """For a conversation in which these may be called."""
        if tools is None:
            return self
        twin = copy.copy(self)
        twin.tools = tools
        return twin

    def with_thinking(self, think: bool | None) -> "ChatTemplate":
        """For a reply that is to begin with thinking, or without."""
        twin = copy.copy(self)
        twin.think = think
        return twin

    def render(self, messages: Sequence[Message], reply_next: bool) -> str:
        tokenizer, pieces, size = self.tokenizer, [], 0
        roles = (
            tokenizer.roles
            if isinstance(tokenizer, ForeignTokenizer)
            else {"eos_token": END_OF_TEXT}
        )
        # Some templates have another name for reasoning.
        messages = [
            m | {"thinking": m["reasoning_content"]} if "reasoning_content" in m else m
            for m in messages
        ]
        given: dict[str, Any] = {
            "messages": messages,
            "add_generation_prompt": reply_next,
            "tools": self.tools,
        }
        if self.think is not None:
            given["enable_thinking"] = self.think
        given["strftime_now"] = (self.today or datetime.now()).strftime
        try:
            for piece in compiled(self.source).generate(documents=None, **given, **roles):
                pieces.append(piece)
                if (size := size + len(piece)) > MOST_CHARACTERS:
                    raise ValueError(f"it is over {MOST_CHARACTERS:,} characters long")
        except Exception as error:  # A template can raise whatever Python can.
            raise MlxgptError(
                f"The model's chat template cannot write this conversation: {error!s:.200}"
            ) from error
        text = "".join(pieces)
        if reply_next and self.think is False and text.rstrip().endswith(THINK):
            return f"{text}\n{END_THINK}\n\n"  # The template always opens a thought, so end it.
        return text

    def encode(self, messages: Sequence[Message], reply_next: bool = False) -> list[int]:
        """Only the template writes special tokens. In a message, one stays the text that it is."""
        texts = list(keys_and_strings([*messages, self.tools]))
        masks = self.masks_for(texts) if any(map(self.typed.search, texts)) else {}

        def masked(value: Any) -> Any:
            if isinstance(value, dict):
                return {masked(key): masked(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(masked, value))
            return (
                self.typed.sub(lambda found: masks[found[0]], value)
                if isinstance(value, str)
                else value
            )

        text = self.with_tools(masked(self.tools)).render(masked(list(messages)), reply_next)
        for mask in masks.values():  # A template that prints a list or dictionary escapes them.
            text = text.replace(repr(mask)[1:-1], mask)
        specials = self.tokenizer.special_tokens
        parts = self.special.split(text)  # text and special tokens in turn
        if not masks:
            ids, special_ids = self.tokenizer.encode(text, allow_special=True), {*specials.values()}
            # More would mean that a normaliser has made one out of other characters.
            if sum(id in special_ids for id in ids) == len(parts) // 2:
                return ids
        unmask, ids = {ord(mask): letter for letter, mask in masks.items()}, []
        for place, part in enumerate(parts):
            encode = (continuing(self.tokenizer) if place else self.tokenizer).encode
            ids += [specials[part]] if place % 2 else encode(part.translate(unmask))
        return ids

    def masks_for(self, contents: list[str]) -> dict[str, str]:
        """For the first character of each special token, one that stands nowhere else."""
        used = set(self.source).union(*contents)
        spare = (chr(code) for code in range(PRIVATE_USE, sys.maxunicode) if chr(code) not in used)
        letters = {name[0] for name in self.tokenizer.special_tokens}
        if len(masks := dict(zip(letters, spare, strict=False))) < len(letters):
            raise MlxgptError("This conversation has too many private-use characters. Remove some.")
        return masks

    @cached_property
    def end_of_turn(self) -> int | None:
        """The special token that follows a reply, or else the one that ends a text."""
        turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Goodbye"}]
        found = self.special.search(self.render(turns, False).rpartition("Goodbye")[2])
        return self.tokenizer.special_tokens[found[0]] if found else self.tokenizer.end_of_text

    def fitted(self, messages: Sequence[Message], room: int) -> list[Message]:
        """The system message, and as many of the last turns as fit `room` tokens, or else one."""
        first = next((at for at, m in enumerate(messages) if m["role"] != "system"), 0)
        later = [at for at in range(first + 1, len(messages)) if messages[at]["role"] == "user"]
        kept = [*messages[:first], *messages[(later or [first])[-1] :]]
        starts = [first, *later][:-1]
        # Doubling first, so that the work does not grow with what is dropped.
        fits, step = len(starts), 1
        while step and fits:
            at = max(fits - step, 0)
            longer = [*messages[:first], *messages[starts[at] :]]
            if len(self.encode(longer, True)) <= room:
                kept, fits, step = longer, at, step * 2
            else:
                step = min(step, fits) // 2
        return kept


def keys_and_strings(value: object) -> Iterator[str]:
    """Keys count too, because a template writes those of tools and of their arguments."""
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, dict | list):
            pending += [*item, *item.values()] if isinstance(item, dict) else item


def either(texts: Iterable[str]) -> str:
    """A pattern for any of these, or for nothing at all."""
    return "|".join(map(re.escape, texts)) or "(?!)"


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many ids the two begin with alike."""
    return sum(1 for _ in takewhile(bool, map(operator.eq, first, second)))
