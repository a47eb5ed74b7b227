"""Replies that fit a JSON schema. At each step, llguidance says which tokens can still fit."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mlxgpt.config import SampleConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.extras import needing
from mlxgpt.generation.grammar import Grammar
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


def refusal(reason: str) -> MlxgptError:
    return MlxgptError(
        f"A reply cannot be guaranteed to fit this schema. {reason:.300}. Remove or change that."
    )


def enforceable(schema: Json) -> Json:
    """A copy for llguidance. What it would take, but not fully enforce, is refused here."""
    if not isinstance(schema, dict):
        raise MlxgptError(f"The schema is {schema!r:.60}. Give a JSON schema, as a dictionary.")
    try:
        copy: Json = json.loads(json.dumps(schema, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise MlxgptError(f"The schema is not JSON: {error}. Correct it.") from None
    for part in objects_in(copy):
        if isinstance(least := part.get("minProperties"), int | float) and least > 1:
            raise refusal("minProperties above 1 cannot be enforced, because a key may be repeated")
    close_objects(copy)
    return copy


def objects_in(value: object) -> Iterator[Json]:
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), dict):
            yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def subschemas(schema: Json) -> Iterator[Json]:
    """The schema and those within it. Unlike `objects_in`, it passes over constants and names."""
    pending: list[Any] = [schema]
    while pending:
        if isinstance(part := pending.pop(), list):
            pending += part
        elif isinstance(part, dict):
            yield part
            pending += map(part.get, ("items", "prefixItems", "additionalProperties", "anyOf"))
            for name in ("properties", "patternProperties", "$defs", "definitions"):
                pending += part[name].values() if isinstance(part.get(name), dict) else ()


def close_objects(schema: Json) -> None:
    """Allow only the listed properties, unless the schema says otherwise.

    JSON Schema allows any others by default, and a small model invents them until it is cut off.
    Where schemas are combined, one may list what another lacks, so those stay as they are.
    """
    parts = list(subschemas(schema))
    shapes = {"properties", "required", "items", "anyOf", "$ref", "const", "enum"}
    for keys in (part.keys() for part in parts):
        if keys & {"allOf", "oneOf"} or (keys & {"anyOf", "$ref"} and len(keys & shapes) > 1):
            return
    for part in parts:
        listed, required = part.get("properties"), part.get("required", [])
        if not (listed and isinstance(listed, dict) and isinstance(required, list)):
            continue
        if all(str(name) in listed for name in required) and "patternProperties" not in part:
            part.setdefault("additionalProperties", False)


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
