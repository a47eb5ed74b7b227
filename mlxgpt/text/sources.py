"""Turn a file of any format into documents."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import starmap
from typing import IO, NamedTuple

from mlxgpt.errors import MlxgptError
from mlxgpt.text import files, prose, rows
from mlxgpt.text.finding import KEEP_THEM, Found
from mlxgpt.text.markers import marked_documents, within_books
from mlxgpt.text.options import Reading
from mlxgpt.text.row_text import TextField
from mlxgpt.text.skipping import NEEDS_EXTRA, Tally, UnusableFile

BLOCK_CHARACTERS = 1 << 20
MARKUP_LIMIT = 50_000_000  # characters in a page or in subtitles, which are parsed in memory
OTHER_DOCUMENTS = (".doc", ".odt", ".pages", ".ppt", ".pptx", ".key", ".mobi", ".azw3")
CODE_SUFFIXES = (".js", ".mjs", ".cjs", ".css", ".json", ".svg")
MINIFIED_LINE = 500  # characters, on average
GENERATED_COMMENT = re.compile(
    r"^\W{1,8}(@generated|(?=.*generated).*do not (edit|modify))", re.IGNORECASE | re.MULTILINE
)


class Document(NamedTuple):
    place: int  # its line, or its number among a file's documents; 0 for a whole file
    blocks: Iterable[str]


class Reader:
    def __init__(self, reading: Reading, tally: Tally) -> None:
        self.reading, self.tally = reading, tally
        self.field = TextField(reading.text_field, tally)

    @contextmanager
    def documents(
        self, file: Found, binary: IO[bytes], encoding: str | None
    ) -> Iterator[Iterable[Document]]:
        """A row is a document, and so is the whole of any other file, but for markers.

        `encoding` is what was given for this file in particular.
        """
        with ExitStack() as stack:
            parts = self.parts(file, binary, encoding, stack)
            yield parts if self.reading.verbatim else self.between_markers(parts, file.name)

    def between_markers(self, parts: Iterable[Document], name: str) -> Iterator[Document]:
        def remark(sentence: tuple[str, str]) -> None:
            self.tally.remark(sentence[0], name, sentence[1])

        for line, blocks in parts:
            if line:  # A row is one document already, whatever it holds.
                yield Document(line, within_books(blocks, remark))
            else:
                yield from starmap(Document, marked_documents(blocks, remark))

    def parts(
        self, file: Found, binary: IO[bytes], encoding: str | None, stack: ExitStack
    ) -> Iterable[Document]:
        name, suffix = file.name, files.suffix_of(file.path)
        head = binary.read(files.HEAD_BYTES)
        binary.seek(0)
        if extract := prose.FROM_BYTES.get(".pdf" if head.startswith(b"%PDF-") else suffix):
            if not (content := extract(binary, name)).strip():
                remedy = "A scan has to go through text recognition first."
                raise UnusableFile("wordless document", f"{name} holds no text.", remedy)
            return [Document(0, [content + "\n"])]
        if suffix in OTHER_DOCUMENTS and b"\0" in head:
            remedy = "Export such files as .docx, PDF or plain text."
            raise UnusableFile("unsupported document", f"Cannot read {name}.", remedy)
        if objects := rows.parquet_objects(binary, name):
            return self.row_documents(objects, name)
        if suffix in prose.HTML_SUFFIXES and not encoding and self.reading.encoding == "utf-8":
            encoding = self.or_verbatim(file, lambda: prose.declared_encoding(head, name))
        text = stack.enter_context(files.decoded(binary, name, encoding or self.reading.encoding))
        return self.text_parts(file, text)

    def text_parts(self, file: Found, text: IO[str]) -> Iterable[Document]:
        name, suffix, start = file.name, files.suffix_of(file.path), text.tell()
        if suffix in prose.FROM_TEXT and not self.reading.verbatim:
            if len(markup := text.read(MARKUP_LIMIT + 1)) > MARKUP_LIMIT:
                raise MlxgptError(
                    f"{name} has over {MARKUP_LIMIT:,} characters, and is parsed in memory. "
                    "Split it, or leave it out."
                )
            if not markup.strip():
                return []
            content = self.or_verbatim(file, lambda: prose.FROM_TEXT[suffix](markup, name) + "\n")
            return [Document(0, [content or markup])]
        objects, columns = self.field.rows_in(file, text)
        if objects:
            return self.row_documents(objects, name)
        text.seek(start)
        if not file.given and not self.reading.verbatim:
            require_handwritten(text.read(files.HEAD_BYTES), suffix, name)
            text.seek(start)
        if columns and self.field.chosen:
            error = self.field.missing(columns, name)
            remedy = f"Such files have no field {self.field.name!r}."
            raise error if file.given else UnusableFile("other table", str(error), remedy)
        if columns:
            whole = f" as plain text, with all of its columns: {repr(columns)[1:-1][:200]}."
            self.tally.remark("Read ", name, f"{whole} --text-field reads one of them.")
        elif suffix == ".json" and file.given:
            why = " as plain text: it is neither an array of objects nor an object on each line."
            self.tally.remark("Read ", name, why)
        # Blocks end at line ends, so that none ends within a marker.
        blocks = iter(lambda: text.read(BLOCK_CHARACTERS) + text.readline(BLOCK_CHARACTERS), "")
        return [Document(0, blocks)]

    def or_verbatim(self, file: Found, extract: Callable[[], str | None]) -> str | None:
        """Markup is text too. So without its library, a file that was named is still read."""
        try:
            return extract()
        except UnusableFile as error:
            if error.kind != NEEDS_EXTRA or not (file.given or self.reading.verbatim):
                raise
            if not self.reading.verbatim:
                self.tally.remark("Read ", file.name, f" with the markup left in. {error.remedy}")
            return None

    def row_documents(self, objects: rows.Objects, name: str) -> Iterator[Document]:
        return (Document(line, [self.field.text_of(row, name, line)]) for line, row in objects)


def require_handwritten(head: str, suffix: str, name: str) -> None:
    """Prose has long lines too, so only code can count as minified."""
    if suffix in CODE_SUFFIXES and len(head) > MINIFIED_LINE * (head.count("\n") + 1):
        raise UnusableFile("minified file", f"{name} is minified.", KEEP_THEM)
    if GENERATED_COMMENT.search("\n".join(head[:1000].split("\n")[:5])):
        raise UnusableFile("generated file", f"{name} says that it is generated.", KEEP_THEM)
