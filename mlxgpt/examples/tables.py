"""Read rows of examples from JSON Lines, CSV or TSV: for fine-tuning, tasks and translation."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mlxgpt.errors import MlxgptError
from mlxgpt.examples import delimited
from mlxgpt.examples.delimited import Record
from mlxgpt.messages import Notify, ignore
from mlxgpt.records import digest_of
from mlxgpt.text import files

Columns = tuple[str, ...]  # column names, in lower case

CHARACTER_LIMIT = 100_000_000
TITLE_ROWS = 10
ALIASES = {"sentence": "text", "response": "completion", "src": "source", "tgt": "target"}
# Where two cells are joined into one text, a space at the seam is meant.
UNTRIMMED = ("prompt", "completion")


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
        """A cell that holds several values: a JSON list, or `red | green | blue`."""
        cell = self.cells[column]
        if isinstance(cell, list):
            return cell
        with suppress(ValueError, RecursionError):
            if isinstance(values := json.loads(cell), list):
                return [as_text(value, column, self) for value in values]
        if "|" not in cell:
            raise self.error(f'`{column}` is not a list. Write red | green, or ["red", "green"].')
        return [as_text(value.strip(), column, self) for value in cell.split("|")]

    def error(self, message: str) -> MlxgptError:
        """An error to raise about this row, which names the file and the line."""
        return MlxgptError(f"{self.file}, line {self.line}: {message}")


@dataclass(frozen=True)
class Table:
    columns: Columns
    rows: list[Row]  # at least one

    @property
    def digest(self) -> str:
        return digest_of([[row[column] for column in self.columns] for row in self.rows])


def read_table(
    path: str | Path,
    candidates: Sequence[Columns],
    *,
    headerless: Columns | None = None,
    encoding: str = "utf-8",
    note: Notify = ignore,
) -> Table:
    """Read a file (or `-`) whose columns include those of one of `candidates`.

    Of the candidates that fit, the one with the most columns is taken, and the earlier of equals.
    `headerless` says what the columns of a CSV or TSV file are when no row names them; without
    it such a file is an error. So is a row with a missing or blank cell, and a file of no rows.
    `note` is told what was assumed or left out. Spaces around a CSV or TSV cell are dropped,
    except in `prompt` and `completion`.
    """
    path = str(path)
    name = files.shown(path)
    with files.open_text(path, encoding) as text:
        is_json = files.suffix_of(path) == ".json" or files.holds_json_lines(path, text)
        lines, size = [], 0
        for line in files.lines_of(text, name):
            lines.append(line)
            if (size := size + len(line)) > CHARACTER_LIMIT:
                raise MlxgptError(
                    f"{name} has over {CHARACTER_LIMIT:,} characters, and a table is held in "
                    "memory. Use a part of it."
                )
    if not any(map(str.strip, lines)):
        raise MlxgptError(f"{name} is empty. Give it one example on each line.")
    if is_json:
        table = read_json(lines, name, candidates, note)
    else:
        table = read_delimited(lines, name, candidates, headerless, note)
    if not table.rows:
        raise MlxgptError(f"{name} has a header but no rows. Give it one example on each line.")
    return table


def is_table(path: str | Path) -> bool:
    """Whether the file's name says that it holds rows and not running text."""
    return files.suffix_of(path) in (".csv", ".tsv", ".json", *files.JSON_LINES_SUFFIXES)


def read_json(lines: list[str], name: str, candidates: Sequence[Columns], note: Notify) -> Table:
    objects = list(files.json_rows(lines, name))
    # From all rows, so that a first row without its label is an error.
    keys = list(dict.fromkeys(key for _, row in objects for key in row))
    wanted = best_columns(column_names(keys), candidates)
    if not wanted:
        raise missing_columns(name, keys, candidates)
    names = dict(zip(keys, column_names(keys), strict=True))
    rows = [
        make_row(name, line, wanted, [(names[key], value) for key, value in row.items()])
        for line, row in objects
    ]
    note_unused(name, names, wanted, note)
    return Table(wanted, rows)


def read_delimited(
    lines: list[str],
    name: str,
    candidates: Sequence[Columns],
    headerless: Columns | None,
    note: Notify,
) -> Table:
    stated = delimited.stated_separator(lines[0])
    if stated:
        lines[0] = "\n"
    starts = {s: delimited.first_records(lines, s) for s in stated or delimited.SEPARATORS}
    headers = [
        (wanted, separator, line, cells)
        for separator, found in starts.items()
        for line, cells in found[: TITLE_ROWS + 1]
        if (wanted := best_columns(column_names(cells), candidates))
    ]
    if not headers:
        table = read_headerless(lines, name, starts, candidates, headerless)
        note(f"{name} has no header, so its columns are {', '.join(table.columns)}.")
        return table
    wanted, separator, first, header = max(headers, key=lambda h: (len(h[0]), len(h[3]), -h[2]))
    if first > starts[separator][0][0]:
        note(f"{name}: the header is on line {first}, and what is above it is left out.")
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)
    if len(header) == 1 and not stated:
        separator = delimited.NO_SEPARATOR
    (_, header), *body = delimited.records(
        lines[first - 1 :], first, separator, name, spaced=spaced
    )
    columns = column_names(header)
    # Files that were joined with `cat` repeat their header.
    body = [record for record in body if record[1] != header]
    note_unused(name, dict(zip(header, columns, strict=True)), wanted, note)
    return Table(wanted, [cells_to_row(name, record, columns, wanted) for record in body])


