"""Split CSV and TSV into cells, the way their author meant."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile, islice
from typing import IO, NamedTuple

from mlxgpt.errors import MlxgptError
from mlxgpt.text.files import LINE_LIMIT, lines_of

SUFFIXES = (".csv", ".tsv")
SEPARATORS = "\t,;|"
NO_SEPARATOR = "\x1f"  # for a single column, in which commas are text
TITLE_ROWS = 10
HEAD_LINES, HEAD_CHARACTERS = 1000, 1_000_000  # in which the header and the separator are sought
QUOTING_SAMPLE = 100_000_000  # characters that decide whether a TSV file quotes its cells

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells


class Header(NamedTuple):
    separator: str
    line: int
    cells: list[str]


class Sheet:
    """Text that may be CSV or TSV. `starts` has its first rows, under each possible separator."""

    def __init__(self, text: IO[str], name: str) -> None:
        self.text, self.name, self.origin = text, name, text.tell()
        numbered = dropwhile(lambda pair: pair[1].isspace(), enumerate(lines_of(text, name), 1))
        self.first, line = next(numbered, (1, ""))
        self.stated = stated_separator(line)
        self.first += bool(self.stated)
        self.go_to(self.first)
        head = list(islice(lines_of(text, name, HEAD_CHARACTERS), HEAD_LINES))
        self.starts = {s: first_records(head, self.first, s) for s in self.stated or SEPARATORS}

    def go_to(self, line: int) -> None:
        self.text.seek(self.origin)
        for _ in range(line - 1):
            self.text.readline()

    def header(self, fit: Callable[[list[str], bool], int]) -> Header | None:
        """The row that names the most columns, as `fit` counts them.

        `fit` is also told whether the rows above are narrower, as a title is.
        """
        found = [
            (
                fit(cells, all(filled(above) < filled(cells) for _, above in rows[:n])),
                s,
                line,
                cells,
            )
            for s, rows in self.starts.items()
            for n, (line, cells) in enumerate(rows[: TITLE_ROWS + 1])
        ]
        best = max(found, key=lambda row: (row[0], len(row[3]), -row[2]), default=None)
        return Header(*best[1:]) if best and best[0] else None

    def below(self, header: Header) -> tuple[list[str], Iterator[Record]]:
        """The header's cells and the rows. Files that were joined with `cat` repeat the header."""
        separator, line, cells = header
        spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:] if cell)
        alone = len(cells) == 1 and not self.stated
        rows = self.records(line, NO_SEPARATOR if alone else separator, spaced)
        _, cells = next(rows)
        return cells, (record for record in rows if record[1] != cells)

    def records(self, first: int, separator: str, spaced: bool = False) -> Iterator[Record]:
        self.go_to(first)
        literal = False
        if separator in ("\t", NO_SEPARATOR):
            sample = self.text.read(QUOTING_SAMPLE)
            literal = not is_quoted(sample, separator, whole=len(sample) < QUOTING_SAMPLE)
            self.go_to(first)
        return records(lines_of(self.text, self.name), first, separator, self.name, literal, spaced)


def filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def too_many_cells(cells: list[str], columns: int) -> str:
    """The fault, if a row has it."""
    fault = (
        f"there are {len(cells)} cells for {columns} columns. If a cell holds the separator, put "
        "it in quotes."
    )
    return fault if filled(cells[columns:]) else ""


def stated_separator(line: str) -> str | None:
    """The separator that Excel's `sep=;` line names."""
    match = re.fullmatch(r'"?sep=([^"\w\n])"?[ \t,;]*\n?', line, re.IGNORECASE)
    return match[1] if match else None


def records(
    lines: Iterable[str], first_line: int, separator: str, name: str, literal: bool, spaced: bool
) -> Iterator[Record]:
    """Yield the rows that are not empty. With `spaced`, spaces after a separator are not text."""
    csv.field_size_limit(max(csv.field_size_limit(), LINE_LIMIT))
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        skipinitialspace=spaced,
        strict=True,
    )
    line = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise MlxgptError(
            f"{name}, line {line}: the quote marks do not pair up ({error}). Put the whole cell "
            'in quotes, and write each " inside it twice.'
        ) from error


def first_records(lines: list[str], first_line: int, separator: str) -> list[Record]:
    """As many of the first rows as make sense with a separator that may be the wrong one."""
    found: list[Record] = []
    literal = separator == "\t" and not is_quoted("".join(lines), separator)
    with suppress(MlxgptError):
        for record in islice(records(lines, first_line, separator, "", literal, False), 100):
            found.append(record)
    return found


def is_quoted(text: str, separator: str, whole: bool = True) -> bool:
    """Whether quote marks wrap cells, as a spreadsheet writes them, or are part of the text.

    Most TSV files quote nothing. Read as if they did, one stray mark would swallow the rows
    up to the next.
    """
    if '"' not in text:
        return True
    quoted = '"(?:[^"]++|"")*+"' if whole else '"(?:[^"]++|"")*+(?:"|\\Z)'
    cell = f'(?:{quoted}|[^"{separator}\n]*+)'
    if not re.fullmatch(f"{cell}(?:[{separator}\n]{cell})*+", text):
        return False
    spanning = [match[0] for match in re.finditer(quoted, text) if "\n" in match[0]]
    if not spanning or '""' in text:
        return True
    # Two stray marks can look like a pair around a line end, but leave every line a whole row.
    counts = {line[0].count(separator) for line in re.finditer(".+", text) if line[0].strip()}
    return 0 in counts or (len(counts) > 1 and not any(separator in cell for cell in spanning))
