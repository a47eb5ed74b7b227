"""Read a file of examples: JSON Lines, a JSON array, Parquet, CSV or TSV."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mlxgpt.errors import MlxgptError
from mlxgpt.examples.columns import UNUSED, Naming, best_match, missing_columns
from mlxgpt.examples.headerless import read_headerless
from mlxgpt.examples.tables import Cells, Columns, Table, usable_rows
from mlxgpt.messages import Notify, ignore
from mlxgpt.text import delimited, files, rows
from mlxgpt.text.delimited import Header, Record, Sheet
from mlxgpt.text.fields import plain_name

NamedCells = tuple[
    list[str], list[str], Iterator[tuple[int, Cells | str]]
]  # header, our names, rows

CHARACTER_LIMIT = 100_000_000
# Where two cells are joined into one text, a space at the seam is meant.
UNTRIMMED = ("prompt", "completion")


def read_table(
    path: str | Path,
    candidates: Sequence[Columns],
    *,
    headerless: Columns | None = None,
    encoding: str = "utf-8",
    columns: str = "",
    note: Notify = ignore,
) -> Table:
    """Read a file (or `-`) whose columns include those of one of `candidates`.

    `headerless` says what the columns of a CSV or TSV file are when no row names them; without
    it such a file is an error. `columns` is the user's word on that. `note` is told what was
    assumed or left out. Spaces around a CSV or TSV cell are dropped, except in `prompt` and
    `completion`.
    """
    name, naming = files.shown(path), Naming.parse(columns)
    with open_rows(path, encoding, CHARACTER_LIMIT) as source:
        if isinstance(source, Sheet):
            header, names, found = name_cells(source, candidates, headerless or (), naming, note)
        else:
            header, names, found = name_fields(source, name, naming)
        if absent := sorted(naming.by_name.keys() - set(map(plain_name, header))):
            raise MlxgptError(f"{name} has no column {absent[0]!r}, but {repr(header)[:200]}.")
        if len(naming.by_place) > len(names):
            raise MlxgptError(f"{name} has fewer columns than --columns names: {header!r:.200}.")
        if not (match := best_match(names, candidates)):
            raise missing_columns(name, header, candidates)
        if unread := sorted(naming.asked - match.used):
            raise MlxgptError(
                f"--columns names {unread[0]!r}, but what is read here is "
                f"{', '.join(match.columns)}. Write {UNUSED} for a column that is not to be used."
            )
        if match.pair and len(match.pair) > 1:
            note(f"{name}: reading {' and '.join(match.pair[:-1])}, then {match.pair[-1]}.")
        elif match.pair:
            note(f"{name}: a conversation's last reply is learned, from the messages before it.")
        unused = [a.strip() for a, b in zip(header, names, strict=True) if b not in match.used]
        if (
            unused := [cell for cell in unused if cell not in ("", UNUSED)]
        ) and not naming.by_place:
            note(f"{name}: not using the columns {repr(unused)[1:-1][:200]}.")
        whole = ((n, c if isinstance(c, str) else match.completed(c)) for n, c in found)
        if not (kept := usable_rows(name, match.columns, whole, note)):
            raise MlxgptError(f"{name} has a header but no rows. Give it one example on each line.")
        return Table(match.columns, kept)


def is_table(path: str | Path) -> bool:
    """Whether the file's name says that it holds rows and not running text."""
    return files.suffix_of(path) in (*delimited.SUFFIXES, *rows.SUFFIXES)


@contextmanager
def open_rows(path: str | Path, encoding: str, limit: int = 0) -> Iterator[rows.Objects | Sheet]:
    """Rows with fields, or text that may be CSV. A `limit` also refuses an empty file."""
    name = files.shown(path)
    with files.open_content(path) as binary:
        if objects := rows.parquet_objects(binary, name):
            yield limited(objects, name, limit) if limit else objects
            return
        with files.decoded(binary, name, encoding) as text:
            if limit:
                require_size(text, name, limit)
            objects = rows.json_objects(path, text, name)
            if not objects and limit and files.suffix_of(path) == ".json":
                objects = rows.json_rows(files.lines_of(text, name), name)  # to name its fault
            yield objects or Sheet(text, name)


def require_size(text: IO[str], name: str, limit: int) -> None:
    start, size, blank = text.tell(), 0, True
    while block := text.read(1 << 20):
        blank = blank and block.isspace()
        if (size := size + len(block)) > limit:
            raise too_large(name, limit)
    if blank:
        raise MlxgptError(f"{name} is empty. Give it one example on each line.")
    text.seek(start)


def limited(objects: rows.Objects, name: str, limit: int) -> rows.Objects:
    size = 0
    for line, row in objects:
        if (size := size + sum(len(str(value)) for value in row.values())) > limit:
            raise too_large(name, limit)
        yield line, row


def too_large(name: str, limit: int) -> MlxgptError:
    return MlxgptError(
        f"{name} has over {limit:,} characters, and a table is held in memory. Use a part of it."
    )


def name_fields(objects: rows.Objects, name: str, naming: Naming) -> NamedCells:
    found = list(objects)
    # From all rows, so that a first row without its label is a bad row.
    keys = list(dict.fromkeys(key for _, row in found for key in row))
    ours = dict(zip(keys, naming.names(keys), strict=True))
    cells = ((line, [(ours[key], value) for key, value in row.items()]) for line, row in found)
    return keys, list(ours.values()), cells


def find_header(sheet: Sheet, candidates: Sequence[Columns], naming: Naming) -> Header | None:
    """A pair of languages could be an example too, so only a title may stand above those."""

    def fit(cells: list[str], below_title: bool) -> int:
        match = best_match((Naming((), {}) if naming.by_place else naming).names(cells), candidates)
        return len(match.columns) if match and (below_title or not match.pair) else 0

    return sheet.header(fit)


def name_cells(
    sheet: Sheet, candidates: Sequence[Columns], usual: Columns, naming: Naming, note: Notify
) -> NamedCells:
    records: Iterator[Record] | list[Record]
    if found := find_header(sheet, candidates, naming):
        if found.line > sheet.starts[found.separator][0][0]:
            note(
                f"{sheet.name}: the header is on line {found.line}, "
                f"and what is above it is left out."
            )
        header, records = sheet.below(found)
        names = naming.names(header)
    else:
        names, records = read_headerless(sheet, candidates, usual, naming, note)
        header = names

    def named(cells: list[str]) -> Cells | str:
        pairs = zip(names, cells, strict=False)
        trimmed = [(name, cell if name in UNTRIMMED else cell.strip()) for name, cell in pairs]
        return delimited.too_many_cells(cells, len(names)) or trimmed

    return header, names, ((line, named(cells)) for line, cells in records)
