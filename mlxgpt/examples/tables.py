"""Rows of examples, and which of a file's rows count as examples."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, counted, first_few
from mlxgpt.records import digest_of
from mlxgpt.text.fields import strings_in

Columns = tuple[str, ...]  # column names, in lower case
Cells = Sequence[tuple[str, object]]  # a row as its file has it: each column with its value

MOST_BAD_ROWS = 0.1  # More than this share, and the file is not what it was taken for.
SPREADSHEET_ERROR = re.compile(
    r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!|###+)|Err:5\d\d"
)
TOTAL = re.compile(
    r"((grand |sub-? ?)?totals?|sum|合計|小計|総計|計)( rows| count)?|average|mean|count|平均|件数",
    re.IGNORECASE,
)
FIGURE = re.compile(rf"[-+\d.,%\s]*\d[\d.,%\s]*|=.*|{SPREADSHEET_ERROR.pattern}")
PYTHON_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""


@dataclass(frozen=True, slots=True)
class Row:
    file: str
    line: int
    cells: dict[str, str | list[str]]

    def __getitem__(self, column: str) -> str:
        """A cell's text, which is never blank. JSON's 1 and true come as "1" and "true"."""
        cell = self.cells[column]
        if isinstance(cell, list):
            raise self.error(f"`{column}` is a list. Give one value.")
        return cell

    def listed(self, column: str) -> list[str]:
        """A cell that holds several values: a list of JSON or Python, or `red | green | blue`."""
        cell = self.cells[column]
        if isinstance(cell, list):
            return cell
        with suppress(ValueError, RecursionError, SyntaxError):
            # pandas writes ['a', 'b'] for a list, and ['a' 'b'] for an array.
            if "'" in cell and re.fullmatch(rf"\[(?:(?:{PYTHON_STRING}),?\s*)++\]", cell):
                values = list(map(ast.literal_eval, re.findall(PYTHON_STRING, cell)))
            else:
                values = json.loads(cell)
            if isinstance(values, list):
                return [as_text(value, column, self) for value in values]
        if "|" not in cell:
            raise self.error(f'`{column}` is not a list. Write red | green, or ["red", "green"].')
        return [as_text(value.strip(), column, self) for value in cell.split("|")]

    @property
    def text(self) -> str:
        """All its cells, a line each."""
        return "\n".join(strings_in(self.cells))

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else self.file

    def error(self, message: str) -> MlxgptError:
        """An error to raise about this row, which names the file and the line."""
        return MlxgptError(f"{self.place}: {message}")


@dataclass(frozen=True)
class Table:
    columns: Columns
    rows: list[Row]  # at least one
    held_out: int = 0  # how many of the last rows came from a file to score on

    @property
    def digest(self) -> str:
        return digest_of([[row[column] for column in self.columns] for row in self.rows])


def usable_rows(
    name: str, wanted: Columns, found: Iterable[tuple[int, Cells | str]], note: Notify
) -> list[Row]:
    """Leave out totals and a few bad rows, with a note. A string stands for a row's fault."""
    rows: list[Row] = []
    totals: list[int] = []
    faults: list[tuple[int, str]] = []
    for line, cells in found:
        try:
            if isinstance(cells, str):
                raise Row(name, line, {}).error(cells)
            if is_total([str(value) for _, value in cells if value not in (None, "")], wanted):
                totals.append(line)
            else:
                rows.append(make_row(name, line, wanted, cells))
        except MlxgptError as error:
            faults.append((line, "" if faults else str(error)))
    labels = Counter(row.cells["label"] for row in rows if isinstance(row.cells.get("label"), str))
    if lone := {label for label, n in labels.items() if n == 1 and is_total_word(str(label))}:
        totals += [row.line for row in rows if str(row.cells["label"]) in lone]
        rows = [row for row in rows if str(row.cells["label"]) not in lone]
    if len(faults) > MOST_BAD_ROWS * (len(rows) + len(faults)):
        others = f" {len(faults):,} rows of {len(rows) + len(faults):,} are bad." * (
            len(faults) > 1
        )
        raise MlxgptError(faults[0][1] + others)
    if faults:
        lines = lines_in_words([line for line, _ in faults])
        note(f"Left out {counted(len(faults), 'bad row')} ({lines}). {faults[0][1]}")
    if totals:
        note(f"{name}: left out what looks like a total ({lines_in_words(sorted(totals))}).")
    return rows


def lines_in_words(lines: Sequence[int]) -> str:
    return f"line{'s' * (len(lines) > 1)} {first_few(list(map(str, lines)), 10)}"


def is_total(cells: Sequence[str], wanted: Columns) -> bool:
    """A word such as Total beside nothing but figures, as a spreadsheet has below its rows."""
    if not any(map(is_total_word, cells)) or len(wanted) == 1:
        return False
    return sum(not FIGURE.fullmatch(cell.strip()) for cell in cells if cell.strip()) == 1


def is_total_word(cell: str) -> bool:
    return len(cell) < 30 and bool(TOTAL.fullmatch(cell.strip(" :：*")))


def make_row(name: str, line: int, wanted: Columns, cells: Cells) -> Row:
    row = Row(name, line, {})
    for column in wanted:
        value, *others = [value for key, value in cells if key == column] or [None]
        if others:
            raise row.error(f"`{column}` is given twice. Rename or remove one of them.")
        if isinstance(value, list) and value:
            row.cells[column] = [as_text(item, column, row) for item in value]
        else:
            row.cells[column] = as_text(value, column, row)
    return row


def as_text(value: object, column: str, row: Row) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas writes 1.0 for 1
    # NaN, which is unequal to itself, is how pandas writes a gap.
    if isinstance(value, int | float) and value == value:
        return json.dumps(value)
    if isinstance(value, str) and SPREADSHEET_ERROR.fullmatch(value.strip()):
        raise row.error(f"`{column}` is {value.strip()}, a formula's error. Put that right.")
    if isinstance(value, str) and value.strip():
        return value
    if value and not isinstance(value, str | float):
        raise row.error(f"`{column}` is not text or a number. Give it as text, in quotes.")
    raise row.error(f"`{column}` is missing or blank. Fill it in, or remove the row.")
