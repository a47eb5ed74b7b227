"""Open a user's file as text, and turn what can go wrong into errors that name it."""

import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO

from mlxgpt.data import archives
from mlxgpt.data.options import require_encoding
from mlxgpt.errors import MlxgptError
from mlxgpt.paths import path_of, writing

STANDARD_INPUT = "-"
HEAD_BYTES = 8192
LINE_LIMIT = 32_000_000  # characters in one row, which has to be held whole
ENCODINGS = "such as cp932 (Japanese Windows), cp1252 (Western Windows) or utf-16"


class WrongEncoding(MlxgptError):
    """Its argument is the fault alone, so that one remedy can follow several."""

    def __str__(self) -> str:
        return f"{self.args[0]} Name its encoding with --encoding, {ENCODINGS}."


def shown(path: str | Path) -> str:
    """A file's name for a message, with nothing in it that a terminal would obey."""
    if path == STANDARD_INPUT:
        return "standard input"
    return str(path) if str(path).isprintable() else repr(str(path))


def suffix_of(path: str | Path) -> str:
    """The suffix that tells the format: `.jsonl` for `Notes.JSONL.gz`."""
    name = Path(str(path).lower())
    return name.with_suffix("").suffix if name.suffix in archives.SUFFIXES else name.suffix


@contextmanager
def open_text(path: str | Path, encoding: str) -> Iterator[IO[str]]:
    """Open a file or `-`, compressed or not."""
    name = shown(path)
    with (
        open_bytes(path) as packed,
        decoded(archives.decompressed(packed, name), name, encoding) as text,
    ):
        yield text


@contextmanager
def decoded(binary: IO[bytes], name: str, encoding: str) -> Iterator[IO[str]]:
    """Text with no BOM, and only LF line ends."""
    require_encoding(encoding)
    text = io.TextIOWrapper(binary, encoding)
    try:
        if "\0" in (head := peek(text)):
            raise WrongEncoding(f"{name} is not {encoding} text: it has NUL characters.")
        text.read(head.startswith("\ufeff"))
        yield text
    except UnicodeError as error:
        near = ""  # One stray byte in a long file is found by what stands before it.
        if isinstance(error, UnicodeDecodeError):
            near = f" (at the end of {error.object[max(0, error.start - 20) : error.end]!r})"
        raise WrongEncoding(f"{name} is not {encoding} text{near}.") from error
    finally:
        text.detach()  # Whoever opened `binary` closes it.


def peek(text: IO[str]) -> str:
    start, head = text.tell(), text.read(HEAD_BYTES)
    text.seek(start)
    return head


@contextmanager
def open_bytes(path: str | Path) -> Iterator[IO[bytes]]:
    """A file as it is stored. A pipe is copied first, so that it is seekable too."""
    name, piped = shown(path), path == STANDARD_INPUT
    if piped and sys.stdin is None:
        raise MlxgptError("Standard input is closed. Name a file, or pipe the text in.")
    try:
        with ExitStack() as stack:
            binary: IO[bytes]
            binary = sys.stdin.buffer if piped else stack.enter_context(path_of(path).open("rb"))
            if piped or not binary.seekable():
                with writing_a_copy():
                    copy = stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(binary, copy)
                    copy.seek(0)
                binary = copy
            yield binary
    except FileNotFoundError as error:
        raise MlxgptError(f"{name} does not exist. Check the name and the folder.") from error
    except OSError as error:
        raise MlxgptError(
            f"Cannot read {name}: {error.strerror or error}. Fix it, or leave it out."
        ) from error


def writing_a_copy() -> AbstractContextManager[None]:
    return writing(f"a working copy of the text in {tempfile.gettempdir()}", "set TMPDIR")


def lines_of(text: IO[str], name: str, first: int = 1) -> Iterator[str]:
    """One that is too long is refused. `first` is the number of the next line."""
    for number, line in enumerate(iter(lambda: text.readline(LINE_LIMIT + 1), ""), first):
        if len(line) > LINE_LIMIT:
            raise MlxgptError(
                f"{name}, line {number}: a row may hold {LINE_LIMIT:,} characters at most. "
                "Split it into several."
            )
        yield line
