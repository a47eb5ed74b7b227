"""Tell examples from plain text, read them, and hold some of them out."""

import json
import math
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from pathlib import Path

from mlxgpt.corpus import files
from mlxgpt.corpus.batches import scramble
from mlxgpt.corpus.documents import Corpus, scan
from mlxgpt.corpus.tables import Layout, Row, Table, column_names, is_table, read_table
from mlxgpt.errors import MlxgptError
from mlxgpt.paths import path_of, writing

LABELS, PAIRS, TEXTS = ("text", "label"), ("prompt", "completion"), ("text",)
TELLING_COLUMNS = {"label", *PAIRS}  # a file with any of these is not meant as plain text
ROWS_LOOKED_AT = 100


def holds_rows(path: str | Path, encoding: str) -> bool:
    """Whether a file is to be read as a table. JSON Lines of plain text can be too big for that."""
    if path == files.STANDARD_INPUT or not path_of(path).is_file():
        return False  # A pipe cannot be looked into, and then read again.
    if files.suffix_of(path) in (".csv", ".tsv"):
        return True
    with suppress(files.BinaryFileError), files.open_text(path, encoding) as text:
        name = files.shown(path)
        if is_table(path) or files.holds_json_lines(path, text):
            rows = islice(files.json_rows(files.lines_of(text, name), name), ROWS_LOOKED_AT)
            return any(TELLING_COLUMNS.intersection(column_names(row)) for _, row in rows)
        # Excel calls its tab-separated files .txt.
        header = text.readline(files.HEAD_BYTES).split("\t")
        return len(header) > 1 and bool(TELLING_COLUMNS.intersection(column_names(header)))
    return False


def read_examples(
    paths: Sequence[str | Path], encoding: str, layouts: Sequence[Layout] = (LABELS, PAIRS, TEXTS)
) -> Table:
    """The rows of all these files, which must have the same columns."""
    tables = [read_table(path, layouts, headerless=layouts[0], encoding=encoding) for path in paths]
    for path, table in zip(paths, tables, strict=True):
        if table.layout != tables[0].layout:
            raise MlxgptError(
                f"{files.shown(paths[0])} has {' and '.join(tables[0].layout)}, but "
                f"{files.shown(path)} has {' and '.join(table.layout)}. Use one kind at a time."
            )
    rows = [row for table in tables for row in table.rows]
    return Table(tables[0].layout, rows, [line for table in tables for line in table.notes])


def read_material(
    paths: Sequence[str], encoding: str, text_field: str, note: Callable[[str], None]
) -> Table | Corpus:
    """Labelled texts, or prompts with completions, or else plain text."""
    tables = [path for path in paths if holds_rows(path, encoding)]
    column = files.plain_name(text_field)
    # To name a field is to ask for its text alone.
    layouts = (LABELS, PAIRS, TEXTS) if column == "text" else ((column,),)
    found: Table | Corpus
    if not tables:
        found = scan(paths, encoding=encoding, text_field=text_field)
    elif other := next((path for path in paths if path not in tables), None):
        problem = "is not one" if path_of(other).exists() else "does not exist"
        raise MlxgptError(
            f"{files.shown(tables[0])} is a table, and {files.shown(other)} {problem}. "
            "Name only tables, or only plain text."
        )
    else:
        found = read_examples(tables, encoding, layouts)
    for line in found.notes:
        note(line)
    if isinstance(found, Corpus) or len(found.layout) > 1:
        return found
    with tempfile.TemporaryDirectory() as folder:
        write_rows(Path(folder) / "rows.jsonl", found.rows)
        return scan([folder], text_field=column)


def hold_out(table: Table, share: float) -> tuple[list[Row], list[Row]]:
    """Rows to train on and rows to score on, each in the order that they had.

    Files are often sorted by label, so the choice is spread over all rows. It goes by the text
    or prompt alone, so that a repeated one cannot stand on both sides.
    """
    column = table.layout[0]
    texts = sorted({row[column] for row in table.rows}, key=lambda text: (scramble(text), text))
    held = set(texts[: math.floor(len(texts) * Fraction(str(share)))])
    return (
        [row for row in table.rows if row[column] not in held],
        [row for row in table.rows if row[column] in held],
    )


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    with writing(path), path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row.cells, ensure_ascii=False) + "\n" for row in rows)
