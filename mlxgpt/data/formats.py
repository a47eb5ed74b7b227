"""Open each file as its suffix says, and hand its text or its rows to a `Collector`."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from typing import IO

from mlxgpt.data import documents, files, rows, sheets
from mlxgpt.data.collector import Collector
from mlxgpt.data.conversations import TEMPLATED
from mlxgpt.data.finding import KEEP_THEM, NAME_THEM, Finder, Found
from mlxgpt.data.header import find_header, sheet_rows
from mlxgpt.data.libraries import NotUnderstood, UnknownColumns, UnusableFile
from mlxgpt.data.markers import Excerpt
from mlxgpt.data.options import EVERY_FIELD
from mlxgpt.data.roles import ROLES
from mlxgpt.errors import MlxgptError

BLOCK_CHARACTERS = 1 << 20
MARKUP_LIMIT = 50_000_000  # characters in a page or in subtitles, which are parsed in memory
TEXT_SUFFIXES = (".txt", ".md", *rows.JSON_SUFFIXES, *rows.SHEET_SUFFIXES, *documents.FROM_TEXT)
OTHER_DOCUMENTS = (".doc", ".odt", ".pages", ".ppt", ".pptx", ".numbers", ".mobi", ".azw3")
MARKUP_SUFFIXES = (".xml", ".svg", ".plist", ".mht", ".mhtml", ".enex", ".geojson", ".har")
WEB_SUFFIXES = (".js", ".mjs", ".cjs", ".css")
MINIFIED_LINE = 500  # characters, on average
# Standard input has no suffix, so its start stands for one.
SIGNATURES = {
    ".pdf": rb"%PDF-",
    ".parquet": rb"PAR1[\x00-\x08\x15-\x19]",
    ".json": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
    ".mbox": rb"From \S+ +\w{3} \w{3} .*\r?\n[\w-]+:",
    ".html": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)",
}
GENERATED_COMMENT = re.compile(
    r"^\W{1,8}(@generated|(?=.*generated).*do not (edit|modify))", re.IGNORECASE | re.MULTILINE
)
SECRET = re.compile(
    r"PRIVATE KEY( BLOCK)?-----(\\n|\s)+(\w{20}|Proc-Type|Version)|aws_secret_access_key ?= ?\S{30}"
    r"|\b(hf_[A-Za-z]{34}|gh[pos]_\w{36}|AKIA[A-Z2-7]{16}|sk-(proj-|ant-)[\w-]{40}|sk-\w{48})"
)
MANY_OBJECTS = re.compile(r"\s*(\[\s*\{|\{.*\}\s*\n\s*\{)")
NO_ROWS = "Such JSON has no rows to learn from. --verbatim reads it as text."
TIMESTAMP = re.compile(r"\W{0,3}(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\D{1,8})?\d\d?:\d\d")


class FileReader:
    def __init__(self, collector: Collector, finder: Finder) -> None:
        self.collector, self.finder = collector, finder
        self.reading, self.log = finder.reading, finder.log

    def read(self, file: Found, binary: IO[bytes]) -> None:
        name, head = file.name, binary.read(files.HEAD_BYTES)
        binary.seek(0)
        if not file.given and SECRET.search(head.decode("latin-1")):
            raise UnusableFile("private file", f"{name} holds a key.", NAME_THEM)
        starts = (suffix for suffix, start in SIGNATURES.items() if re.match(start, head))
        suffix = files.suffix_of(file.key) or next(starts, "")
        if suffix in documents.FROM_BYTES:
            self.add_documents(file, documents.FROM_BYTES[suffix](binary, name))
        elif suffix in rows.WORKBOOK_SUFFIXES:
            self.read_workbook(file, binary)
        elif suffix == ".parquet":
            self.add_objects(file, rows.parquet_objects(binary, name))
        elif suffix in OTHER_DOCUMENTS:
            remedy = "Export such files as .docx, .xlsx, PDF or plain text."
            raise UnusableFile("unsupported document", f"Cannot read {name}.", remedy)
        else:
            try:
                with files.decoded(binary, name, self.finder.encoding_of(file)) as text:
                    self.read_text(file, text, suffix)
            except files.WrongEncoding:
                if b"\0" not in head or suffix in TEXT_SUFFIXES:
                    raise
                self.log.skip("binary file", name)

    def read_text(self, file: Found, text: IO[str], suffix: str) -> None:
        name, start, verbatim = file.name, text.tell(), self.reading.verbatim
        head = files.peek(text)
        if not head.strip() and len(head) < files.HEAD_BYTES:
            return self.log.skip("empty file", name)
        try:
            if suffix in rows.JSON_SUFFIXES:
                return self.add_objects(file, rows.json_objects(text, name, suffix))
            if self.is_sheet(head, suffix):
                return self.add_sheet(file, sheets.text_sheet(text, name))
        except NotUnderstood as error:
            # In a folder, a .json file that has no rows is most often a program's settings.
            has_no_rows = suffix == ".json" and not MANY_OBJECTS.match(head)
            if has_no_rows and not (verbatim or file.given):
                raise UnusableFile("JSON file", str(error), NO_ROWS) from error
            is_unknown = has_no_rows or isinstance(error, UnknownColumns)
            if not (verbatim and is_unknown) or (file.given and self.collector.naming.given):
                raise
            self.log.remark("Read ", name, " as plain text, with all that it holds.")
            text.seek(start)
        if suffix in documents.FROM_TEXT and not verbatim:
            if len(markup := text.read(MARKUP_LIMIT + 1)) > MARKUP_LIMIT:
                raise MlxgptError(
                    f"{name} has over {MARKUP_LIMIT:,} characters. Split it, or leave it out."
                )
            return self.add_documents(file, documents.FROM_TEXT[suffix](markup, name))
        self.check_prose(file, head, suffix)
        self.collector.add_prose(file, "line", [blocks_of(text)])

    def is_sheet(self, head: str, suffix: str) -> bool:
        """A table in a .txt file is text, unless an option or the command asks for a table."""
        wanted = self.collector.wanted
        if self.reading.text_field == EVERY_FIELD:
            return False
        if suffix not in ("", ".txt"):
            return suffix in rows.SHEET_SUFFIXES
        if self.reading.columns or not (wanted.prose or wanted.lines):
            return True
        if wanted.prose and not (self.reading.text_field or (wanted.kinds and not suffix)):
            return False
        return self.has_header(head)

    def has_header(self, head: str) -> bool:
        first = sheets.text_sheet(io.StringIO(head.lstrip().partition("\n")[0]), "")
        found = find_header(first, self.collector.kinds, self.collector.naming)
        return found is not None and len(found[1][1]) > 1

    def check_prose(self, file: Found, head: str, suffix: str) -> None:
        name, lines = file.name, [line for line in head.split("\n") if line.strip()]
        if self.reading.verbatim or self.reading.text_field == EVERY_FIELD:
            return
        if suffix in MARKUP_SUFFIXES:
            raise UnusableFile("markup file", f"{name} is markup, and not prose.", KEEP_THEM)
        is_json = re.match(r'\s*(\[\s*)?\{\s*"[^"\n]+"\s*:', head)
        if suffix in ("", ".txt") and (is_json or TEMPLATED.match(head)):
            raise NotUnderstood(
                f"{name} starts with {head[:60]!r}, which is not prose. Save it as .jsonl, with "
                "an object on each line, or learn it as it stands with --verbatim."
            )
        if not file.given and suffix in WEB_SUFFIXES and len(head) > MINIFIED_LINE * len(lines):
            raise UnusableFile("minified file", f"{name} is minified.", KEEP_THEM)
        if not file.given and GENERATED_COMMENT.search("\n".join(lines[:5])[:1000]):
            raise UnusableFile("generated file", f"{name} says that it is generated.", KEEP_THEM)
        has_tabs = len(lines) > 3 and all("\t" in line.strip() for line in lines[:-1])
        takes_both = self.collector.wanted.prose and not self.collector.as_text
        if takes_both and suffix in ("", ".txt") and (has_tabs or self.has_header(head)):
            advice = " is plain text. To learn its rows, name the columns with --columns."
            self.log.warn("The table in ", name, advice)
        if 2 * sum(1 for line in lines if TIMESTAMP.match(line)) > max(len(lines), 4):
            advice = " open with a timestamp, which is learned too. Remove them first."
            self.log.warn("Most lines of ", name, advice)

    def add_documents(self, file: Found, found: Iterable[documents.Document]) -> None:
        def excerpts(document: documents.Document) -> list[Excerpt]:
            text, line, pages, warning = document._replace(text=document.text + "\n")
            if warning:
                self.log.warn(warning)
            spans = enumerate(pairwise([0, *pages[1:], len(text)]), 1 if pages else 0)
            return [Excerpt(text[start:end], line, page) for page, (start, end) in spans]

        first = next(rest := iter(found), documents.Document(""))  # A mailbox may be very large.
        unit = "page" if first.pages else "row" if first.line else ""
        self.collector.add_prose(file, unit, map(excerpts, chain([first], rest)))

    def add_objects(self, file: Found, objects: Iterator[tuple[int, rows.Fields]]) -> None:
        self.collector.add_rows(file, rows.object_rows(objects, file.name, self.collector.naming))

    def add_sheet(self, file: Found, sheet: sheets.Sheet) -> None:
        collector = self.collector
        usual = None if collector.as_text else collector.wanted.headerless
        found = sheet_rows(sheet, collector.kinds, collector.naming, usual, self.log)
        collector.add_rows(file, found)

    def read_workbook(self, file: Found, binary: IO[bytes]) -> None:
        found = list(sheets.workbook_sheets(binary, file.name))
        for sheet in found:
            part = file.inner(sheet.name) if len(found) > 1 else file
            if self.collector.wanted.own_split and len(found) > 1:
                part = replace(part, role=ROLES.get(sheet.name.strip().lower(), file.role))
            if not self.finder.keeps(part):
                continue
            if self.reading.text_field == EVERY_FIELD:
                lines = ([Excerpt("\n".join(cells), n)] for n, cells in sheet.rows("\t", 1, False))
                self.collector.add_prose(part, "row", lines)
            else:
                with self.collector.going_on_after(part):
                    self.add_sheet(part, sheet._replace(name=part.name))


def blocks_of(text: IO[str]) -> Iterator[Excerpt]:
    """They end at line ends, so that none ends within a marker."""
    line = 1
    while block := text.read(BLOCK_CHARACTERS) + text.readline(BLOCK_CHARACTERS):
        yield Excerpt(block, line)
        line += block.count("\n")
