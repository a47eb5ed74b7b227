"""Tell examples from plain text, and read them."""

import json
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from mlxgpt.disk import new_file
from mlxgpt.errors import MlxgptError
from mlxgpt.examples.tables import Columns, Row, Table, column_names, is_table, read_table
from mlxgpt.messages import Notify, ignore
from mlxgpt.paths import path_of, writing
from mlxgpt.text import files
from mlxgpt.text.documents import Corpus, scan

LABELS, PAIRS, TEXTS = ("text", "label"), ("prompt", "completion"), ("text",)
SENTENCES = ("source", "target")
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
    paths: Sequence[str | Path], encoding: str, candidates: Sequence[Columns], note: Notify = ignore
) -> Table:
    """The rows of all these files, which must have the same columns."""
    tables = [
        read_table(path, candidates, headerless=candidates[0], encoding=encoding, note=note)
        for path in paths
    ]
    for path, table in zip(paths, tables, strict=True):
        if table.columns != tables[0].columns:
            raise MlxgptError(
                f"{files.shown(paths[0])} has {' and '.join(tables[0].columns)}, but "
                f"{files.shown(path)} has {' and '.join(table.columns)}. Use one kind at a time."
            )
    rows = [row for table in tables for row in table.rows]
    return Table(tables[0].columns, rows)


def read_data(paths: Sequence[str], encoding: str, text_field: str, note: Notify) -> Table | Corpus:
    """Labelled texts, or prompts with completions, or else plain text."""
    tables = [path for path in paths if holds_rows(path, encoding)]
    column = files.plain_name(text_field)
    # To name a field is to ask for its text alone.
    candidates = (LABELS, PAIRS, TEXTS) if column == "text" else ((column,),)
    if not tables:
        return scan(paths, encoding, text_field, note)
    if other := next((path for path in paths if path not in tables), None):
        problem = "is not one" if path_of(other).exists() else "does not exist"
        raise MlxgptError(
            f"{files.shown(tables[0])} is a table, and {files.shown(other)} {problem}. "
            "Name only tables, or only plain text."
        )
    found = read_examples(tables, encoding, candidates, note)
    if len(found.columns) > 1:
        return found
    with tempfile.TemporaryDirectory() as folder:
        write_rows(Path(folder) / "rows.jsonl", found.rows)
        return scan([folder], text_field=column)


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    with writing(path), new_file(path) as staging, staging.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row.cells, ensure_ascii=False) + "\n" for row in rows)
