"""Tell examples from plain text, in files and folders, and read them."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from mlxgpt.disk import new_file
from mlxgpt.errors import MlxgptError
from mlxgpt.examples.columns import EXAMPLES, PAIRS, TEXTS, Naming
from mlxgpt.examples.headerless import columns_of, holds_labels
from mlxgpt.examples.label_folders import label_folders, read_label_folders
from mlxgpt.examples.table_files import find_header, open_rows, read_table
from mlxgpt.examples.tables import Columns, Row, Table
from mlxgpt.messages import Notify, first_few, ignore
from mlxgpt.paths import writing
from mlxgpt.text import delimited, files, prose, rows
from mlxgpt.text.corpus import Corpus
from mlxgpt.text.documents import USUAL, scan
from mlxgpt.text.fields import column_names, pair_fields, plain_name
from mlxgpt.text.finding import Finder, Found
from mlxgpt.text.options import Reading
from mlxgpt.text.skipping import Tally

TELLING_COLUMNS = {
    "label",
    "chosen",
    "rejected",
    *PAIRS,
}  # a file with any of these is not meant as plain text
# A table in one of these is a part of its prose.
DOCUMENT_SUFFIXES = (".md", ".markdown", ".mdx", ".rst", ".org", ".adoc", *prose.FROM_TEXT)
ROWS_LOOKED_AT = 100
FILES_LOOKED_AT = 100  # for tables that are about to be learned as plain text
ABOUT_THE_FOLDER = re.compile(r"(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)


def look_into(path: str | Path, encoding: str, given: bool = True) -> tuple[bool, str]:
    """Whether a file holds examples. If not, but it nearly does, how to read it so.

    A CSV file with no header that we know is taken for examples if the user named it, or if it
    has labels.
    """
    if files.suffix_of(path) in DOCUMENT_SUFFIXES:
        return False, ""
    is_sheet = files.suffix_of(path) in delimited.SUFFIXES
    # Whatever is wrong with the file is reported when it is read.
    with suppress(MlxgptError), open_rows(path, encoding) as source:
        if not isinstance(source, delimited.Sheet):
            keys = first_keys(source)
        elif header := find_header(source, (*EXAMPLES, TEXTS), Naming.parse("")):
            keys = header.cells if is_sheet or len(header.cells) > 1 else []
        else:
            advice = labelled_columns(source)
            return is_sheet and (given or bool(advice)), advice
        names = column_names(keys)
        if TELLING_COLUMNS.intersection(names) or ("text" not in names and pair_fields(names)):
            return True, ""
        others = [key.strip() for key in keys if column_names([key]) not in (["text"], [""])]
        if "text" not in names or not others:
            return False, ""
        option = shlex.quote(f"label={others[0] if len(others) == 1 else 'NAME'}")
        unused = repr(others)[1:-1][:200]
        return False, f", without {unused}. To learn labels, add --columns {option}"
    return is_sheet and given, ""


def first_keys(source: rows.Objects) -> list[str]:
    """Those of the rows before a broken one, which still tell what kind of file it is."""
    keys: dict[str, object] = {}
    with suppress(MlxgptError):
        for _, row in islice(source, ROWS_LOOKED_AT):
            keys |= row
    return list(keys)


def labelled_columns(sheet: delimited.Sheet) -> str:
    """For a file that is named as plain text, but whose every line has a label at one end."""
    for records in sheet.starts.values():
        columns = columns_of(records)
        if len(records) > 3 and len(columns) == 2 and all(map(all, columns)):
            for labels, order in zip(columns, ("label,text", "text,label"), strict=True):
                if holds_labels(labels):
                    return f". Its lines seem to have labels: to learn those, add --columns {order}"
    return ""


def holds_rows(path: str | Path, encoding: str) -> bool:
    """Whether a file is to be read as a table. JSON Lines of plain text can be too big for that."""
    return look_into(path, encoding)[0]


def read_examples(
    paths: Sequence[str | Path],
    reading: Reading,
    candidates: Sequence[Columns],
    note: Notify = ignore,
    to_train: bool = False,
) -> Table | None:
    """The rows of these files and folders, or None if they hold plain text."""
    if reading.label_folders:
        return read_label_folders(paths, reading, note)
    finder = Finder(reading, tally := Tally())
    found = [file for path in paths for file in finder.files_in(path)]
    found = [f for f in found if f.given or not ABOUT_THE_FOLDER.fullmatch(f.key)]

    def has_rows(file: Found) -> bool:
        encoding = finder.encoding_of(file) or reading.encoding
        return bool(reading.columns) or look_into(file.path, encoding, file.given)[0]

    if not found or not all(map(has_rows, found)):
        if table := next((file for file in found if file.given and has_rows(file)), None):
            other = next(file for file in found if not has_rows(file))
            raise MlxgptError(
                f"{table.name} is a table, and {other.name} is not one. "
                "Name only tables, or only plain text."
            )
        return None
    found, held_out = finder.held_out_files(found) if to_train and len(paths) == 1 else (found, [])
    tables = [
        read_table(
            file.path,
            candidates,
            headerless=candidates[0],
            encoding=finder.encoding_of(file) or reading.encoding,
            columns=reading.columns,
            note=note,
        )
        for file in [*found, *held_out]
    ]
    for table_read in tables:
        if table_read.columns != (first := tables[0]).columns:
            raise MlxgptError(
                f"{first.rows[0].file} has {' and '.join(first.columns)}, but "
                f"{table_read.rows[0].file} has {' and '.join(table_read.columns)}. "
                "Use one kind at a time."
            )
    for line in [*tally.skip_lines(), *tally.remark_lines(), *finder.unused_globs()]:
        note(line)
    held = sum(len(table.rows) for table in tables[len(found) :])
    return Table(tables[0].columns, [row for table in tables for row in table.rows], held)


def read_data(paths: Sequence[str], reading: Reading, note: Notify) -> Table | Corpus:
    """Examples of any kind, or else plain text."""
    if plain_name(reading.text_field) != "text":  # To name a field is to ask for its text alone.
        if reading.columns or reading.label_folders:
            raise MlxgptError("--text-field is for plain text. Leave it out to learn examples.")
        return scan(paths, reading, note, to_train=True)
    with files.rereading_pipes():
        if table := read_examples(paths, reading, EXAMPLES, note, to_train=True):
            return table
        corpus = scan(paths, reading, note, to_train=True)
        note_examples(paths, reading, note)
        return corpus


def note_examples(paths: Sequence[str], reading: Reading, note: Notify) -> None:
    """Say what is about to be learned as plain text, although it may be meant as examples."""
    finder, tally = Finder(reading, Tally()), Tally()
    found = [finder.files_in(path) for path in paths]
    for file in islice((file for part in found for file in part), FILES_LOOKED_AT):
        encoding = finder.encoding_of(file) or reading.encoding
        examples, advice = look_into(file.path, encoding, file.given)
        if examples:
            advice = ", like the other files. To learn examples, name tables alone."
        if advice:
            tally.remark("Learning ", file.name, f" as plain text{advice}")
    for line in tally.remark_lines():
        note(line)
    if len(found) == 1 and 1 < len(labels := list(label_folders(found[0]))) <= FILES_LOOKED_AT:
        note(
            f"Its folders could be {len(labels)} labels ({first_few(labels)}). "
            "To learn them so, and not as plain text, add --label-folders."
        )


def write_rows(path: Path, examples: Iterable[Row]) -> None:
    with writing(path), new_file(path) as staging, staging.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row.cells, ensure_ascii=False) + "\n" for row in examples)


def read_rows(path: Path) -> Table:
    """What `write_rows` wrote, with nothing left out or renamed."""
    with files.open_text(path, USUAL.encoding) as text:
        objects = rows.json_rows(files.lines_of(text, name := files.shown(path)), name)
        found = [Row(name, line, cells) for line, cells in objects]
    columns = tuple(found[0].cells) if found else ()
    return Table(columns, [row for row in found if tuple(row.cells) == columns])
