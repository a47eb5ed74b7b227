"""The kinds of example, and a `Table` of them in memory."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from mlxgpt.data.conversations import Message, is_learned
from mlxgpt.data.corpus import SourceFile, Span
from mlxgpt.data.log import ReadingLog
from mlxgpt.errors import MlxgptError
from mlxgpt.records import digest_of


class Kind(Enum):
    """Each has the columns of its rows. Messages are held as a string of JSON."""

    TEXT = ("text",)
    PROMPT = ("prompt",)
    LABEL = ("text", "label")
    COMPLETION = ("prompt", "completion")
    CHOICE = ("text", "choices", "label")
    CONVERSATION = ("messages",)  # and `tools`, in a row that has any
    PREFERENCE = ("prompt", "chosen", "rejected")  # whose prompt is messages
    TRANSLATION = ("source", "target")
    QUESTION = ("question", "answer")  # about notes; a row may also have `PLACE_COLUMNS`
    # A prompt as messages, and all of its row as JSON. It may also have an `expected` reply.
    ROLLOUT = ("prompt", "fields")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.value)


PLACE_COLUMNS = ("file", "line", "page")  # where in the notes an answer is
OPTIONAL_COLUMNS = ("tools", "expected", *PLACE_COLUMNS)
FINETUNING_KINDS = (Kind.LABEL, Kind.COMPLETION, Kind.CONVERSATION, Kind.PREFERENCE)


@dataclass(frozen=True, slots=True)
class Row:
    file: str
    line: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        """A cell's text, which is never blank. JSON's 1 and true come as "1" and "true"."""
        return self.cells[column]

    @property
    def kind(self) -> Kind:
        return Kind(tuple(column for column in self.cells if column not in OPTIONAL_COLUMNS))

    @property
    def messages(self) -> list[Message]:
        """The row as a conversation. That of a preference ends before its replies."""
        kind, (first, *_) = self.kind, self.cells.values()
        if kind in (Kind.CONVERSATION, Kind.PREFERENCE, Kind.ROLLOUT):
            return list(json.loads(first))
        said = zip(("user", "assistant"), self.cells.values(), strict=False)
        return [{"role": role, "content": content} for role, content in said]

    @property
    def tools(self) -> list[Any] | None:
        return json.loads(self["tools"]) if "tools" in self.cells else None

    @property
    def prompt(self) -> str:
        """Its text, its source, or the user's first message."""
        return next(str(m["content"]) for m in self.messages if m["role"] == "user")

    @property
    def text(self) -> str:
        """What it says, a line each, without a label or a reply that is not to be learned."""
        said = [message["content"] for message in self.messages if is_learned(message)]
        if self.kind is Kind.PREFERENCE:
            said += [self["chosen"], self["rejected"]]
        return self["text"] if "text" in self.cells else "\n".join(said)

    def as_completion(self) -> "Row":
        """Its last reply completes all that was said before."""
        *prompt, reply = (message["content"] for message in self.messages)
        return replace(self, cells={"prompt": "\n".join(prompt), "completion": reply})

    def as_answered(self) -> "Row":
        """A prompt for reinforcement learning, as a conversation that ends in its answer."""
        messages = [*self.messages, {"role": "assistant", "content": self["expected"]}]
        tools = {"tools": self["tools"]} if self.tools else {}
        return replace(self, cells={"messages": json.dumps(messages, ensure_ascii=False)} | tools)

    def as_written(self) -> dict[str, Any]:
        """As a user would write it, with lists that are not held in strings."""
        lists = ("messages", "tools", "prompt" if self.kind is Kind.PREFERENCE else "")
        return {
            name: json.loads(cell) if name in lists else cell for name, cell in self.cells.items()
        }

    @property
    def name(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def error(self, message: str) -> MlxgptError:
        """An error to raise about this row, which names the file and the line."""
        place = f"{self.file}, line {self.line}" if self.line else self.file
        return MlxgptError(f"{place}: {message}")


@dataclass(frozen=True)
class Table:
    rows: list[Row]  # at least one, and all of one kind
    files: list[SourceFile] = field(default_factory=list)
    log: ReadingLog = field(default_factory=ReadingLog)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def kind(self) -> Kind:
        return self.rows[0].kind

    @property
    def digest(self) -> str:
        return digest_of([list(row.cells.values()) for row in self.rows])

    def add(self, file: str, role: str, rows: list[Row]) -> None:
        self.files.append(SourceFile(file, range(len(self), len(self) + len(rows)), role))
        self.rows.extend(rows)

    def span(self, rows: range | int) -> Span:
        return (rows.start, rows.stop) if isinstance(rows, range) else (rows, rows + 1)

    def rows_in(self, spans: Iterable[Span]) -> list[Row]:
        return [row for start, stop in spans for row in self.rows[start:stop]]

    def name_of(self, row: int) -> str:
        return self.rows[row].name

    def blocks(self, row: int) -> Iterator[str]:
        """Its text, as a `Corpus` gives that of a document."""
        yield self.rows[row].text
