"""Read text once into a `Corpus`: its distinct documents, decoded and laid end to end."""

import hashlib
import tempfile
import weakref
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, counted, ignore
from mlxgpt.text import files
from mlxgpt.text.sources import Tally, documents_in, find_files

SAMPLE_BYTES = 4_000_000
SAMPLE_PIECES = 500


class Corpus:
    """Documents as UTF-8 in one nameless temporary file, which even kill -9 cannot leave behind.

    With that copy, any stretch of a pipe or a gzipped file can be read at once, and a file that
    is edited meanwhile cannot make the tokens disagree with the digest.
    """

    def __init__(self) -> None:
        self.ends = array("q")  # where each document ends, in bytes
        self._hash = hashlib.sha256()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, discard, self._file.close)

    @property
    def byte_count(self) -> int:
        return self.ends[-1] if self.ends else 0

    @property
    def digest(self) -> str:
        """A SHA-256 of the documents alone: file names, encodings and line ends play no part."""
        return self._hash.hexdigest()

    def sample(self, stop: int | None = None, limit: int = SAMPLE_BYTES) -> Iterator[str]:
        """Yield the text before byte `stop`, or about `limit` bytes spread evenly over it."""
        stop = self.byte_count if stop is None else stop
        spans = [(0, stop)]
        if stop > limit:
            starts = (stop * piece // SAMPLE_PIECES for piece in range(SAMPLE_PIECES))
            spans = [(start, start + limit // SAMPLE_PIECES) for start in starts]
        for start, end in spans:
            for part in self.parts(self.character_start(start), self.character_start(end)):
                yield self.read(*part)

    def parts(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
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

    def _add(self, blocks: Iterable[str], seen: set[bytes]) -> str | None:
        """Append a document, or take it back and say why."""
        start = end = self.byte_count
        content, blank = hashlib.sha256(), True
        for block in blocks:
            blank = blank and not block.strip()
            encoded = block.encode()
            content.update(encoded)
            end += self._write(encoded)
        # 96 bits keep the set small, and billions of documents still do not collide.
        key = content.digest()[:12]
        if blank or key in seen:
            self._file.seek(start)
            return "empty" if blank else "duplicate"
        seen.add(key)
        self.ends.append(end)
        self._hash.update(content.digest())
        return None

    def _write(self, encoded: bytes) -> int:
        with files.writing_a_copy():
            self._file.write(encoded)
            self._file.flush()
        return len(encoded)


def discard(close: Callable[[], None]) -> None:
    # Closing tries once more to write what a full disk refused.
    with suppress(OSError):
        close()


def scan(
    paths: Sequence[str | Path],
    encoding: str = "utf-8",
    text_field: str = "text",
    note: Notify = ignore,
) -> Corpus:
    """Read files, folders and `-` (standard input), dropping empty and repeated documents."""
    corpus, used, skipped = Corpus(), Tally(), Tally()
    seen: set[bytes] = set()
    for path in find_files(paths, skipped):
        before, found = len(corpus.ends), False
        try:
            with files.open_text(path, encoding) as text:
                for document in documents_in(text, path, text_field):
                    found = True
                    if fault := corpus._add(document.blocks, seen):
                        skipped.add(f"{fault} {document.kind}", document.name)
        except files.BinaryFileError:
            skipped.add("binary file", files.shown(path))
            continue
        if len(corpus.ends) > before:
            used.add("file", files.shown(path))
        elif not found:
            skipped.add("empty file", files.shown(path))

    skips = [f"Skipped {phrase}." for phrase in skipped.phrases()]
    if not corpus.ends:
        where = files.shown(paths[0]) if len(paths) == 1 else "what was named"
        remedy = "Name a file that holds plain text, or a folder of them."
        raise MlxgptError(" ".join([f"There is no text in {where}.", *skips, remedy]))
    size = counted(corpus.byte_count, "byte")
    if len(corpus.ends) > used.counts["file"]:
        size += f" in {counted(len(corpus.ends), 'document')}"
    for line in [f"Read {size} from {used.phrases()[0]}.", *skips]:
        note(line)
    return corpus