def read_headerless(
    lines: list[str],
    name: str,
    starts: Mapping[str, list[Record]],
    candidates: Sequence[Columns],
    wanted: Columns | None,
) -> Table:
    def fit(separator: str) -> tuple[int, int]:
        widths = [sum(1 for cell in cells if cell.strip()) for _, cells in starts[separator]]
        return widths.count(len(wanted or ())), sum(width > 1 for width in widths)

    # A tab is hardly ever text, so it wins even where commas happen to fit more rows.
    separator = "\t" if "\t" in starts and fit("\t")[0] else max(starts, key=fit)
    if not wanted or not fit(separator)[0]:
        raise missing_columns(
            name, starts[separator][0][1] if starts[separator] else [], candidates
        )
    found = list(delimited.records(lines, 1, separator, name))
    if sum(1 for cell in found[0][1] if cell.strip()) < len(wanted):
        raise Row(name, found[0][0], {}).error(
            f"this is not a row of {', '.join(wanted)}. Fill it in or, if it is a title, remove "
            "it or put a header row below it."
        )
    if looks_like_header(found, candidates):
        raise missing_columns(name, found[0][1], candidates)
    return Table(wanted, [cells_to_row(name, record, wanted, wanted) for record in found])


def looks_like_header(found: list[Record], candidates: Sequence[Columns]) -> bool:
    """Whether row 1 holds names that we do not know, which must not pass for an example."""
    (_, first), *rest = found
    if any(len(cell.split()) > 3 for cell in first):
        return False
    if any(column in wanted for column in column_names(first) for wanted in candidates):
        return True
    for index, cell in enumerate(first):
        counts = Counter(cells[index].strip() for _, cells in rest if index < len(cells))
        # Above a column of labels, a name is the one value that never comes again.
        labels = all(map(str.isdigit, counts)) or counts.total() >= 2 * len(counts) > 2
        if counts and labels and cell.strip() not in counts and not cell.strip().isdigit():
            return True
    return False


def column_names(header: Iterable[str]) -> list[str]:
    names = [files.plain_name(cell) for cell in header]
    taken = set(names)
    return [name if ALIASES.get(name, name) in taken else ALIASES[name] for name in names]


def best_columns(columns: list[str], candidates: Sequence[Columns]) -> Columns | None:
    fitting = (wanted for wanted in candidates if set(wanted) <= set(columns))
    return max(fitting, key=len, default=None)


def missing_columns(name: str, found: list[str], candidates: Sequence[Columns]) -> MlxgptError:
    choices = "; or ".join(", ".join(wanted) for wanted in candidates)
    return MlxgptError(
        f"{name} does not name the columns that are needed: it starts with {repr(found)[:200]}. "
        f"In a header row, or as the fields of JSON Lines, call them {choices}."
    )


def note_unused(name: str, columns: Mapping[str, str], wanted: Columns, note: Notify) -> None:
    unused = [given.strip() for given, column in columns.items() if column and column not in wanted]
    if unused:
        note(f"{name}: not using the columns {repr(unused)[1:-1][:200]}.")


def cells_to_row(name: str, record: Record, columns: Sequence[str], wanted: Columns) -> Row:
    line, cells = record
    if any(map(str.strip, cells[len(columns) :])):
        raise Row(name, line, {}).error(
            f"there are {len(cells)} cells for {len(columns)} columns. If a cell holds the "
            "separator, put it in quotes."
        )
    pairs = zip(columns, cells, strict=False)
    return make_row(name, line, wanted, [(c, v if c in UNTRIMMED else v.strip()) for c, v in pairs])


def make_row(name: str, line: int, wanted: Columns, pairs: Sequence[tuple[str, object]]) -> Row:
    row = Row(name, line, {})
    for column in wanted:
        value, *others = [value for key, value in pairs if key == column] or [None]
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
    if isinstance(value, str) and value.strip():
        return value
    if value and isinstance(value, dict | list):
        raise row.error(f"`{column}` is not text or a number. Give it as text, in quotes.")
    raise row.error(f"`{column}` is missing or blank. Fill it in, or remove the row.")
