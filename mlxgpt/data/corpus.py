"""A `Corpus`: distinct documents, decoded and laid end to end in a temporary file."""

import hashlib
import tempfile
import weakref
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from mlxgpt.data import files
from mlxgpt.data.log import ReadingLog
from mlxgpt.data.markers import Excerpt

SAMPLE_BYTES = 4_000_000
SAMPLE_PIECES = 500

Span = tuple[int, int]  # a first byte or row, and the one after the last


class SourceFile(NamedTuple):
    name: str
    items: range  # its documents, or its rows
    role: str = "train"
    unit: str = "row"  # what a place in it is counted in: line, row, page, or nothing


class Citation(NamedTuple):
    file: str
    line: int | None = None
    page: int | None = None


class Corpus:
    """Documents as UTF-8 in one nameless temporary file, which even kill -9 cannot leave behind.

    With that copy, any stretch of a pipe or a gzipped file can be read at once, and a file that
    is edited meanwhile cannot make the tokens disagree with the digest.
    """

    def __init__(self) -> None:
        self.ends = array("q")  # where each document ends, in bytes
        self.files: list[SourceFile] = []
        self.sources: list[tuple[str, range]] = []  # the documents of each file or folder given
        self.log = ReadingLog()
        self._starts, self._places = array("q"), array("q")  # each piece's byte, and line or page
        self._hash = hashlib.sha256()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, discard, self._file.close)

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def byte_count(self) -> int:
        return self.start(len(self))

    @property
    def digest(self) -> str:
        """A SHA-256 of the documents alone: file names, encodings and line ends play no part."""
        return self._hash.hexdigest()

    def start(self, document: int) -> int:
        return self.ends[document - 1] if document else 0

    def span(self, documents: range | int) -> Span:
        documents = documents if isinstance(documents, range) else range(documents, documents + 1)
        return self.start(documents.start), self.start(documents.stop)

    def file_of(self, document: int) -> SourceFile:
        return self.files[bisect_right(self.files, document, key=lambda file: file.items.stop)]

    def cite(self, position: int) -> Citation:
        """Where the character at this byte came from."""
        file = self.file_of(bisect_right(self.ends, position))
        piece = bisect_right(self._starts, position) - 1
        place = self._places[piece]
        if file.unit == "line":
            place += self.read(self._starts[piece], self.character_start(position)).count("\n")
        if file.unit == "page":
            return Citation(file.name, page=place)
        return Citation(file.name, line=place if file.unit else None)

    def name_of(self, document: int) -> str:
        """With its line, unless it is all of a file."""
        file, line = self.file_of(document), self.cite(self.start(document)).line
        is_part = line and (file.unit == "row" or len(file.items) > 1)
        return f"{file.name}:{line}" if is_part else file.name

    def blocks(self, document: int, size: int = 1 << 20) -> Iterator[str]:
        """A document's text, about so many bytes at a time."""
        start, stop = self.span(document)
        while start < stop:
            end = stop if stop - start <= size else self.character_start(start + size)
            yield self.read(start, end)
            start = end

    def excerpts(self, document: int) -> Iterator[Excerpt]:
        """A document's text in the pieces that it was read in, each with its line or page."""
        for (_, line, page), text in self.cited(*self.span(document)):
            yield Excerpt(text, line or 0, page or 0)

    def cited(self, start: int, stop: int) -> Iterator[tuple[Citation, str]]:
        """Likewise for any stretch of one document."""
        for piece in range(bisect_right(self._starts, start) - 1, len(self._starts)):
            end = min(self._starts[piece + 1], stop) if piece + 1 < len(self._starts) else stop
            if start < end:
                yield self.cite(start), self.read(start, end)
            if (start := end) == stop:
                return

    def unit_at(self, position: int) -> str:
        return self.file_of(bisect_right(self.ends, position)).unit

    def sample(self, spans: Sequence[Span] = (), limit: int = SAMPLE_BYTES) -> Iterator[str]:
        """Yield these spans or the whole text, or about `limit` bytes spread evenly over that."""
        spans = spans or [(0, self.byte_count)]
        before = [0, *accumulate(stop - start for start, stop in spans)]
        if (total := before[-1]) > limit:
            pieces = []
            for offset in (total * piece // SAMPLE_PIECES for piece in range(SAMPLE_PIECES)):
                start, stop = spans[within := bisect_right(before, offset) - 1]
                start += offset - before[within]
                pieces.append((start, min(start + limit // SAMPLE_PIECES, stop)))
            spans = pieces
        for start, end in spans:
            for part in self.parts(self.character_start(start), self.character_start(end)):
                yield self.read(*part)

    def parts(self, start: int, stop: int) -> Iterator[Span]:
        """Divide a range of bytes where documents end."""
        document = bisect_right(self.ends, start)
        while start < stop:
            end = min(self.ends[document], stop)
            yield start, end
            start, document = end, document + 1

    def read(self, start: int, stop: int) -> str:
        self._file.seek(start)
        return self._file.read(stop - start).decode()

    def character_start(self, position: int) -> int:
        """Step back from a byte to the first byte of its character."""
        self._file.seek(position)
        byte = self._file.read(1) if position < self.byte_count else b""
        return self.character_start(position - 1) if b"\x80" <= byte <= b"\xbf" else position

    def add(self, pieces: Iterable[Excerpt], seen: set[bytes]) -> str | None:
        """Append a document, or leave it out and say why. `seen` has digests of earlier ones."""
        end, content, blank, before = self.byte_count, hashlib.sha256(), True, len(self._starts)
        self._file.seek(end)
        for text, line, page in pieces:
            blank = blank and not text.strip()
            content.update(encoded := text.encode())
            self._starts.append(end)
            self._places.append(page or line)
            with files.writing_a_copy():
                end += self._file.write(encoded)
                self._file.flush()
        # 96 bits keep the set small, and billions of documents still do not collide.
        key = content.digest()[:12]
        if blank or key in seen:
            del self._starts[before:], self._places[before:]
            return "empty" if blank else "duplicate"
        seen.add(key)
        self.ends.append(end)
        self._hash.update(content.digest())
        return None


def discard(close: Callable[[], None]) -> None:
    # Closing tries once more to write what a full disk refused.
    with suppress(OSError):
        close()
