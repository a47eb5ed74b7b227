"""Tools on their way into a chat template, and the calls that come back in a reply."""

import json
import re
from collections.abc import Sequence
from itertools import count

from mlxgpt.data.conversations import Message
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.call_forms import FORMS, PYTHON_TAG, CallForm, Functions, Reader, ToolCall
from mlxgpt.generation.thinking import safe_length
from mlxgpt.messages import first_few
from mlxgpt.records import Json
from mlxgpt.tokens.chat_template import PROBE, ChatTemplate

NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}
QUESTION = [{"role": "user", "content": "A question."}]


def functions_in(tools: Sequence[Json]) -> Functions:
    """From tools as OpenAI's API and transformers give them."""
    functions: dict[str, Json] = {}
    for tool in tools:
        match tool:
            case {"function": {"name": str(name)} as function} if re.fullmatch(r"[\w.:/-]+", name):
                parameters = function.get("parameters") or NO_PARAMETERS
            case _:
                raise MlxgptError(
                    f'The tool {tool!r:.80} is not like {{"type": "function", "function": '
                    '{"name": "get_time", "parameters": {…}}}. Give it that form.'
                )
        if name in functions:
            raise MlxgptError(f"Two tools are called {name}. Rename one.")
        match {"type": "object", "properties": {}, "required": []} | as_object(parameters):
            case {"type": "object", "properties": dict(), "required": list()}:
                functions[name] = {"type": "object"} | parameters
            case _:
                raise MlxgptError(f"The parameters of {name} must be the schema of an object.")
    return functions


def as_object(parameters: object) -> Json:
    return parameters if isinstance(parameters, dict) else {"type": None}


def chosen(functions: Functions, tool_choice: str | Json) -> Functions:
    """The functions that the reply may call."""
    match tool_choice:
        case "none":
            return {}
        case "auto":
            return functions
        case "required" | {"name": str()} if not functions:
            raise MlxgptError("tool_choice asks for a call, but there are no tools. Give some.")
        case "required":
            return functions
        case {"name": str(name)} if name in functions:
            return {name: functions[name]}
    raise MlxgptError(
        f"tool_choice is {tool_choice!r:.60}. "
        f"Give auto, none, required or one of the tools: {first_few([*functions], 10)}."
    )


def offering_probe(template: ChatTemplate) -> ChatTemplate:
    parameters = {"type": "object", "properties": {"x": {"type": "string", "description": "X."}}}
    function = {"name": PROBE, "description": "A probe.", "parameters": parameters}
    return template.with_tools([{"type": "function", "function": function}])


def shows_tools(template: ChatTemplate) -> bool:
    return PROBE in offering_probe(template).render(QUESTION, True)


def form_of(template: ChatTemplate) -> CallForm | None:
    """The form that can read back the call that the template writes."""
    template, call = offering_probe(template), ToolCall(PROBE, {"x": "y"})
    prompt = template.render(QUESTION, True)
    made = {"id": "123456789", "type": "function", "function": vars(call)}
    try:
        reply = {"role": "assistant", "content": "", "tool_calls": [made]}
        written = template.render([*QUESTION, reply], False).removeprefix(prompt)
    except MlxgptError:
        return None
    written = written.rpartition(QUESTION[0]["content"])[2]
    if PROBE in written:
        finders = (CallFinder(form, {PROBE: {}}) for form in FORMS)
        return next((f.form for f in finders if f.find(written, last=True)[1] == [call]), None)
    # Some templates write no calls. Then the prompt, or else the vocabulary, has the marker.
    marked = [form for form in FORMS if form.opening]
    shown = [form for form in marked if form.opening in prompt]
    known = [form for form in marked if form.opening in template.tokenizer.special_tokens]
    return next(iter(shown + known), None)


