"""Read rows with named fields: from JSON Lines, a JSON array or Parquet."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from mlxgpt.errors import MlxgptError
from mlxgpt.text import files
from mlxgpt.text.skipping import extra_module, parsing

Objects = Iterator[tuple[int, dict[str, Any]]]  # each row with its line or, in Parquet, its number

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
SUFFIXES = (".json", ".parquet", *JSON_LINES_SUFFIXES)
ARRAY_LIMIT = 100_000_000  # characters in a JSON array, which is held in memory
PARQUET_BATCH = 64  # rows
BETWEEN_ITEMS = re.compile(r"\s*(?:(\])\s*\Z|,\s*)")
HALF_A_CHARACTER = "an escape stands for half of a character (a lone surrogate)"


def json_objects(path: str | Path, text: IO[str], name: str) -> Objects | None:
    """The rows, if the suffix says that there are some. Where it does not tell, the start does."""
    suffix, start = files.suffix_of(path), text.tell()
    if suffix not in (*SUFFIXES, ""):
        return None
    opening = re.match(r'\s*\[\s*[{"]' if suffix else r'\s*\[\s*{\s*"', text.read(files.HEAD_BYTES))
    text.seek(start)
    if opening:
        return array_rows(text, name)
    if suffix not in JSON_LINES_SUFFIXES:
        line = next(filter(str.strip, iter(lambda: text.readline(files.LINE_LIMIT), "")), "")
        text.seek(start)
        try:
            if not isinstance(json.loads(line), dict):
                return None
        except (ValueError, RecursionError):
            return None
    return json_rows(files.lines_of(text, name), name)


def json_rows(lines: Iterable[str], name: str) -> Objects:
    for number, line in enumerate(lines, 1):
        # Files that were joined with `cat` keep their BOMs.
        line = line.lstrip("\ufeff")
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            require_characters(row, line)
        except (ValueError, RecursionError) as error:
            fault = json_fault(error)
        else:
            if isinstance(row, dict):
                yield number, row
                continue
            fault = "this is a JSON list" if isinstance(row, list) else "this is not a JSON object"
        raise MlxgptError(
            f"{name}, line {number}: {fault}. Each line must hold one object, such as "
            '{"text": "Hello"}.'
        )


def array_rows(text: IO[str], name: str) -> Objects:
    """The items of a JSON array, one at a time. A string stands for a row with that text."""
    if len(content := text.read(ARRAY_LIMIT + 1)) > ARRAY_LIMIT:
        raise MlxgptError(
            f"{name} has over {ARRAY_LIMIT:,} characters, and a JSON array is held in memory. "
            "Turn it into JSON Lines, which has no such limit: jq -c '.[]'"
        )
    decoder, line, counted = json.JSONDecoder(), 1, 0
    after = re.match(r"\s*\[\s*()", content)
    while after and not after[1]:
        start = after.end()
        line, counted = line + content.count("\n", counted, start), start
        try:
            item, end = decoder.raw_decode(content, start)
            require_characters(item, content[start:end])
        except (ValueError, RecursionError) as error:
            place = f"{name}, line {getattr(error, 'lineno', line)}"
            raise MlxgptError(f"{place}: {json_fault(error)}. Put that right.") from error
        yield line, item if isinstance(item, dict) else {"text": item if type(item) is str else ""}
        after = BETWEEN_ITEMS.match(content, end)
    if not after:
        raise MlxgptError(
            f"{name}, line {line}: the item here is not followed by a comma, or by a ] that ends "
            'the file. Give one JSON array, or one object on each line: {"text": "Hello"}'
        )


def require_characters(value: object, source: str) -> None:
    if "\\ud" in source or "\\uD" in source:
        json.dumps(value, ensure_ascii=False).encode()


def json_fault(error: Exception) -> str:
    if isinstance(error, UnicodeEncodeError):
        return HALF_A_CHARACTER
    return f"this is not JSON ({getattr(error, 'msg', 'too deep or too long')})"


def parquet_objects(binary: IO[bytes], name: str) -> Objects | None:
    """The rows, if the file is Parquet."""
    head = binary.read(5)
    binary.seek(0)
    if not re.match(rb"PAR1[\x00-\x08\x15-\x19]", head):
        return None
    parquet = extra_module("pyarrow.parquet", name)

    def rows() -> Iterator[dict[str, Any]]:
        with parsing(name):
            file = parquet.ParquetFile(binary, pre_buffer=False, buffer_size=1 << 20)
            for batch in file.iter_batches(PARQUET_BATCH, use_threads=False):
                yield from batch.to_pylist()

    return enumerate(rows(), 1)
