"""Open a user's file as text, and turn what can go wrong into errors that name it."""

import codecs
import gzip
import io
import json
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, cast

from mlxgpt.errors import MlxgptError
from mlxgpt.paths import path_of, writing

STANDARD_INPUT = "-"
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
HEAD_BYTES = 8192
LINE_LIMIT = 32_000_000  # characters in one row, which has to be held whole


class BinaryFileError(MlxgptError):
    """The file is not text in any encoding. Among other files, it is skipped."""


def shown(path: str | Path) -> str:
    """A file's name for a message, with nothing in it that a terminal would obey."""
    if path == STANDARD_INPUT:
        return "standard input"
    return str(path) if str(path).isprintable() else repr(str(path))


def suffix_of(path: str | Path) -> str:
    """The suffix that tells the format: `.jsonl` for `Notes.JSONL.gz`."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


@contextmanager
def open_text(path: str | Path, encoding: str) -> Iterator[IO[str]]:
    """Open a file or `-`, gzipped or not, as seekable text with no BOM and only LF line ends."""
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise MlxgptError(
            f"{encoding!r} is not a text encoding. Give --encoding a name such as utf-8, utf-16, "
            "cp932 or cp1252."
        ) from None
    name = shown(path)
    try:
        with ExitStack() as stack:
            binary = open_bytes(path, stack)
            check_head(binary.read(HEAD_BYTES), name, encoding)
            binary.seek(0)
            text = stack.enter_context(io.TextIOWrapper(binary, encoding))
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
    except UnicodeError as error:
        # One stray byte in a long file is found by what stands before it.
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" (at the end of {error.object[max(0, error.start - 20) : error.end]!r})"
        raise MlxgptError(
            f"{name} is not {encoding} text{near}. Name its encoding with --encoding, for "
            "example cp932 (Japanese Windows), cp1252 (Western Windows), utf-16 or utf-8."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise MlxgptError(
            f"{name} is a damaged gzip file ({error}). Copy or download it again."
        ) from error
    except FileNotFoundError as error:
        raise MlxgptError(f"{name} does not exist. Check the name and the folder.") from error
    except OSError as error:
        raise MlxgptError(
            f"Cannot read {name}: {error.strerror or error}. Put that right, or leave it out."
        ) from error


def writing_a_copy() -> AbstractContextManager[None]:
    return writing(f"a working copy of the text in {tempfile.gettempdir()}", "set TMPDIR")


def open_bytes(path: str | Path, stack: ExitStack) -> IO[bytes]:
    binary: IO[bytes]
    if path == STANDARD_INPUT:
        if sys.stdin is None:
            raise MlxgptError("Standard input is closed. Name a file, or pipe the text in.")
        binary = sys.stdin.buffer
    else:
        binary = stack.enter_context(path_of(path).open("rb"))
    if path == STANDARD_INPUT or not binary.seekable():
        with writing_a_copy():
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(binary, copy)
        binary = copy
        binary.seek(0)
    is_gzip = binary.read(2) == b"\x1f\x8b"
    binary.seek(0)
    return cast(IO[bytes], gzip.GzipFile(fileobj=binary, mode="rb")) if is_gzip else binary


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
        raise BinaryFileError(f"{name} is a binary file, or has NUL bytes. Save it as plain text.")
    if not any(codecs.lookup(encoding).name.startswith(codec) for codec in wide):
        raise MlxgptError(f"{name} is not {encoding} text. Try --encoding {wide[0]}.")


def reads_as_words(head: bytes, encoding: str) -> bool:
    # Incremental, because the head may end in the middle of a character.
    text = codecs.getincrementaldecoder(encoding)("replace").decode(head)
    letters = "".join(text.split())
    return any(map(str.isascii, text)) and letters.isprintable() and "\ufffd" not in letters


def lines_of(text: IO[str], name: str) -> Iterator[str]:
    """Yield the lines, refusing one that is too long before it fills the memory."""
    for number, line in enumerate(iter(lambda: text.readline(LINE_LIMIT + 1), ""), 1):
        if len(line) > LINE_LIMIT:
            raise MlxgptError(
                f"{name}, line {number}: a row may hold {LINE_LIMIT:,} characters at most. "
                "Split it into several."
            )
        yield line


def json_rows(lines: Iterable[str], name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and the object of each row of a JSON Lines file."""
    for number, line in enumerate(lines, 1):
        # Files that were joined with `cat` keep their BOMs.
        line = line.lstrip("\ufeff")
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            if "\\ud" in line or "\\uD" in line:
                json.dumps(row, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            fault = "an escape stands for half of a character (a lone surrogate)"
        except (ValueError, RecursionError) as error:
            fault = f"this is not JSON ({getattr(error, 'msg', 'too deep or too long')})"
        else:
            if isinstance(row, dict):
                yield number, row
                continue
            fault = "this is not a JSON object"
        if line.startswith("["):
            fault = "this starts a JSON list, which `jq -c '.[]'` turns into JSON Lines"
        raise MlxgptError(
            f"{name}, line {number}: {fault}. Each line must hold one object, such as "
            '{"text": "Hello"}.'
        )


def holds_json_lines(path: str | Path, text: IO[str], field: str | None = None) -> bool:
    """Go by the suffix. Where that does not tell, ask if line 1 is an object (with `field`)."""
    if suffix_of(path) not in (".json", ""):
        return suffix_of(path) in JSON_LINES_SUFFIXES
    start = text.tell()
    line = text.readline(LINE_LIMIT)
    text.seek(start)
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(row, dict) and (field is None or plain_name(field) in map(plain_name, row))


def plain_name(name: str) -> str:
    """A field's or column's name, without the differences that its author did not mean."""
    return "_".join(name.casefold().replace("-", " ").split())
