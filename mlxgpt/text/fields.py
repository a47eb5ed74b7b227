"""What the fields of a row are called, and which of them hold a prompt and its completion."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from mlxgpt.errors import MlxgptError

Message = dict[str, str]  # a `role`, which is system, user or assistant, and its `content`
# With ShareGPT's names for them, and others that are met.
ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
ROLES |= dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant")

ALIASES = {"sentence": "text", "response": "completion", "src": "source", "tgt": "target"}
ALIASES |= {"conversations": "messages", "conversation": "messages"}
# The last field holds the completion, and the others make the prompt.
PAIR_FIELDS = (
    ("prompt", "completion"),
    ("messages",),
    ("instruction", "input", "output"),
    ("instruction", "context", "completion"),
    ("instruction", "input", "completion"),
    ("instruction", "output"),
    ("instruction", "completion"),
    ("question", "answer"),
    ("input", "output"),
    ("original", "translation"),
    ("質問", "回答"),
    ("原文", "訳文"),
)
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


def plain_name(name: str) -> str:
    """A field's or column's name, without the differences that its author did not mean."""
    return "_".join(name.casefold().replace("-", " ").split())


def column_names(header: Iterable[str]) -> list[str]:
    names = [plain_name(cell) for cell in header]
    taken = set(names)
    return [name if ALIASES.get(name, name) in taken else ALIASES[name] for name in names]


def pair_fields(names: Sequence[str]) -> tuple[str, ...]:
    """Those of a row's fields that make a prompt and a completion, if any do."""
    languages = tuple(filter(LANGUAGE.fullmatch, names))
    found = (fields for fields in PAIR_FIELDS if set(fields) <= set(names))
    return next(found, languages[:2] if len(languages) > 1 else ())


def pair_of(row: Mapping[str, object], fields: Sequence[str]) -> tuple[object, object]:
    """A conversation's completion is its last reply, and its prompt is all that came before."""
    if fields[0] != "messages":
        first, *others, last = (row.get(field) for field in fields)
        more = list(filter(str.strip, strings_in(others)))
        return "\n\n".join([first, *more]) if isinstance(first, str) and more else first, last
    with suppress(MlxgptError):
        said = [message["content"] for message in answered(messages_in(row.get("messages")))]
        return "\n".join(said[:-1]), said[-1]
    return None, None


def messages_in(value: object) -> list[Message]:
    """From OpenAI's `role` and `content`, or ShareGPT's `from` and `value`. It may be JSON."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not (isinstance(value, list) and value and all(isinstance(turn, dict) for turn in value)):
        raise MlxgptError('a conversation is a list such as [{"role": "user", "content": "Hi"}].')
    messages = []
    for number, turn in enumerate(value, 1):
        turn = {plain_name(str(key)): item for key, item in turn.items()}
        role, content = turn.get("role", turn.get("from")), turn.get("content", turn.get("value"))
        if plain_name(str(role)) not in ROLES:
            raise MlxgptError(
                f"message {number} has the role {role!r:.40}. Give system, user or assistant."
            )
        if content is None and not turn.get("tool_calls"):
            raise MlxgptError(f"message {number} has no `content`.")
        if isinstance(content, list) and all(isinstance(part, dict) for part in content):
            parts = [part.get("text") for part in content]
            content = "".join(parts) if all(isinstance(part, str) for part in parts) else None
        if not isinstance(content, str) or turn.get("tool_calls"):
            raise MlxgptError(
                f"message {number} is not text alone. Images and tools are not implemented."
            )
        messages.append({"role": ROLES[plain_name(str(role))], "content": content})
    return messages


def answered(messages: list[Message]) -> list[Message]:
    """Up to the last reply. A reply has a user's message before it, and is not blank."""
    last = max(replies_in(messages), default=0)
    if not last:
        raise MlxgptError(
            "this conversation has no reply to a user's message. Add one, or remove it."
        )
    return messages[: last + 1]


def replies_in(messages: Sequence[Message]) -> list[int]:
    first = next((at for at, m in enumerate(messages) if m["role"] == "user"), len(messages))
    later = range(first, len(messages))
    return [
        at
        for at in later
        if messages[at]["role"] == "assistant" and messages[at]["content"].strip()
    ]


def strings_in(value: object) -> Iterator[str]:
    """Every string in a value of JSON, in order."""
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, dict | list):
            pending += reversed(item.values() if isinstance(item, dict) else item)
