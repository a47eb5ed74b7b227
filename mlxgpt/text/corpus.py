"""A `Corpus`: distinct documents, decoded and laid end to end in a temporary file."""

import hashlib
import tempfile
import weakref
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate

from mlxgpt.text import files
from mlxgpt.text.skipping import Tally

SAMPLE_BYTES = 4_000_000
SAMPLE_PIECES = 500

Span = tuple[int, int]  # a first byte, and the byte after the last


class Corpus:
    """Documents as UTF-8 in one nameless temporary file, which even kill -9 cannot leave behind.

    With that copy, any stretch of a pipe or a gzipped file can be read at once, and a file that
    is edited meanwhile cannot make the tokens disagree with the digest.
    """

    def __init__(self) -> None:
        self.ends = array("q")  # where each document ends, in bytes
        self.places = array("q")  # each document's line or number in its file, or 0
        self.files: list[tuple[str, range]] = []  # each file's name and documents
        self.sources: list[tuple[str, range]] = []  # the same for each file or folder given
        self.first_held_out: int | None = None  # where a folder has files to score on
        self.tally = Tally()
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

    def name_of(self, document: int) -> str:
        file = bisect_right(self.files, document, key=lambda file: file[1].stop)
        return document_name(self.files[file][0], self.places[document])

    def blocks(self, document: int, size: int = 1 << 20) -> Iterator[str]:
        """A document's text, about so many bytes at a time."""
        start, stop = self.span(document)
        while start < stop:
            end = stop if stop - start <= size else self.character_start(start + size)
            yield self.read(start, end)
            start = end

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

    def add(self, blocks: Iterable[str], place: int, seen: set[bytes]) -> str | None:
        """Append a document, or leave it out and say why."""
        end, content, blank = self.byte_count, hashlib.sha256(), True
        self._file.seek(end)
        for block in blocks:
            blank = blank and not block.strip()
            encoded = block.encode()
            content.update(encoded)
            end += self._write(encoded)
        # 96 bits keep the set small, and billions of documents still do not collide.
        key = content.digest()[:12]
        if blank or key in seen:
            return "empty" if blank else "duplicate"
        seen.add(key)
        self.ends.append(end)
        self.places.append(place)
        self._hash.update(content.digest())
        return None

    def _write(self, encoded: bytes) -> int:
        with files.writing_a_copy():
            self._file.write(encoded)
            self._file.flush()
        return len(encoded)


def document_name(file: str, place: int) -> str:
    return f"{file}:{place}" if place else file


def discard(close: Callable[[], None]) -> None:
    # Closing tries once more to write what a full disk refused.
    with suppress(OSError):
        close()
