"""Read rows with named fields: from JSON Lines, JSON or Parquet."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from typing import IO, Any, NamedTuple

from mlxgpt.data import files
from mlxgpt.data.columns import Naming
from mlxgpt.data.libraries import NotUnderstood, library, parsing
from mlxgpt.errors import MlxgptError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SHEET_SUFFIXES, WORKBOOK_SUFFIXES = (".csv", ".tsv"), (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (*JSON_SUFFIXES, *SHEET_SUFFIXES, *WORKBOOK_SUFFIXES, ".parquet")
JSON_LIMIT = 100_000_000  # characters in JSON that is not one row to a line
PARQUET_BATCH = 64  # rows
FIRST_ROWS, FIRST_CHARACTERS = 1000, 4_000_000  # from which a file's columns are told
BETWEEN_ITEMS = re.compile(r"\s*(?:(\])\s*\Z|,\s*)")
GIVEN_TWICE = object()  # as a value: a fault, but only in a column that is used

Fields = dict[str, Any]
Record = tuple[int, Fields | str]  # a row's line or number, and its fields or else its fault


class RowSource(NamedTuple):
    name: str
    header: list[str]  # the columns as the file has them
    columns: list[str]  # our names for those
    first: list[Fields]  # the first few rows
    records: Iterator[Record]  # all rows


def named(columns: list[str], values: Iterable[object]) -> Fields:
    fields = dict(zip(columns, chain(values, repeat("")), strict=False))
    if len(fields) < len(columns):
        fields |= {column: GIVEN_TWICE for column, count in Counter(columns).items() if count > 1}
    return fields


def with_first(
    name: str, header: list[str], columns: list[str], records: Iterable[Record]
) -> RowSource:
    first = first_records(records := iter(records))
    fields = [row for _, row in first if not isinstance(row, str)]
    return RowSource(name, header, columns, fields, chain(first, records))


def first_records(records: Iterator[Any]) -> list[Any]:
    first, size = [], 0
    for record in islice(records, FIRST_ROWS):
        first.append(record)
        if (size := size + len(str(record))) > FIRST_CHARACTERS:
            break
    return first


def object_rows(objects: Iterator[tuple[int, Fields]], name: str, naming: Naming) -> RowSource:
    """The columns are those of many rows, so that a first row without its label is a bad row."""
    first = first_records(objects)
    header = list(dict.fromkeys(key for _, row in first for key in row))
    ours = dict(zip(header, naming.names(header), strict=True))

    def renamed() -> Iterator[Record]:
        for line, row in chain(first, objects):
            yield line, named([ours.get(key) or naming.late_name(key) for key in row], row.values())

    return with_first(name, header, list(ours.values()), renamed())


def json_objects(text: IO[str], name: str, suffix: str) -> Iterator[tuple[int, Fields]]:
    """An array's items, an object on each line, or one object on many."""
    head = files.peek(text)
    if re.match(r'\s*\[\s*[\]{"[]' if suffix == ".json" else r'\s*\[\s*[{"]', head):
        return array_items(whole_json(text, name), name)
    if suffix == ".json" and re.match(r'\s*\{\s*("[^\n]*[,{[]\s*)?\n', head):
        return iter([(1, json_object(whole_json(text, name), name, 1))])
    # Files that were joined with `cat` keep their BOMs.
    lines = enumerate((line.lstrip("\ufeff") for line in files.lines_of(text, name)), 1)
    return ((number, json_object(line, name, number)) for number, line in lines if line.strip())


def whole_json(text: IO[str], name: str) -> str:
    if len(content := text.read(JSON_LIMIT + 1)) > JSON_LIMIT:
        raise MlxgptError(
            f"{name} has over {JSON_LIMIT:,} characters, and such JSON is held in memory. "
            "Turn it into JSON Lines, which has no such limit: jq -c '.[]'"
        )
    return content


def json_object(source: str, name: str, line: int) -> Fields:
    try:
        row = json.loads(source)
        require_characters(row, source)
    except (ValueError, RecursionError) as error:
        line += source.rstrip().count("\n", 0, getattr(error, "pos", 0))
        fault = json_fault(error)
    else:
        if isinstance(row, dict):
            return row
        fault = "this is a JSON list" if isinstance(row, list) else "this is not a JSON object"
    example = '{"text": "Hello"}'
    raise NotUnderstood(f"{name}, line {line}: {fault}. A row is an object, such as {example}.")


def array_items(content: str, name: str) -> Iterator[tuple[int, Fields]]:
    """One at a time. A string stands for a row with that text, and a list for its messages."""
    decoder, line, counted = json.JSONDecoder(), 1, 0
    after = re.match(r"\s*\[\s*(\])?", content)
    while after and not after[1]:
        start = after.end()
        line, counted = line + content.count("\n", counted, start), start
        try:
            item, end = decoder.raw_decode(content, start)
            require_characters(item, content[start:end])
        except (ValueError, RecursionError) as error:
            place = f"{name}, line {getattr(error, 'lineno', line)}"
            raise NotUnderstood(f"{place}: {json_fault(error)}. Fix it.") from error
        field = "messages" if isinstance(item, list) else "text"
        yield line, item if isinstance(item, dict) else {field: item}
        after = BETWEEN_ITEMS.match(content, end)
    if not after:
        raise NotUnderstood(
            f"{name}, line {line}: the item here is not followed by a comma, or by a ] that ends "
            'the file. Give one JSON array, or one object on each line: {"text": "Hello"}'
        )


def require_characters(value: object, source: str) -> None:
    if "\\ud" in source or "\\uD" in source:
        json.dumps(value, ensure_ascii=False).encode()


def json_fault(error: Exception) -> str:
    if isinstance(error, UnicodeEncodeError):
        return "an escape stands for half of a character (a lone surrogate)"
    return f"this is not JSON ({getattr(error, 'msg', 'too deep or too long')})"


def parquet_objects(binary: IO[bytes], name: str) -> Iterator[tuple[int, Fields]]:
    parquet = library("pyarrow.parquet", name)
    with parsing(name):
        file = parquet.ParquetFile(binary, pre_buffer=False, buffer_size=1 << 20)
        batches = file.iter_batches(PARQUET_BATCH, use_threads=False)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
