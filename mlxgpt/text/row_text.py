"""Find the rows in a file of text, and the text in each row."""

from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from mlxgpt.errors import MlxgptError
from mlxgpt.text import delimited, files, rows
from mlxgpt.text.fields import column_names, pair_fields, pair_of, plain_name, strings_in
from mlxgpt.text.finding import Found
from mlxgpt.text.options import EVERY_FIELD
from mlxgpt.text.skipping import Tally


class TextField:
    """What --text-field names. Left at `text`, a prompt with its completion will do too."""

    def __init__(self, name: str, tally: Tally) -> None:
        self.name, self.plain, self.tally = name, plain_name(name), tally
        self.chosen = self.plain not in ("text", EVERY_FIELD)
        self.used = False

    def rows_in(self, file: Found, text: IO[str]) -> tuple[rows.Objects | None, list[str]]:
        """The file's rows if they have the field, and otherwise the fields that it does have."""
        suffix = files.suffix_of(file.path)
        if objects := rows.json_objects(file.path, text, file.name):
            if suffix in rows.JSON_LINES_SUFFIXES:
                return objects, []
            try:
                first = next(objects)
            except MlxgptError:
                if file.given and suffix:
                    raise
                return None, []  # It only began like JSON.
            if self.among(list(first[1])):
                return chain([first], objects), []
            return None, list(first[1])
        is_table = suffix in delimited.SUFFIXES
        if self.plain == EVERY_FIELD or not (is_table or self.chosen):
            return None, []

        def fit(cells: list[str], below_title: bool) -> int:
            fields = self.among(cells) if is_table or len(cells) > 1 else ()
            return 2 if len(fields) == 1 else int(bool(fields) and below_title)

        sheet = delimited.Sheet(text, file.name)
        if header := sheet.header(fit):
            return sheet_objects(sheet, header), []
        starts = [found[0][1] for found in sheet.starts.values() if found and is_table]
        return None, max(starts, key=len, default=[])

    def among(self, keys: list[str]) -> tuple[str, ...]:
        """Those of a row's keys that hold its text."""
        if self.plain == EVERY_FIELD:
            return tuple(keys)
        if self.name in keys:
            return (self.name,)
        names = column_names(keys)
        for spelled in (list(map(plain_name, keys)), names):
            if spelled.count(self.plain) == 1:
                return (keys[spelled.index(self.plain)],)
        return () if self.chosen else tuple(keys[names.index(f)] for f in pair_fields(names))

    def text_of(self, row: dict[str, Any], name: str, line: int) -> str:
        self.used = True
        if self.plain == EVERY_FIELD:
            return "\n".join(strings_in(row))
        if not (fields := self.among(list(row))):
            raise self.missing(list(row), f"{name}, line {line}")
        if len(fields) > 1 or (column_names(fields) == ["messages"] and not self.chosen):
            self.tally.remark(f"Joined {', '.join(fields)} in each row of ", name, ".")
            pair = dict(zip(column_names(fields), map(row.get, fields), strict=True))
            return "\n".join(strings_in(list(pair_of(pair, list(pair)))))
        if (value := row[fields[0]]) is not None and not isinstance(value, str):
            raise MlxgptError(
                f"{name}, line {line}: the field {fields[0]!r} is not a string. Put the text in "
                "quotes, or name another field with --text-field."
            )
        return value or ""

    def missing(self, names: list[str], place: str) -> MlxgptError:
        return MlxgptError(
            f"{place}: there is no field {self.name!r} among {repr(names)[:200]}. "
            "Name the field that holds the text with --text-field."
        )


def sheet_objects(
    sheet: delimited.Sheet, header: delimited.Header
) -> Iterator[tuple[int, dict[str, Any]]]:
    names, records = sheet.below(header)
    for line, cells in records:
        if fault := delimited.too_many_cells(cells, len(names)):
            raise MlxgptError(f"{sheet.name}, line {line}: {fault}")
        yield line, dict.fromkeys(names) | dict(zip(names, map(str.strip, cells), strict=False))
