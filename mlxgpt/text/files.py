"""Open a user's file as text, and turn what can go wrong into errors that name it."""

import codecs
import io
import math
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from mlxgpt.errors import MlxgptError
from mlxgpt.paths import path_of, writing
from mlxgpt.text import archives
from mlxgpt.text.options import require_encoding
from mlxgpt.text.skipping import UnusableFile

STANDARD_INPUT = "-"
HEAD_BYTES = 8192
LINE_LIMIT = 32_000_000  # characters in one row, which has to be held whole

_pipe_copies: ContextVar[dict[str, IO[bytes]]] = ContextVar("pipe_copies")


class WrongEncoding(MlxgptError):
    """`fault` names the file. `stated` is the encoding that its first bytes show, if any."""

    def __init__(self, fault: str, stated: str = "") -> None:
        remedy = (
            "Name its encoding with --encoding, for example cp932 (Japanese Windows), cp1252 "
            "(Western Windows), utf-16 or utf-8."
        )
        super().__init__(f"{fault} {f'Try --encoding {stated}.' if stated else remedy}")
        self.fault, self.stated = fault, stated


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
    """Open a file or `-`, compressed or not, as seekable text with no BOM and only LF line ends."""
    with open_content(path) as binary, decoded(binary, shown(path), encoding) as text:
        yield text


@contextmanager
def open_content(path: str | Path) -> Iterator[IO[bytes]]:
    """A file's bytes once decompressed, or those of the only file in a zip."""
    name = shown(path)
    with open_bytes(path) as packed:
        if not str(path).lower().endswith(".zip"):
            yield archives.decompressed(packed, name)
            return
        archive = archives.open_zip(packed, name)
        if len(members := archives.members_of(archive)) != 1:
            remedy = "Unpack it, and name the file to read."
            raise UnusableFile("zip", f"{name} holds {len(members):,} files.", remedy)
        yield archives.open_member(archive, members[0], name)


@contextmanager
def decoded(binary: IO[bytes], name: str, encoding: str) -> Iterator[IO[str]]:
    require_encoding(encoding)
    check_head(binary.read(HEAD_BYTES), name, encoding)
    binary.seek(0)
    text = io.TextIOWrapper(binary, encoding)
    try:
        if text.read(1) != "\ufeff":
            text.seek(0)
        yield text
    except UnicodeError as error:
        # One stray byte in a long file is found by what stands before it.
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" (at the end of {error.object[max(0, error.start - 20) : error.end]!r})"
        raise WrongEncoding(f"{name} is not {encoding} text{near}.") from error
    finally:
        text.detach()  # Whoever opened `binary` closes it.


@contextmanager
def open_bytes(path: str | Path) -> Iterator[IO[bytes]]:
    """A file as it is stored. A pipe is copied first, so that it is seekable too."""
    name, copies = shown(path), _pipe_copies.get(None)
    try:
        with ExitStack() as stack:
            if not (binary := (copies or {}).get(str(path))):
                piped = path == STANDARD_INPUT
                binary = (
                    standard_input() if piped else stack.enter_context(path_of(path).open("rb"))
                )
                if piped or not binary.seekable():
                    binary = copy_of(binary)
                    if copies is None:
                        stack.enter_context(binary)
                    else:
                        copies[str(path)] = binary
            binary.seek(0)
            yield binary
    except FileNotFoundError as error:
        raise MlxgptError(f"{name} does not exist. Check the name and the folder.") from error
    except OSError as error:
        raise MlxgptError(
            f"Cannot read {name}: {error.strerror or error}. Put that right, or leave it out."
        ) from error


@contextmanager
def rereading_pipes() -> Iterator[None]:
    """Within this, a pipe can be opened again: first to see what it holds, then to read it."""
    token = _pipe_copies.set(copies := dict[str, IO[bytes]]())
    try:
        yield
    finally:
        _pipe_copies.reset(token)
        for copy in copies.values():
            copy.close()


def standard_input() -> IO[bytes]:
    if sys.stdin is None:
        raise MlxgptError("Standard input is closed. Name a file, or pipe the text in.")
    return sys.stdin.buffer


def copy_of(pipe: IO[bytes]) -> IO[bytes]:
    with writing_a_copy(), ExitStack() as on_failure:
        copy = on_failure.enter_context(tempfile.TemporaryFile())
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        on_failure.pop_all()
    return copy


def writing_a_copy() -> AbstractContextManager[None]:
    return writing(f"a working copy of the text in {tempfile.gettempdir()}", "set TMPDIR")


def check_head(head: bytes, name: str, encoding: str) -> None:
    """Refuse a binary file. NUL bytes mark one, as they do for git, but UTF-16 has them too."""
    if b"\0" not in head and not head.startswith(b"%PDF-"):
        return
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        wide = ["utf-32"]
    elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        wide = ["utf-16"]
    else:
        wide = [codec for codec in ("utf-16-le", "utf-16-be") if reads_as_words(head, codec)]
    if not wide:
        fault = f"{name} is a binary file, or has NUL bytes. Save it as plain text."
        raise UnusableFile("binary file", fault)
    if not any(codecs.lookup(encoding).name.startswith(codec) for codec in wide):
        raise WrongEncoding(f"{name} is not {encoding} text.", wide[0])


def reads_as_words(head: bytes, encoding: str) -> bool:
    # Incremental, because the head may end in the middle of a character.
    text = codecs.getincrementaldecoder(encoding)("replace").decode(head)
    letters = "".join(text.split())
    return any(map(str.isascii, text)) and letters.isprintable() and "\ufffd" not in letters


def lines_of(text: IO[str], name: str, enough: float = math.inf) -> Iterator[str]:
    """Yield lines until they hold `enough` characters. One that is too long is refused."""
    for number, line in enumerate(iter(lambda: text.readline(LINE_LIMIT + 1), ""), 1):
        if len(line) > LINE_LIMIT:
            raise MlxgptError(
                f"{name}, line {number}: a row may hold {LINE_LIMIT:,} characters at most. "
                "Split it into several."
            )
        yield line
        if (enough := enough - len(line)) <= 0:
            return
