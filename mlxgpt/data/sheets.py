"""Split CSV, TSV and workbooks into cells, the way their author meant."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, NamedTuple

from mlxgpt.data import archives
from mlxgpt.data.files import LINE_LIMIT, lines_of
from mlxgpt.data.libraries import library, parsing
from mlxgpt.errors import MlxgptError

SEPARATORS = "\t,;|"
NO_SEPARATOR = "\x1f"  # for a single column, in which commas are text
HEAD_CHARACTERS = 4_000_000  # that decide whether a TSV file quotes its cells
FIRST_LINES, FIRST_ROWS = 1000, 100  # in which the header and the separator are sought

Cells = tuple[int, list[str]]  # the line on which a row starts, and what it holds


class Sheet(NamedTuple):
    name: str
    starts: dict[str, list[Cells]]  # the first rows, under each separator that it may have
    # All rows, given a separator, a first line, and whether spaces after a separator are dropped.
    rows: Callable[[str, int, bool], Iterator[Cells]]


def text_sheet(text: IO[str], name: str) -> Sheet:
    """The head is held in memory, and the rest is read as the rows are asked for."""
    skipped, lines = 0, lines_of(text, name)
    while (line := next(lines, "")).isspace():
        skipped += 1
    stated = re.fullmatch(r'"?sep=([^"\w\n])"?[ \t,;]*\n?', line, re.IGNORECASE)  # Excel's
    first = skipped + (2 if stated else 1)
    head, size = ([] if stated else [line]), 0
    while size < HEAD_CHARACTERS and (line := next(lines, "")):
        head.append(line)
        size += len(line) + 60  # A line's own memory.

    def rows(separator: str, start: int, spaced: bool) -> Iterator[Cells]:
        below = head[start - first :]
        literal = separator in ("\t", NO_SEPARATOR) and not is_quoted(below, separator, not line)
        return split_lines(chain(below, lines), start, separator, name, literal, spaced)

    separators = stated[1] if stated else SEPARATORS
    return Sheet(name, {s: first_rows(head[:FIRST_LINES], first, s) for s in separators}, rows)


def split_lines(
    lines: Iterable[str], first: int, separator: str, name: str, literal: bool, spaced: bool
) -> Iterator[Cells]:
    """Yield the rows that are not empty."""
    csv.field_size_limit(max(csv.field_size_limit(), LINE_LIMIT))
    reader = csv.reader(
        lines,
        delimiter=separator,
        quotechar=None if literal else '"',
        skipinitialspace=spaced,
        strict=True,
    )
    line = first
    try:
        for cells in reader:
            if filled(cells):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise MlxgptError(
            f"{name}, line {line}: the quote marks do not pair up ({error}). Put the whole cell "
            'in quotes, and write each " inside it twice.'
        ) from error


def first_rows(lines: list[str], first: int, separator: str) -> list[Cells]:
    """As many as make sense with a separator that may be the wrong one."""
    found: list[Cells] = []
    literal = separator == "\t" and not is_quoted(lines, separator, len(lines) < FIRST_LINES)
    with suppress(MlxgptError):
        found.extend(islice(split_lines(lines, first, separator, "", literal, False), FIRST_ROWS))
    return found


def is_quoted(lines: list[str], separator: str, whole: bool) -> bool:
    """Whether quote marks wrap cells, as a spreadsheet writes them, or are part of the text.

    Most TSV files quote nothing. Read as if they did, one stray mark would swallow the rows
    up to the next.
    """
    if '"' not in (text := "".join(lines)):
        return False
    quoted = '"(?:[^"]++|"")*+"' if whole else '"(?:[^"]++|"")*+(?:"|\\Z)'
    cell = f'(?:{quoted}|[^"{separator}\n]*+)'
    if not re.fullmatch(f"{cell}(?:[{separator}\n]{cell})*+", text):
        return False
    spanning = [match[0] for match in re.finditer(quoted, text) if "\n" in match[0]]
    if not spanning or '""' in text:
        return True
    # Two stray marks can look like a pair around a line end, but leave every line a whole row.
    counts = {line.count(separator) for line in lines if line.strip()}
    return 0 in counts or (len(counts) > 1 and not any(separator in cell for cell in spanning))


def filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def workbook_sheets(binary: IO[bytes], name: str) -> Iterator[Sheet]:
    """Those that can be seen and are not empty, under their own names."""
    calamine = library("python_calamine", name)
    if binary.read(2) == b"PK":
        archives.open_zip(binary, name)  # to refuse one that expands too far
    binary.seek(0)
    with parsing(name):
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(binary.read()))
        visible = calamine.SheetVisibleEnum.Visible
        titles = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
        grids = [book.get_sheet_by_name(t).to_python(skip_empty_area=False) for t in titles]
    for title, grid in zip(titles, grids, strict=True):
        rows = [(line, list(map(cell_text, row))) for line, row in enumerate(grid, 1)]
        if rows := [row for row in rows if filled(row[1])]:
            yield grid_sheet(title, rows)


def grid_sheet(title: str, rows: list[Cells]) -> Sheet:
    starts = {"\t": rows[:FIRST_ROWS]}
    return Sheet(title, starts, lambda _, start, spaced: (row for row in rows if row[0] >= start))


def cell_text(value: object) -> str:
    """A workbook has only fractions, and shows 15 of their digits."""
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    return text.replace("\r\n", "\n")
