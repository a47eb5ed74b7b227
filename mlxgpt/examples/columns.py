"""Which column of a table is which: by its name, by --columns, or made from several."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from mlxgpt.errors import MlxgptError
from mlxgpt.examples.tables import Cells, Columns
from mlxgpt.text.fields import (
    Message,
    answered,
    column_names,
    messages_in,
    pair_fields,
    pair_of,
    plain_name,
)

LABELS, PAIRS, TEXTS = ("text", "label"), ("prompt", "completion"), ("text",)
SENTENCES = ("source", "target")
CONVERSATIONS, PREFERENCES = ("messages",), ("prompt", "chosen", "rejected")
EXAMPLES = (LABELS, PAIRS, CONVERSATIONS, PREFERENCES)  # what fine-tuning learns from
UNUSED = "_"
CHOICE = re.compile(r"(?:(?:choice|option|answer)_?)?([a-j])|(?:choice|option|ending)_?(\d)")


@dataclass(frozen=True)
class Naming:
    """What --columns says: a name for every column in order, or new names for some."""

    by_place: Columns
    by_name: dict[str, str]  # from a name in the file to ours

    @classmethod
    def parse(cls, text: str) -> "Naming":
        parts = [part.partition("=") for part in text.split(",")] if text else []
        ours = column_names(part[0].strip() or UNUSED for part in parts)
        renamed = {plain_name(part[2]): new for new, part in zip(ours, parts, strict=True)}
        if not any(equals for _, equals, _ in parts):
            return cls(tuple(ours), {})
        if "" in renamed:
            raise MlxgptError(
                "--columns names every column in order, as in _,label,text, or gives some new "
                "names, as in label=stars,text=review. Use one way or the other."
            )
        return cls((), renamed)

    @property
    def asked(self) -> set[str]:
        return {*self.by_place, *self.by_name.values()} - {UNUSED}

    def names(self, header: Sequence[str]) -> list[str]:
        """Ours, for the cells of a header or the keys of JSON."""
        if self.by_place:
            return [*self.by_place, *[UNUSED] * len(header)][: len(header)]
        usual = (UNUSED if name in self.asked else name for name in column_names(header))
        return [
            self.by_name.get(plain_name(cell), n) for cell, n in zip(header, usual, strict=True)
        ]


@dataclass(frozen=True)
class Match:
    """The columns that a file gives. Its own fields may have to be put together for them."""

    columns: Columns
    pair: Columns = ()  # the fields that make `prompt` and `completion`
    choices: Columns = ()  # those that make `choices`

    @property
    def used(self) -> set[str]:
        return {*self.columns, *self.pair, *self.choices}

    def completed(self, cells: Cells) -> Cells | str:
        """A string says what is wrong with the row."""
        if self.columns in (CONVERSATIONS, PREFERENCES):
            try:
                return (conversation_cells if self.columns == CONVERSATIONS else preference_cells)(
                    dict(cells)
                )
            except MlxgptError as error:
                return str(error)
        if self.pair:
            made = zip(PAIRS, pair_of(dict(cells), self.pair), strict=True)
            return [*(cell for cell in cells if cell[0] not in PAIRS), *made]
        if not self.choices:
            return cells
        row = dict(cells)
        choices = [row.get(field) for field in self.choices]
        while len(choices) > 2 and choices[-1] in (None, ""):
            choices.pop()
        # Under option1 and option2, an answer counts from 1. As a letter it needs no rule.
        answer, numbers = str(row.get(self.columns[-1])), [field[-1] for field in self.choices]
        if numbers[0] == "1" and answer in numbers and answer not in map(str, choices):
            row[self.columns[-1]] = ascii_uppercase[numbers.index(answer)]
        return [*row.items(), ("choices", choices)]


def conversation_cells(row: dict[str, object]) -> Cells:
    """A row holds its messages as JSON, in one form whichever the file had."""
    return [
        ("messages", json.dumps(answered(messages_in(row.get("messages"))), ensure_ascii=False))
    ]


def preference_cells(row: dict[str, object]) -> Cells:
    """The prompt is text or messages. So is each reply, and its messages may repeat the prompt."""
    prompt, replies = row.get("prompt"), []
    openings: list[list[Message]] = []
    for name in PREFERENCES[1:]:
        if isinstance(reply := row.get(name), list):
            *before, last = messages_in(reply)
            reply, openings = last["content"], [*openings, before]
        replies.append((name, reply))
    (_, chosen), (_, rejected) = replies
    same = chosen == rejected and chosen not in (None, "")  # Blank cells are named later.
    if same or openings[1:] not in ([], openings[:1]):
        raise MlxgptError("`chosen` and `rejected` must be two different replies to one prompt.")
    if any(openings) or isinstance(prompt, list):
        messages = openings[0] if any(openings) else messages_in(prompt)
    elif prompt is None or not str(prompt).strip():
        return replies
    else:
        messages = [{"role": "user", "content": str(prompt)}]
    if messages[-1]["role"] != "user":
        raise MlxgptError("`prompt` must end with a user's message.")
    return [("prompt", json.dumps(messages, ensure_ascii=False)), *replies]


def best_match(names: Sequence[str], candidates: Sequence[Columns]) -> Match | None:
    """The candidate with the most columns that these names give, and the earlier of equals."""

    def best(*more: str) -> Columns:
        fitting = (wanted for wanted in candidates if set(wanted) <= {*names, *more})
        return max(fitting, key=len, default=())

    choices = tuple(sorted(filter(CHOICE.fullmatch, names), key=lambda name: name[-1]))
    if len(choices) > 1 and "choices" not in names and "choices" in best("choices"):
        return Match(best("choices"), choices=choices)
    if best():
        return Match(best())
    if (pair := pair_fields(names)) and pair != PAIRS and best(*PAIRS):
        return Match(best(*PAIRS), pair=pair)
    return None


def missing_columns(
    name: str, found: Sequence[str], candidates: Sequence[Columns], example: str = ""
) -> MlxgptError:
    choices = "; or ".join(", ".join(wanted) for wanted in candidates)
    example = example or f"{candidates[0][0]}=NAME"
    alone = " --text-field learns one as plain text." * (tuple(candidates) == EXAMPLES)
    shown = repr([cell[:50] for cell in found])[:400]
    return MlxgptError(
        f"{name} does not name the columns that are needed: it starts with {shown}. "
        f"In a header row, or as the fields of JSON, call them {choices}.{alone} "
        f"Or say which is which, as in --columns {example}"
    )
