"""Replies that fit a JSON schema. At each step, llguidance says which tokens can still fit."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mlxgpt.config import SampleConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.extras import needing
from mlxgpt.generation.enforceable import enforceable, refusal
from mlxgpt.generation.grammar import Grammar
from mlxgpt.generation.request import Request
from mlxgpt.messages import counted
from mlxgpt.records import Json
from mlxgpt.tokens.foreign import continuing
from tokenizer import Tokenizer


class Vocabulary:
    """A tokenizer as llguidance takes one. An extra last token stands for every way to end."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = continuing(tokenizer)
        self.tokens = [*map(tokenizer.token_bytes, range(tokenizer.vocab_size)), b"<end>"]
        self.bos_token_id, self.eos_token_id = None, tokenizer.vocab_size
        self.special_token_ids = [*tokenizer.special_tokens.values(), self.eos_token_id]
        special = set(self.special_token_ids)
        self.ids = {token: id for id, token in enumerate(self.tokens) if id not in special}

    def __call__(self, text: bytes) -> list[int]:
        """The tokens for text that the grammar leaves no choice about, such as a key."""
        ids = self.tokenizer.encode(text.decode())
        if b"".join(self.tokens[id] for id in ids) == text:
            return ids
        # The tokenizer has normalised the text, and the grammar needs these very bytes.
        return [
            self.ids[byte] for at in range(len(text)) if (byte := text[at : at + 1]) in self.ids
        ]


class GrammarConstraint:
    """One reply's place in a grammar."""

    def __init__(self, matcher: Any, ends: list[int], line_end: int | None) -> None:
        """`line_end` ends a complete text, for a model that has no token to end with."""
        self.matcher, self.ends, self.line_end = matcher, ends, line_end
        self.finished = False

    def allowed(self) -> np.ndarray:
        mask = np.frombuffer(self.matcher.compute_logit_bias(), np.uint8) > 0
        tokens, complete = mask[:-1], mask[-1]
        tokens[self.ends] = complete
        if complete and self.line_end is not None:
            tokens[self.line_end] = True
        if self.matcher.is_error() or not tokens.any():
            raise self.stuck()
        return tokens

    def accept(self, token: int) -> None:
        if token == self.line_end and self.matcher.is_accepting():
            self.finished = True
        elif self.matcher.consume_token(token):
            self.finished = self.matcher.is_stopped()
        else:
            raise self.stuck()

    def stuck(self) -> MlxgptError:
        reason = self.matcher.get_error().partition("\n")[0] or "no token fits"
        return MlxgptError(
            f"The reply cannot be continued within the schema ({reason:.200}). Simplify the schema."
        )


class Grammars:
    """Makes constraints for one tokenizer. Keep it, because building its tables takes time."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.library = needing("llguidance", "schema", "A schema or a required tool call")
        self.tokenizer, self.vocabulary = tokenizer, Vocabulary(tokenizer)
        self.tables = self.library.LLTokenizer(self.library.TokenizerWrapper(self.vocabulary))

    def json(self, schema: Json, ends: Sequence[int]) -> GrammarConstraint:
        """For a text that is one JSON value. The ids in `ends` are allowed only after all of it."""
        grammar = Grammar(self.tokenizer)
        return self.constraint(grammar.lark(grammar.json(enforceable(schema))), ends)

    def constraint(self, lark: str, ends: Sequence[int]) -> GrammarConstraint:
        matcher = self.library.LLMatcher(self.tables, lark, log_level=0)
        if matcher.is_error():
            raise refusal(reason_in(matcher.get_error()))
        ends = [id for id in (*ends, self.tokenizer.end_of_text) if id is not None]
        return GrammarConstraint(matcher, ends, None if ends else self.vocabulary.ids.get(b"\n"))


def reason_in(error: str) -> str:
    """llguidance's message, without the place in a grammar that the user never saw."""
    error = re.split(r"\n *\d+ \|", error)[0].rpartition("JSON schema: ")[2]
    return " ".join(error.partition(" Enable '")[0].split()).rstrip(".")


def refuse_stop_strings(config: SampleConfig, what: str = "a schema") -> None:
    if config.stop:
        raise MlxgptError(
            f"A stop string cannot be used with {what}, because it could cut the reply short. "
            "Leave out the stop string: the reply ends when it is complete."
        )


def cut_off(tokens: int, remedy: str = "Raise --max-tokens") -> MlxgptError:
    """The error for a reply that reached its limit before its JSON was complete."""
    return MlxgptError(
        f"The reply was cut off after {counted(tokens, 'token')}, so it does not fit the schema. "
        f"{remedy}, or limit the schema's strings and lists with maxLength and maxItems."
    )


def require_whole(requests: Iterable[Request]) -> None:
    for request in requests:
        if request.constraint and request.finish_reason == "length":
            raise cut_off(len(request.ids))
