"""Split CSV and TSV into cells, the way their author meant."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from mlxgpt.errors import MlxgptError
from mlxgpt.text.files import LINE_LIMIT

SEPARATORS = "\t,;|"
NO_SEPARATOR = "\x1f"  # for a single column, in which commas are text

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells


def stated_separator(line: str) -> str | None:
    """The separator that Excel's `sep=;` line names."""
    match = re.fullmatch(r'"?sep=([^"\w\n])"?[ \t,;]*\n?', line, re.IGNORECASE)
    return match[1] if match else None


def records(
    lines: Sequence[str], first_line: int, separator: str, name: str, *, spaced: bool = False
) -> Iterator[Record]:
    """Yield the rows that are not empty. With `spaced`, spaces after a separator are not text."""
    literal = separator in ("\t", NO_SEPARATOR) and not is_quoted(lines, separator)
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


def first_records(lines: Sequence[str], separator: str) -> list[Record]:
    """As many of the first rows as make sense with a separator that may be the wrong one."""
    found: list[Record] = []
    with suppress(MlxgptError):
        for record in islice(records(lines[:1000], 1, separator, ""), 100):
            found.append(record)
    return found


def is_quoted(lines: Sequence[str], separator: str) -> bool:
    """Whether quote marks wrap cells, as a spreadsheet writes them, or are part of the text.

    Most TSV files quote nothing. Read as if they did, one stray mark would swallow the rows
    up to the next.
    """
    text, quoted = "".join(lines), '"(?:[^"]++|"")*+"'
    cell = f'(?:{quoted}|[^"{separator}\n]*+)'
    if not re.fullmatch(f"{cell}(?:[{separator}\n]{cell})*+", text):
        return False
    # Two stray marks can look like a pair around a line end, but leave every line a whole row.
    counts = {line.count(separator) for line in lines if line.strip()}
    spanning = [match[0] for match in re.finditer(quoted, text) if "\n" in match[0]]
    if not spanning or 0 in counts or '""' in text:
        return True
    return len(counts) > 1 and not any(separator in cell for cell in spanning)
