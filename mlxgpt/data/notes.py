"""Read notes one file at a time, so that an index can follow them. A table's row is a text."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from pathlib import Path

from mlxgpt.data import files, sheets
from mlxgpt.data.collector import Collector, Wanted
from mlxgpt.data.dataset import Inputs, read_files
from mlxgpt.data.examples import Kind
from mlxgpt.data.finding import Finder, Found
from mlxgpt.data.formats import FileReader
from mlxgpt.data.header import TITLE_ROWS, likely_separator
from mlxgpt.data.markers import Excerpt
from mlxgpt.data.options import Reading
from mlxgpt.data.rows import Fields
from mlxgpt.errors import MlxgptError
from mlxgpt.paths import path_of

# What no header has: a long cell, a sentence, or a number that is not a year.
IS_NO_NAME = re.compile(r"(?s).{61,}|.{20,}[.。]|(?!(19|20)\d\d\Z)[\d.,:/-]+")
QUESTIONS = Wanted((Kind.QUESTION,), Kind.QUESTION, prose=False)
UNNAMED = ("", "text", "content")  # Such a name says nothing of what follows it.


def for_questions(reading: Reading) -> Reading:
    """How to read questions. The options that choose files are for the notes."""
    if reading.text_field or reading.label_folders:
        raise MlxgptError(
            "With --notes, the file holds questions and answers. Leave out --text-field and "
            "--label-folders."
        )
    return Reading(reading.encoding, reading.encoding_of, columns=reading.columns)


def for_notes(reading: Reading) -> Reading:
    """How to read notes. The options that choose columns are for the questions."""
    names = ("encoding", "encoding_of", "include", "exclude", "verbatim")
    return Reading(**{name: getattr(reading, name) for name in names})


def find_notes(paths: Inputs, finder: Finder) -> dict[Path, list[Found]]:
    """Each file on disk, by its real path, with what is to be read in it: a zip has several."""
    found: dict[Path, list[Found]] = {}
    for given in paths:
        path = path_of(given)
        if str(given) == files.STANDARD_INPUT or path.is_fifo() or path.is_char_device():
            raise MlxgptError("Notes are read again when they change. Name a file or a folder.")
        if given == "" or not path.exists():
            raise MlxgptError(
                f"{files.shown(given) or repr('')} does not exist. Give --notes a file or a folder."
            )
        top = path.resolve()
        for file, members in groupby(finder.files_in(given), key=lambda file: file.path):
            found.setdefault(top / Path(file).relative_to(path), list(members))
    return found


def read_note(members: Sequence[Found], reading: Reading) -> Collector:
    """The text of one file on disk is in the result's `corpus`."""
    collector = Collector(reading, Wanted())
    read_files(members, NoteReader(collector, Finder(reading, collector.log)))
    for file, error in collector.failures:
        if isinstance(error, files.WrongEncoding):
            option = shlex.quote(f"{file.glob}=cp1252")
            remedy = f"Name its encoding, {files.ENCODINGS}: --encoding-of {option}"
            error = MlxgptError(f"{error.args[0]} {remedy}")
        if not len(collector.corpus):
            raise error
        collector.log.warn(str(error))
    return collector


class NoteReader(FileReader):
    """Any column may hold an answer, so each is kept, under its name."""

    def add_objects(self, file: Found, objects: Iterator[tuple[int, Fields]]) -> None:
        rows = ([Excerpt("; ".join(named_values("", row)), line)] for line, row in objects)
        self.collector.add_prose(file, "row", rows)

    def add_sheet(self, file: Found, sheet: sheets.Sheet) -> None:
        separator = likely_separator(sheet, usual_width(sheet))
        if not (start := sheet.starts[separator][: TITLE_ROWS + 1]):
            raise MlxgptError(f"The quote marks in {file.name} do not pair up. Fix it.")
        widest = max(map(width_of, start))
        # Only a title, which has fewer cells, stands above the header.
        top, header = next(row for row in start if 4 * width_of(row) > 3 * widest)
        names = [cell.strip() for cell in header]
        if widest < 2 or len(start) < 2 or any(map(IS_NO_NAME.fullmatch, names)):
            names = []  # That row is data.

        def rows() -> Iterator[list[Excerpt]]:
            for line, cells in sheet.rows(separator, start[0][0], False):
                if line != top or not names:
                    pairs = zip_longest(names if line > top else [], cells, fillvalue="")
                    text = "; ".join(part for pair in pairs for part in named_values(*pair))
                    yield [Excerpt(text, line)]

        self.collector.add_prose(file, "row", rows())

    def check_prose(self, file: Found, head: str, suffix: str) -> None:
        """Timestamps and tables do no harm in notes, so advice on learning them is dropped."""
        remarks = dict(self.log.remarks)
        super().check_prose(file, head, suffix)
        for key in self.log.remarks.keys() - remarks.keys():
            del self.log.remarks[key]


def usual_width(sheet: sheets.Sheet) -> int:
    """The number of cells that the most rows agree on, under any one separator."""
    widths = Counter((sign, width_of(row)) for sign, rows in sheet.starts.items() for row in rows)
    return next((width for (_, width), _ in widths.most_common() if width > 1), 2)


def width_of(row: sheets.Cells) -> int:
    """Its cells that are filled. The first counts anyway, as a header may leave that blank."""
    return 1 + sheets.filled(row[1][1:])


def named_values(name: str, value: object) -> Iterator[str]:
    """`name: value` for each text and number in a value of JSON."""
    pending = [(name, value)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict) and "role" in value and "content" in value:  # a message
            pending.append(("", value["content"]))
        elif isinstance(value, dict):
            pending += reversed(value.items())
        elif isinstance(value, list):
            pending += ((name, item) for item in reversed(value))
        elif not isinstance(value, bytes | None) and (text := str(value).strip()):
            yield text if str(name).lower() in UNNAMED else f"{name}: {text}"
