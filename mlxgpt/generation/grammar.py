"""Write a grammar in llguidance's dialect of Lark, from text, special tokens and JSON schemas."""

import json
import re

from mlxgpt.records import Json
from mlxgpt.tokens.chat_template import either
from mlxgpt.tokens.foreign import ForeignTokenizer
from tokenizer import Tokenizer

# One line, spaced as by `json.dumps`, so that no token can be spent on white space. This replaces
# any options in the user's schema, where `lenient` would let keywords pass unenforced.
JSON_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# No \u escapes. With them a listed key could be spelled so that it passes for another.
JSON_OPTIONS |= {"json_allowed_escapes": 'nrbtf\\"'}


class Grammar:
    """Each method returns an expression. Join them with spaces, and give the whole to `lark`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.special = re.compile(
            f"({either(sorted(tokenizer.special_tokens, key=len, reverse=True))})"
        )
        self.rules: list[str] = []

    def rule(self, expression: str, options: str = "") -> str:
        name = f"rule{len(self.rules)}"
        self.rules.append(f"{name}{options}: {expression}")
        return name

    def one_of(self, expressions: list[str]) -> str:
        return self.rule(" | ".join(expressions))

    def text(self, text: str) -> str:
        """Just this text. A special token in it has to be written as that token."""
        parts = [
            f"<[{self.tokenizer.special_tokens[part]}]>" if place % 2 else quoted(part)
            for place, part in enumerate(self.special.split(text))
            if part
        ]
        return " ".join(parts) or '""'

    def until(self, marker: str) -> str:
        """Any text, up to and including the first `marker`."""
        name = f"TEXT{len(self.rules)}"
        self.rules.append(f"{name}: /(?s:.*)/")
        spelled = self.rule(f"{name} {quoted(marker)}", "[lazy]")
        if marker not in self.tokenizer.special_tokens:
            return spelled
        return self.one_of([spelled, f"{name} {self.text(marker)}"])

    def json(self, schema: Json) -> str:
        return self.rule("%json " + json.dumps(schema | {"x-guidance": JSON_OPTIONS}))

    def lark(self, expression: str) -> str:
        # SentencePiece's models are used to beginning a text with a space.
        spaced = isinstance(self.tokenizer, ForeignTokenizer) and self.tokenizer.adds_space
        start = f'" "? {expression}' if spaced else expression
        return "\n".join([f"start: {start}", *self.rules])


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
