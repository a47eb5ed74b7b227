"""Turn the fields of one row into the cells of an example."""

import json
import re
from collections.abc import Sequence
from string import ascii_uppercase

from mlxgpt.data import conversations
from mlxgpt.data.conversations import TEMPLATED, Message, messages_in, parsed, without_markers
from mlxgpt.data.examples import PLACE_COLUMNS, Kind
from mlxgpt.data.markers import has_base64
from mlxgpt.data.rows import GIVEN_TWICE, Fields
from mlxgpt.data.schemas import ADDED_TO_A_PROMPT, Schema
from mlxgpt.errors import MlxgptError

PYTHON_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
PANDAS_ARRAY = re.compile(rf"\[(?:(?:{PYTHON_STRING})\s*)++\]")


class NotToBeLearned(Exception):
    """The row is well formed, and says so itself. The argument is what such a row is called."""


def cells_of(row: Fields, schema: Schema, verbatim: bool) -> dict[str, str]:
    """A prompt with its completion becomes a conversation where it has more than those two."""
    kind, (*asking, last) = schema
    require_weight(row)
    texts = conversations.strings_in([row.get(field) for field in schema.fields])
    if not verbatim and any(map(has_base64, texts)):
        raise NotToBeLearned("base64 row")
    if kind is Kind.PREFERENCE:
        return preference_cells(row, asking[:-1])
    if kind is Kind.ROLLOUT:
        return rollout_cells(row, verbatim, *schema.fields)
    if kind is Kind.CHOICE:
        return choice_cells(row, asking[0], asking[1:], last)
    if kind in (Kind.COMPLETION, Kind.CONVERSATION):
        if "label" in row and not is_wanted(row, "label"):
            raise NotToBeLearned("thumbs-down row")
        return reply_cells(row, schema, verbatim)
    if kind is Kind.TRANSLATION:
        return {"source": prompt_in(row, asking[0]).strip(), "target": text_in(row, last).strip()}
    if kind is Kind.QUESTION:
        return question_cells(row, asking[0], last)
    if kind is Kind.PROMPT:
        return {"prompt": prompt_in(row, last)}
    return {ours: text_in(row, f) for ours, f in zip(kind.columns, schema.fields, strict=True)}


def is_wanted(row: Fields, column: str) -> bool:
    remedy = f"To learn every row whatever it says, give --columns _={column}"
    return conversations.is_true(row[column], column, remedy)


def require_weight(row: Fields) -> None:
    if not is_blank(row.get("weight")) and not is_wanted(row, "weight"):
        raise NotToBeLearned("zero-weight row")


def is_blank(value: object) -> bool:
    """NaN, which is unequal to itself, is how pandas writes a gap."""
    if isinstance(value, str):
        return value.strip() in ("", "[]")
    return value is None or value == [] or value != value


