"""Bring the usual shapes of a conversation into one: a list of messages."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from mlxgpt.data.columns import plain_name
from mlxgpt.errors import MlxgptError

# A `role`, which is system, user, assistant or tool, and its `content`. A reply may also have
# `reasoning_content`, `tool_calls`, and a `weight` of 0 if it is context only.
Message = dict[str, Any]

SPEAKERS = {
    "system": "system developer",
    "user": "user human prompter",
    "assistant": "assistant gpt chatgpt model bot function_call",
    "tool": "tool function observation ipython",
}
ROLES = {name: role for role, names in SPEAKERS.items() for name in names.split()}
TRUTH = dict.fromkeys(("true", "1", "1.0", "yes"), True)
TRUTH |= dict.fromkeys(("false", "0", "0.0", "no"), False)

# How templates open a turn and end it: ChatML, Llama 3, Gemma, Phi and Zephyr, Llama 2 and Mistral.
TURN = re.compile(
    r"<\|im_start\|>(\w+)\n|<\|start_header_id\|>(\w+)<\|end_header_id\|>\n*|<start_of_turn>(\w+)\n"
    r"|<\|(system|user|assistant)\|>\n?|(\[/?INST\]) ?"
)
TRANSCRIPT_TURN = re.compile(r"(?:\A|\n\n)(Human|Assistant): ?")
START = r"<s>|<bos>|<\|(?:startoftext|begin_of_text)\|>"
END = r"</s>|<eos>|<end_of_turn>|<\|(?:endoftext|end_of_text|im_end|eot_id|end)\|>"
TYPED_START, TYPED_END = re.compile(rf"\s*(?:{START})"), re.compile(rf"(?:(?:{END})\s*)+\Z")
TEMPLATED = re.compile(rf"\s*+(?:{START})?\s*+(?:{TURN.pattern})")


def parsed(value: object) -> Any:
    """A cell of a sheet holds a list as JSON or, from pandas, as Python."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        with suppress(ValueError, RecursionError, SyntaxError, TypeError, MemoryError):
            return ast.literal_eval(value.strip())
    return value


def is_true(value: object, column: str, remedy: str = "") -> bool:
    if (truth := TRUTH.get(str(value).strip().lower())) is None:
        meaning = "It says whether to learn this: give true or false."
        raise MlxgptError(f"`{column}` is {value!r:.40}. {meaning} {remedy}".strip())
    return truth


def without_markers(text: str) -> str:
    """Without a start or end token that was typed. The model's own are added to its ids."""
    if "<" not in text or ("<s>" in text.lstrip()[1:] and "</s>" in text):  # HTML's own
        return text
    start, tail = TYPED_START.match(text), max(len(text) - 200, 0)
    end = TYPED_END.search(text, tail)
    return text[start.end() if start else 0 : end.start() if end else None]


def messages_in(value: object) -> list[Message]:
    """From messages, from pairs of a question and its answer, or from text with marked turns."""
    if isinstance(value := parsed(value), str):
        value = turns_in(value)
    if isinstance(value, list) and all(isinstance(p, list) and len(p) == 2 for p in value):
        value = [
            {"role": r, "content": c}
            for p in value
            for r, c in zip(("user", "assistant"), p, strict=True)
        ]
    if not (isinstance(value, list) and value and all(isinstance(turn, dict) for turn in value)):
        raise MlxgptError('a conversation is a list such as [{"role": "user", "content": "Hi"}].')
    messages = []
    for number, turn in enumerate(value, 1):
        try:
            messages.append(message_from({plain_name(str(key)): turn[key] for key in turn}))
        except MlxgptError as error:
            raise MlxgptError(f"message {number} {error}") from error
    return messages


def turns_in(text: str) -> list[Message]:
    """Those of a text that a chat template wrote, or of a `Human:` and `Assistant:` transcript."""
    pattern = TURN if TEMPLATED.match(text) else TRANSCRIPT_TURN
    marks, turns = list(pattern.finditer(text)), []
    if not marks or without_markers(text[: marks[0].start()]).strip():
        return []
    for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), len(text)], strict=True):
        role = next(filter(None, mark.groups()))
        role = {"[INST]": "user", "[/INST]": "assistant"}.get(role, role)
        content = re.sub(rf"(?:{START})\s*\Z", "", text[mark.end() : end])
        if system := re.match(r"<<SYS>>(.*?)<</SYS>>", content, re.DOTALL):  # Llama 2's
            turns.append({"role": "system", "content": system[1].strip()})
            content = content[system.end() :]
        turns.append({"role": role, "content": without_markers(content).strip()})
    return turns


def first_of(turn: Message, *keys: str) -> Any:
    return next((turn[key] for key in keys if turn.get(key) not in (None, "", [])), None)


def message_from(turn: Message) -> Message:
    speaker = first_of(turn, "role", "from", "sender")
    if (role := ROLES.get(plain_name(str(speaker)))) is None:
        raise MlxgptError(f"has the role {speaker!r:.40}. Give system, user, assistant or tool.")
    content = first_of(turn, "content", "value", "text", "parts")
    calls = first_of(turn, "tool_calls", "function_call")
    reasoning = first_of(turn, "reasoning_content", "reasoning", "thinking")
    if speaker == "function_call":  # ShareGPT's
        content, calls = "", content
    if content is None and not calls and not turn.keys() & {"content", "value", "text"}:
        raise MlxgptError("has no `content`.")
    if isinstance(content, list):
        parts = [part if isinstance(part, dict) else {"text": part} for part in content]
        reasoning = reasoning or "".join(str(part.get("thinking") or "") for part in parts)
        said = [part for part in parts if not part.get("thinking")]
        texts = [part.get("text", part.get("value")) for part in said]
        is_text = all("text" in str(part.get("type", "text")) for part in said)
        if not is_text or not all(isinstance(text, str) for text in texts):
            raise MlxgptError("is not text alone. Parts of any other type are not implemented.")
        content = "".join(map(str, texts))
    if not isinstance(content, str | None):
        content = json.dumps(content, ensure_ascii=False, default=str)
    message: Message = {"role": role, "content": content or ""}
    if reasoning:
        message["reasoning_content"] = str(reasoning)
    if calls:
        message["tool_calls"] = tool_calls_in(parsed(calls))
    if role == "tool":
        message |= {key: str(turn[key]) for key in ("name", "tool_call_id") if turn.get(key)}
    for key in ("weight", "label", "train", "training", "loss") if role == "assistant" else ():
        if turn.get(key) is not None and not is_true(turn[key], key):
            message["weight"] = 0
    return message


def tool_calls_in(calls: Any) -> list[dict[str, Any]]:
    """As templates take them: with their arguments as an object, not as a string of JSON."""
    found = []
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise MlxgptError("has a tool call without a function's `name`.")
        function = {"name": function["name"], "arguments": parsed(function.get("arguments") or {})}
        named = {"id": call["id"]} if call.get("id") else {}
        found.append({**named, "type": "function", "function": function})
    return found


def is_learned(message: Message) -> bool:
    return bool(message.get("weight", 1))


def replies_in(messages: Sequence[Message]) -> list[int]:
    """The places of those to learn. A reply has a user's message before it, and is not blank."""
    first = next((at for at, m in enumerate(messages) if m["role"] == "user"), len(messages))
    return [
        at
        for at, message in enumerate(messages)
        if at > first and message["role"] == "assistant" and is_learned(message)
        if message["content"].strip() or "tool_calls" in message
    ]


def strings_in(value: object) -> Iterator[str]:
    """Every string in a value of JSON, in order."""
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, dict | list):
            pending += reversed(item.values() if isinstance(item, dict) else item)
