"""The forms in which models write a tool call. Each can be read, and required by a grammar."""

import ast
import copy
import json
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol
from urllib.parse import quote

from mlxgpt.generation.enforceable import refusal, subschemas
from mlxgpt.generation.grammar import Grammar
from mlxgpt.records import Json

Functions = Mapping[str, Json]  # the schema of each function's parameters, by its name

ROOT = "#/$defs/parameters"
PYTHON_TAG = "<|python_tag|>"  # Llama 3 may write it before a call.
STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
JSON_WORDS = {"True": "true", "False": "false", "None": "null"}
TYPES = {str: "string", bool: "boolean", dict: "object", list: "array", type(None): "null"}
ANNOTATIONS = {"title", "description", "default", "examples", "$comment", "$schema", "$id"}
# What a form that writes one argument at a time can enforce of the parameters as a whole.
LISTING = {"type", "properties", "required", "additionalProperties", "$defs", "definitions"}


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Json


def not_json(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


DECODER = json.JSONDecoder(strict=False, parse_constant=not_json)


class Reader:
    """A place in a text. Each method moves past what it reads, or raises ValueError."""

    def __init__(self, text: str, at: int = 0) -> None:
        self.text, self.at = text, at

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern, re.DOTALL).match(self.text, self.at):
            self.at = found.end()
        return found

    def expect(self, pattern: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise ValueError(f"expected {pattern}")

    def json(self) -> Any:
        self.take(r"\s*")
        value, self.at = DECODER.raw_decode(self.text, self.at)
        return value

    def literal(self) -> Any:
        """A value as Python or JSON writes it. Templates mix the two."""
        pieces, depth = list[str](), 0
        while depth or not pieces:
            piece = self.expect(rf"\s*({STRING}|[\w.+-]+|\S)")[1]
            depth += (piece in ("[", "{")) - (piece in ("]", "}"))
            pieces.append(as_json(piece))
        return DECODER.decode(" ".join(pieces))


def as_json(piece: str) -> str:
    if not piece.startswith("'"):
        return JSON_WORDS.get(piece, piece)
    try:
        with warnings.catch_warnings(action="ignore"):  # of an unknown escape, such as \d
            return json.dumps(ast.literal_eval(piece.replace("\n", "\\n")))
    except SyntaxError as error:
        raise ValueError(error) from None


class CallForm(Protocol):
    @property
    def opening(self) -> str:
        """The text that marks a call. If it is empty, a call can only be the start of a reply."""

    def read(self, reader: Reader, functions: Functions) -> list[ToolCall]:
        """The calls that begin here."""

    def call_in(self, grammar: Grammar, name: str, parameters: Json) -> str:
        """An expression for one call of this function."""


@dataclass(frozen=True)
class JsonForm:
    """Hermes and Qwen: <tool_call>{"name": "f", "arguments": {…}}</tool_call>. Llama 3: no tags."""

    opening: str = ""
    closing: str = ""
    key: str = "arguments"

    def read(self, reader: Reader, functions: Functions) -> list[ToolCall]:
        reader.expect(re.escape(self.opening) or rf"(?:{re.escape(PYTHON_TAG)}|;)?")
        call = reader.json()
        if self.closing:
            reader.expect(rf"\s*{re.escape(self.closing)}")
        match call:
            case {"name": str(name), "arguments": dict(arguments)}:
                return [ToolCall(name, arguments)]
            case {"name": str(name), "parameters": dict(arguments)}:
                return [ToolCall(name, arguments)]
        raise ValueError("not a call")

    def call_in(self, grammar: Grammar, name: str, parameters: Json) -> str:
        properties = {"name": {"const": name}, self.key: {"$ref": ROOT}}
        shape = {"type": "object", "properties": properties, "required": [*properties]}
        call = grammar.json(referring(shape | {"additionalProperties": False}, parameters))
        if not self.opening:
            return call
        return " ".join(
            [grammar.text(f"{self.opening}\n"), call, grammar.text(f"\n{self.closing}")]
        )


class XmlForm:
    """Qwen3.5: <tool_call><function=f><parameter=x>text</parameter></function></tool_call>."""

    opening = "<tool_call>"

    def read(self, reader: Reader, functions: Functions) -> list[ToolCall]:
        name, arguments = reader.expect(r"<tool_call>\s*<function=([^>\n]+)>")[1], {}
        while found := reader.take(r"\s*<parameter=([^>\n]+)>\n?"):
            arguments[found[1]] = self.value(reader, found[1], functions.get(name, {}))
        reader.expect(r"\s*</function>\s*</tool_call>")
        return [ToolCall(name, arguments)]

    def value(self, reader: Reader, key: str, parameters: Json) -> Any:
        """Strings have no quotes, so only the schema can tell the text 12 from the number."""
        start, schema = reader.at, parameters.get("properties", {}).get(key)
        if not is_free_text(schema):
            try:
                value = reader.literal()
                reader.expect(r"\s*</parameter>")
                if not isinstance(schema, dict) or may_be(value, schema):
                    return value
            except ValueError:
                pass
        reader.at = start
        return reader.expect(r"(.*?)\n?</parameter>")[1]

    def call_in(self, grammar: Grammar, name: str, parameters: Json) -> str:
        def argument(key: str) -> str:
            if is_free_text(parameters["properties"][key]):
                value = grammar.until("</parameter>")
            else:
                value = value_in(grammar, key, parameters) + " " + grammar.text("\n</parameter>")
            return " ".join([grammar.text(f"<parameter={key}>\n"), value, grammar.text("\n")])

        start, end = f"<tool_call>\n<function={name}>\n", "</function>\n</tool_call>"
        arguments = arguments_in(grammar, parameters, argument, "")
        return f"{grammar.text(start)} {arguments} {grammar.text(end)}"


class PythonForm:
    """LFM2: <|tool_call_start|>[f(x='text'), g()]<|tool_call_end|>."""

    opening, closing = "<|tool_call_start|>", "<|tool_call_end|>"

    def read(self, reader: Reader, functions: Functions) -> list[ToolCall]:
        reader.expect(rf"{re.escape(self.opening)}\s*\[")
        calls = list[ToolCall]()
        while not (calls and reader.take(rf"\s*\]\s*{re.escape(self.closing)}")):
            name, arguments = reader.expect(r"\s*([^\s(]+)\(")[1], {}
            while not reader.take(r"\s*\)\s*,?"):
                key = reader.expect(r"\s*([^=,()\n]+?)\s*=")[1]
                arguments[key] = reader.literal()
                reader.expect(r"\s*(,|(?=\)))")
            calls.append(ToolCall(name, arguments))
        return calls

    def call_in(self, grammar: Grammar, name: str, parameters: Json) -> str:
        def argument(key: str) -> str:
            return f"{grammar.text(f'{key}=')} {value_in(grammar, key, parameters)}"

        start, end = f"{self.opening}[{name}(", f")]{self.closing}"
        arguments = arguments_in(grammar, parameters, argument, ", ")
        return f"{grammar.text(start)} {arguments} {grammar.text(end)}"


def referring(schema: Json, parameters: Json) -> Json:
    """A schema that can refer to the parameters as ROOT. Their own references stay right."""
    moved = copy.deepcopy({k: v for k, v in parameters.items() if k not in ("$id", "$schema")})
    for part in subschemas(moved):
        if re.match("#(/|$)", str(part.get("$ref"))):
            part["$ref"] = ROOT + part["$ref"].removeprefix("#")
    return schema | {"$defs": {"parameters": moved}}


def value_in(grammar: Grammar, key: str, parameters: Json) -> str:
    pointer = quote(key.replace("~", "~0").replace("/", "~1"))
    return grammar.json(referring({"$ref": f"{ROOT}/properties/{pointer}"}, parameters))


def arguments_in(
    grammar: Grammar, parameters: Json, argument: Callable[[str], str], separator: str
) -> str:
    """The arguments in the schema's order. Those that are not required may be left out."""
    listed, required = parameters.get("properties", {}), parameters.get("required", [])
    odd = [key for key in listed if not re.fullmatch(r"[\w.$@:/~-]+( [\w.-]+)*", key)]
    unlisted = [key for key in required if str(key) not in listed]
    if beyond := [*parameters.keys() - LISTING - ANNOTATIONS, *odd, *unlisted]:
        raise refusal(f"This model's form of tool call cannot enforce {beyond[0]!r}")
    # From the last argument back: `first` if none has been written yet, and `rest` if one has.
    first = rest = grammar.text("")
    for key in reversed(listed):
        written = grammar.rule(f"{argument(key)} {rest}")
        later = f"{grammar.text(separator)} {written}"
        first = grammar.one_of([written] if key in required else [written, first])
        rest = grammar.one_of([later] if key in required else [later, rest])
    return first


def is_free_text(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    return schema.get("type") == "string" and schema.keys() - ANNOTATIONS == {"type"}


def may_be(value: object, schema: Json) -> bool:
    """False only if the schema names its types, and the value is of none of them."""
    if "type" not in schema:
        options = schema.get("anyOf")
        if not isinstance(options, list):
            return True
        return any(not isinstance(part, dict) or may_be(value, part) for part in options)
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    wanted = [TYPES[type(value)]] if type(value) in TYPES else ["number", "integer"]
    return any(kind in wanted for kind in kinds)


HERMES, BARE_JSON = JsonForm("<tool_call>", "</tool_call>"), JsonForm()
FORMS: tuple[CallForm, ...] = (HERMES, XmlForm(), PythonForm(), JsonForm(key="parameters"))