def text_in(row: Fields, column: str) -> str:
    if (value := row.get(column)) is GIVEN_TWICE:
        raise MlxgptError(f"`{column}` is given twice. Rename or remove one of them.")
    if is_blank(value) and value != "[]":
        raise MlxgptError(f"`{column}` is missing or blank. Fill it in, or remove the row.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas writes 1.0 for 1
    if not isinstance(value, str | int | float):
        raise MlxgptError(f"`{column}` is not text or a number. Give it as text, in quotes.")
    return value if isinstance(value, str) else json.dumps(value)


def prompt_in(row: Fields, column: str) -> str:
    """With any `input` and `context`, each after a blank line."""
    filled = [c for c in dict.fromkeys([column, *ADDED_TO_A_PROMPT]) if not is_blank(row.get(c))]
    return "\n\n".join(text_in(row, name) for name in filled or [column])


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def is_messages(value: object) -> bool:
    first = value[0] if isinstance(value := parsed(value), list) and value else value
    if not isinstance(first, dict) or not first.keys() & {"content", "value", "tool_calls"}:
        return False
    return str(first.get("role", first.get("from"))).lower() in conversations.ROLES


def turns_of(row: Fields, column: str, role: str, verbatim: bool = False) -> list[Message]:
    """What this column says, as messages. Any other object is learned as JSON."""
    value = row.get(column)
    value = value.get("messages", value) if isinstance(value, dict) and role == "user" else value
    is_templated = isinstance(value, str) and TEMPLATED.match(value) and not verbatim
    if column == "messages" or is_messages(value) or is_templated:
        value = parsed(value)
        return messages_in([value] if isinstance(value, dict) else value)
    if role == "assistant" and isinstance(value, dict | list) and value:
        return [{"role": role, "content": as_json(value)}]
    text = prompt_in(row, column) if role == "user" else text_in(row, column)
    return [{"role": role, "content": text if verbatim else without_markers(text)}]


def opened(row: Fields, messages: list[Message]) -> list[Message]:
    """After the row's `system` and `history`, and without a blank reply that a template began."""
    if messages[-1] == {"role": "assistant", "content": ""}:
        messages = messages[:-1]
    system = [message for message in messages[:1] if message["role"] == "system"]
    history = [] if is_blank(row.get("history")) else messages_in(row["history"])
    rest = history + messages[len(system) :]
    if is_blank(row.get("system")):
        return system + rest
    if system and system[0]["content"] != row["system"]:
        raise MlxgptError("`system` differs from the system message. Remove one of them.")
    return [{"role": "system", "content": text_in(row, "system")}, *rest]


def reply_cells(row: Fields, schema: Schema, verbatim: bool) -> dict[str, str]:
    *asking, last = schema.fields
    messages = opened(row, turns_of(row, schema.fields[0], "user", verbatim))
    if asking:
        messages += turns_of(row, last, "assistant", verbatim)
    if not (replies := conversations.replies_in(messages)):
        if not all(map(conversations.is_learned, messages)):
            raise NotToBeLearned("zero-weight row")
        raise MlxgptError("there is no reply to a user's message. Add one, or remove the row.")
    messages = messages[: replies[-1] + 1]
    if not verbatim:
        messages = [m | {"content": without_markers(m["content"])} for m in messages]
    if not is_blank(row.get("reasoning")):
        messages[-1]["reasoning_content"] = text_in(row, "reasoning")
    if not is_blank(row.get("tools")):
        if not isinstance(tools := parsed(row["tools"]), list):
            raise MlxgptError("`tools` is not a list of JSON.")
        return {"messages": as_json(messages), "tools": as_json(tools)}
    values = [row.get(field) for field in schema.fields]
    had_turns = any(is_messages(value) or TEMPLATED.match(str(value)) for value in values)
    if schema.kind is Kind.COMPLETION and not had_turns and list(map(len, messages)) == [2, 2]:
        return {"prompt": messages[0]["content"], "completion": messages[1]["content"]}
    return {"messages": as_json(messages)}


def preference_cells(row: Fields, asking: Sequence[str]) -> dict[str, str]:
    """Each reply may repeat the prompt. Without a column for that, it is what the two share."""
    sides = []
    for column in ("chosen", "rejected"):
        turns = conversations.turns_in(row[column]) if isinstance(row.get(column), str) else []
        sides.append(messages_in(turns) if turns else turns_of(row, column, "assistant"))
    (*prompt, chosen), (*other_prompt, rejected) = sides
    are_replies = chosen["role"] == rejected["role"] == "assistant"
    if prompt != other_prompt or chosen == rejected or not are_replies:
        raise MlxgptError("`chosen` and `rejected` must be two different replies to one prompt.")
    if len(chosen) > 2 or len(rejected) > 2:
        raise MlxgptError("replies with reasoning, tool calls or a weight cannot be compared.")
    if asking and not is_blank(row.get(asking[0])):
        turns = conversations.turns_in(str(row[asking[0]]))
        stated = messages_in(turns) if turns else turns_of(row, asking[0], "user")
        stated = stated[:-1] if stated[-1] == chosen else stated
        prompt = max(prompt, stated, key=len)  # Either may lack a system message or earlier turns.
    if not prompt:
        raise MlxgptError("there is no prompt. Put it in a column of its own, called `prompt`.")
    if not (prompt := opened(row, prompt)) or prompt[-1]["role"] != "user":
        raise MlxgptError("`prompt` must end with a user's message.")
    replies = {"chosen": chosen["content"], "rejected": rejected["content"]}
    return {"prompt": as_json(prompt)} | {side: text_in(replies, side) for side in replies}


def rollout_cells(
    row: Fields, verbatim: bool, asking: str, answer: str | None = None
) -> dict[str, str]:
    """Without an answer of its own, a conversation that ends in a reply has that as one."""
    messages, cells = opened(row, turns_of(row, asking, "user", verbatim)), {}
    if answer and not is_blank(row.get(answer)):
        messages = messages[:-1] if messages[-1]["role"] == "assistant" else messages
        messages += turns_of(row, answer, "assistant", verbatim)
    if messages and messages[-1]["role"] == "assistant":
        cells["expected"] = messages.pop()["content"]
    if not messages or messages[-1]["role"] not in ("user", "tool"):
        raise MlxgptError("a prompt must end with a user's message.")
    if not is_blank(row.get("tools")):
        cells["tools"] = as_json(parsed(row["tools"]))
    return {"prompt": as_json(messages)} | cells


def question_cells(row: Fields, question: str, answer: str) -> dict[str, str]:
    cells = {"question": text_in(row, question).strip(), "answer": text_in(row, answer).strip()}
    for column in (column for column in PLACE_COLUMNS if not is_blank(row.get(column))):
        cells[column] = text_in(row, column).strip()
        if column != "file":
            if not (number := re.fullmatch(r"(\d{1,12})(\.0+)?", cells[column])):
                raise MlxgptError(f"`{column}` is not a whole number. Give one, or leave it blank.")
            cells[column] = str(int(number[1]))
    return cells


def choice_cells(row: Fields, question: str, listing: Sequence[str], answer: str) -> dict[str, str]:
    choices = listed(row.get("choices")) if len(listing) == 1 else [row.get(c) for c in listing]
    while len(choices) > 2 and is_blank(choices[-1]):
        choices.pop()
    texts = [text_in({"choices": choice}, "choices") for choice in choices]
    label = text_in(row, answer)
    # Under option1 and option2, an answer counts from 1. As a letter it needs no rule.
    numbers = [column[-1] for column in listing]
    if numbers[0] == "1" and label in numbers and label not in texts:
        label = ascii_uppercase[numbers.index(label)]
    return {"text": text_in(row, question), "choices": as_json(texts), "label": label}


def listed(cell: object) -> list[object]:
    """A cell that holds several values: a list of JSON or Python, or `red | green | blue`."""
    # pandas writes ['a' 'b'] for an array, which Python would read as one string.
    if isinstance(cell, str) and "'" in cell and PANDAS_ARRAY.fullmatch(cell):
        cell = f"[{','.join(re.findall(PYTHON_STRING, cell))}]"
    if isinstance(values := parsed(cell), list):
        return list(values)
    if not isinstance(cell, str) or "|" not in cell:
        raise MlxgptError('`choices` is not a list. Write red | green, or ["red", "green"].')
    return [value.strip() for value in cell.split("|")]
