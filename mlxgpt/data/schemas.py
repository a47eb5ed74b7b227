"""Tell from a table's columns which kind of example it holds."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from mlxgpt.data.columns import UNUSED, Naming, plain_name
from mlxgpt.data.conversations import TEMPLATED
from mlxgpt.data.examples import PLACE_COLUMNS, Kind
from mlxgpt.data.libraries import NotUnderstood, UnknownColumns
from mlxgpt.data.rows import RowSource

PROMPTS = ("prompt", "instruction", "question", "input")
REPLIES = ("completion", "output", "answer")
PAIRS = (
    *((prompt, reply) for prompt in (*PROMPTS, "text") for reply in REPLIES),
    *(("original", "translation"), ("質問", "回答"), ("原文", "訳文")),
)
QUESTIONS = ("text", "prompt", "question")
# Codes and names, with a region or without. Indonesian's and Norwegian's codes mean other things.
LANGUAGE = re.compile(
    "(ar|ara|arabic|cs|ces|czech|da|dan|danish|de|deu|ger|german|deutsch|el|ell|greek|en|eng|english"
    "|es|spa|spanish|español|fa|fas|persian|fi|fin|finnish|fr|fra|fre|french|français|he|heb|hebrew"
    "|hi|hin|hindi|hu|hun|hungarian|indonesian|it|ita|italian|italiano|ja|jp|jpn|japanese|ko|kor"
    "|korean|한국어|la|lat|latin|nl|nld|dutch|norwegian|pl|pol|polish|pt|por|portuguese|português|ro"
    "|ron|romanian|ru|rus|russian|русский|sv|swe|swedish|sw|swa|swahili|th|tha|thai|tr|tur|turkish"
    "|uk|ukr|ukrainian|vi|vie|vietnamese|zh|zho|cmn|chinese|[中英日和]文|[英独仏露]語|日本語|中国語"
    "|韓国語|[ァ-ー]{2,7}語)(_[a-z]{2}|_han[st]|_text|_sentence)?"
)
CHOICE = re.compile(r"(?:(?:choice|option|answer)_?)?([a-j])|(?:choice|option|ending)_?(\d)")

# These change what a row means. So a kind uses them, or they are an error.
MEANINGFUL = {"system", "history", "reasoning", "tools", "weight", "label"}
MEANINGFUL |= {"choices", "chosen", "rejected"}
ADDED_TO_A_PROMPT = ("input", "context")
OPENING = ("weight", *ADDED_TO_A_PROMPT, "system", "history")
ALSO_USED: dict[Kind, tuple[str, ...]] = {
    Kind.PROMPT: ("weight", *ADDED_TO_A_PROMPT),
    Kind.TRANSLATION: ("weight", *ADDED_TO_A_PROMPT),
    Kind.QUESTION: ("weight", *PLACE_COLUMNS),
    Kind.PREFERENCE: OPENING,
    # A reward function is given every column, so only what the model would have to see is left out.
    Kind.ROLLOUT: (*OPENING, *MEANINGFUL - {"choices"}),
    Kind.COMPLETION: (*OPENING, "reasoning", "tools", "label"),
    Kind.CONVERSATION: ("weight", "system", "history", "reasoning", "tools", "label"),
}
METADATA = re.compile(
    rf"{UNUSED}|source|url|lang(uage)?|license|split|dump|file\w*|meta\w*|\w*(id|date|title|author)"
)
KNOWN_COLUMNS = {
    column for kind in Kind if kind not in (Kind.QUESTION, Kind.ROLLOUT) for column in kind.columns
}


class Schema(NamedTuple):
    kind: Kind
    fields: tuple[str, ...]  # the table's columns that make those of the kind

    @property
    def used(self) -> set[str]:
        return {*self.fields, *ALSO_USED.get(self.kind, ("weight",))}


def schemas_for(columns: Sequence[str]) -> list[Schema]:
    """Every way in which these columns can be read. The one that says the most comes first."""
    lettered = sorted(filter(CHOICE.fullmatch, columns), key=lambda column: column[-1])
    choices = lettered if len(lettered) > 1 and "choices" not in columns else ["choices"]
    languages = tuple(filter(LANGUAGE.fullmatch, columns))[:2]
    # Beside `text`, these are more likely to say where it is from.
    sides = [] if "text" in columns else [("source", "target"), languages]
    pairs = [*PAIRS, *(pair for pair in sides if len(pair) == 2)]
    prompts = [(prompt,) for prompt in ("prompt", "messages", *PROMPTS)]
    answered = [(*prompt, "answer") for prompt in [*prompts, ("text",)]]
    sources = [pair[:1] for pair in pairs if {*pair} <= {*columns}]
    forms: dict[Kind, Sequence[tuple[str, ...]]] = {
        Kind.PREFERENCE: [(*prompt, "chosen", "rejected") for prompt in [*prompts, ()]],
        Kind.CHOICE: [(q, *choices, answer) for q in QUESTIONS for answer in ("answer", "label")],
        Kind.PROMPT: [("source",), ("text",), ("prompt",), *sources],
        Kind.TRANSLATION: [("source", "target"), *pairs],
        Kind.CONVERSATION: [("messages", "completion"), ("messages",)],
        Kind.COMPLETION: pairs,
        Kind.QUESTION: PAIRS,
        Kind.LABEL: [(question, "label") for question in QUESTIONS],
        Kind.TEXT: [("text",)],
        Kind.ROLLOUT: [*answered, ("messages", "completion"), *PAIRS, *prompts, ("text",)],
    }
    if {"prompt", "completion"} <= {*columns}:  # Any `messages` beside them say the same.
        del forms[Kind.CONVERSATION]
    return [Schema(kind, form) for kind in forms for form in forms[kind] if {*form} <= {*columns}]


def schema_of(columns: Sequence[str], kinds: Sequence[Kind]) -> Schema | None:
    """A conversation can stand in for a prompt and its completion."""
    usable = {*kinds, Kind.CONVERSATION} if Kind.COMPLETION in kinds else {*kinds}
    return next((schema for schema in schemas_for(columns) if schema.kind in usable), None)


def text_schema(rows: RowSource, naming: Naming) -> Schema:
    """To learn rows as plain text: their `text`, or else a prompt with its completion."""
    require_named(rows, naming)
    is_text = "text" in rows.columns
    if schema := schema_of(rows.columns, [Kind.TEXT if is_text else Kind.COMPLETION]):
        return schema
    raise unknown_columns(rows.name, rows.header, [Kind.TEXT])


def example_schema(rows: RowSource, kinds: Sequence[Kind], naming: Naming, prose: bool) -> Schema:
    """With `prose`, rows of `text` alone would be learned as plain text."""
    require_named(rows, naming)
    if not (schema := schema_of(rows.columns, kinds)):
        raise unknown_columns(rows.name, rows.header, kinds)
    if schema.kind in (Kind.TEXT, Kind.LABEL) and Kind.CONVERSATION in kinds and is_templated(rows):
        schema = Schema(Kind.CONVERSATION, ("text",))
    if unread := sorted(naming.given - schema.used):
        raise NotUnderstood(
            f"--columns names {unread[0]!r}, but what is read in {rows.name} is "
            f"{', '.join(schema.fields)}. Write {UNUSED} for a column that is not to be used."
        )
    names = zip(map(str.strip, rows.header), rows.columns, strict=True)
    for name, column in names if schema.kind is not Kind.PROMPT else ():
        values = [str(row[column]) for row in rows.first if row.get(column) not in (None, "", [])]
        is_prose = prose and schema.kind is Kind.TEXT
        if column in schema.used or not values:
            continue
        if column in MEANINGFUL or (is_prose and column == "prompt"):
            raise NotUnderstood(
                f"In {rows.name}, the column {name!r} changes what a row means, and cannot be used "
                f"with {', '.join(schema.fields)}. To do without it, give "
                f"--columns {shlex.quote(f'{UNUSED}={name}')}"
            )
        repeats = len(values) >= 2 * len(set(values)) > 2
        if is_prose and repeats and Kind.LABEL in kinds and not METADATA.fullmatch(column):
            raise NotUnderstood(
                f"In {rows.name}, the column {name!r} could be labels. To learn them, give "
                f"--columns {shlex.quote(f'label={name}')}. For plain text, give --text-field text."
            )
    return schema


def is_templated(rows: RowSource) -> bool:
    count = sum(1 for row in rows.first if TEMPLATED.match(str(row.get("text"))))
    return count > len(rows.first) / 2


def require_named(rows: RowSource, naming: Naming) -> None:
    """The table has to have the columns that an option speaks of."""
    if absent := sorted(naming.by_name.keys() - {*map(plain_name, rows.header)}):
        raise NotUnderstood(f"{rows.name} has no column {absent[0]!r}, but {rows.header!r:.200}.")
    if len(naming.by_place) > len(rows.columns):
        raise NotUnderstood(
            f"{rows.name} has fewer columns than --columns names: {rows.header!r:.200}."
        )


def unknown_columns(
    name: str, found: Sequence[str], kinds: Sequence[Kind], suggestion: str = ""
) -> UnknownColumns:
    shown = repr([cell[:50] for cell in found])[:400]
    fault = f"{name} does not name the columns that are needed: it starts with {shown}."
    one_column = " --text-field NAME learns one column as text, and --verbatim the whole file."
    if kinds[0] is Kind.TEXT:
        return UnknownColumns(fault + one_column)
    kinds = [Kind.PROMPT if kind is Kind.ROLLOUT else kind for kind in kinds]
    choices = "; or ".join(", ".join(kind.columns) for kind in kinds)
    option = shlex.quote(suggestion or ",".join(f"{column}=NAME" for column in kinds[0].columns))
    return UnknownColumns(
        f"{fault} In a header row, or as the fields of JSON, call them {choices}."
        f"{one_column if Kind.PREFERENCE in kinds and Kind.LABEL in kinds else ''} "
        f"Or say which is which, as in --columns {option}"
    )