def require_calls_written(template: ChatTemplate, messages: Sequence[Message]) -> None:
    """A template passes over what it does not know, so mark each call and result, and look."""
    marks, numbers = dict[str, str](), count()

    def mark(what: str) -> str:
        marks[text := f"{PROBE}_{next(numbers)}_"] = what
        return text

    def marked(message: Message) -> Message:
        if message["role"] == "tool":
            return message | {"content": mark("tool results")}
        calls = [
            call | {"function": call["function"] | {"name": mark("tool calls")}}
            for call in message.get("tool_calls") or ()
        ]
        return message | {"tool_calls": calls} if calls else message

    probed = list(map(marked, messages))
    written = set(re.findall(rf"{PROBE}_\d+_", template.render(probed, True))) if marks else ()
    if lost := [what for text, what in marks.items() if text not in written]:
        raise MlxgptError(
            f"This model's chat template would drop the {lost[0]} in these messages. "
            "Put what they say in ordinary messages, or use a model that calls tools."
        )


def with_tools_described(messages: Sequence[Message], tools: Sequence[Json]) -> list[Message]:
    """For a call that is required of a model whose template has no place for tools."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    words = f"Reply in JSON, with the name and arguments of a call to one of these:\n{listed}"
    asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
    if not asked:
        return [*messages, {"role": "user", "content": words}]
    described, last = list(messages), messages[asked[-1]]
    described[asked[-1]] = last | {"content": f"{words}\n\n{last['content']}"}
    return described


def calls_as_text(messages: Sequence[Message]) -> list[Message]:
    """For the same model: its calls as it wrote them, and their results as the user's words."""
    plain: list[Message] = []
    for message in messages:
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        lines = [message["content"], *(json.dumps(call, ensure_ascii=False) for call in calls)]
        if calls:
            plain.append({"role": message["role"], "content": "\n".join(filter(None, lines))})
        elif message["role"] == "tool":
            # Some templates insist that the roles take turns.
            earlier = plain.pop()["content"] + "\n" if plain and plain[-1]["role"] == "user" else ""
            plain.append({"role": "user", "content": f"{earlier}The call gave: {lines[0]}"})
        else:
            plain.append(message)
    return plain


class CallFinder:
    """Divides streamed text into content and calls.

    From the first sign of a call, all text is held until the reply ends. Whatever then proves not
    to be a whole call of a function on offer is content.
    """

    def __init__(self, form: CallForm, functions: Functions, anywhere: bool = True) -> None:
        """Unless `anywhere`, calls count only at the start, and not within content."""
        self.form, self.functions = form, functions
        self.anywhere = anywhere and bool(form.opening)
        self.held, self.began = "", False

    def find(self, text: str, last: bool = False) -> tuple[str, list[ToolCall]]:
        text, self.held = self.held + text, ""
        if self.began and not self.anywhere:
            return text, []
        if last:
            return self.divided(text)
        safe = self.surely_content(text)
        self.held, self.began = text[safe:], self.began or safe > 0
        return text[:safe], []

    def surely_content(self, text: str) -> int:
        opening, start = self.form.opening, text.lstrip()
        if self.anywhere:
            before, found, _ = text.partition(opening)
            return len(before.rstrip()) if found else safe_length(text, opening)
        signs = [opening] if opening else ["{", PYTHON_TAG]
        return 0 if any(sign.startswith(start[: len(sign)]) for sign in signs) else len(text)

    def divided(self, text: str) -> tuple[str, list[ToolCall]]:
        content, calls, done = "", list[ToolCall](), 0
        at = len(text) - len(text.lstrip())
        if not self.anywhere and self.surely_content(text):
            return text, []
        while (at := text.find(self.form.opening, at) if self.anywhere else at) >= 0:
            reader = Reader(text, at)
            if found := self.calls_at(reader):
                content, calls = content + text[done:at].rstrip(), calls + found
                done = reader.at
                reader.take(r"\s*")
                at = reader.at
            elif self.anywhere:
                at += 1
            else:
                break
        return content + (text[done:].rstrip() if calls else text), calls

    def calls_at(self, reader: Reader) -> list[ToolCall]:
        try:
            calls = self.form.read(reader, self.functions)
        except (ValueError, RecursionError):
            return []
        return calls if all(call.name in self.functions for call in calls) else []
