"""Write files so that a crash leaves either the old state or the new, and read them back."""

import fcntl
import hashlib
import json
import math
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

from mlxgpt.config import MOST_DIGITS
from mlxgpt.errors import MlxgptError

FORMAT = 1
PARTIAL = ".partial-"  # readers skip such names, and the next holder of the lock deletes them
RECORD_LIMIT = 16 << 20  # bytes


class Damaged(MlxgptError):
    """A stored file is missing or is not what was written. Its argument is the cause alone."""

    def __str__(self) -> str:
        return f"{self.args[0]} Restore it from a copy."


def partial_beside(target: Path) -> Path:
    """Beside the target, because a rename is atomic only within one file system."""
    return target.with_name(PARTIAL + uuid.uuid4().hex)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # On macOS, fsync leaves the data in the drive's own cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # type: ignore[attr-defined,unused-ignore]
    except (AttributeError, OSError):
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def path_of_open(descriptor: int) -> Path:
    """Where an open file or folder is now."""
    if sys.platform == "darwin":
        found = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
        return Path(os.fsdecode(found.partition(b"\0")[0]))
    return Path(f"/proc/self/fd/{descriptor}").readlink()


def is_open_as(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False


@contextmanager
def publish_directory(target: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `target` only once all its files are on disk."""
    if target.exists():
        raise MlxgptError(f"{target} already exists, and is never overwritten. Name a new folder.")
    staging = partial_beside(target)
    staging.mkdir()
    try:
        yield staging
        for path in [*staging.iterdir(), staging]:
            flush_to_disk(path)
        staging.rename(target)
        flush_to_disk(target.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def remove_directory(folder: Path) -> None:
    """Rename first, so that no reader finds half a folder."""
    shutil.rmtree(folder.rename(partial_beside(folder)), ignore_errors=True)


def as_stored(value: object) -> Any:
    """The value as it comes back from JSON, where tuples are lists and keys are strings."""
    return json.loads(json.dumps(value))


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_record(path: Path, content: dict[str, Any]) -> None:
    """Replace a JSON file in one step. It gets a format number, and a checksum to show edits."""
    record = as_stored({"format": FORMAT, **content})
    text = json.dumps(record | {"sha256": digest_of(record)}, indent=2) + "\n"
    if len(text) > RECORD_LIMIT:
        raise MlxgptError(f"{path.name} would be too long. Name folders instead of their files.")
    draft = partial_beside(path)
    try:
        draft.write_text(text)
        flush_to_disk(draft)
        draft.replace(path)
        flush_to_disk(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def reading(path: Path) -> Iterator[BufferedReader]:
    """Open a stored file. One that the disk cannot deliver is as good as damaged."""
    try:
        if not path.is_file():
            raise Damaged(f"{path} is missing.")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise Damaged(f"{path} cannot be read: {error.strerror}.") from error


def read_record(path: Path, **fields: type) -> dict[str, Any]:
    """What `write_record` wrote, which must have these fields of these types."""
    damaged = Damaged(f"{path} is damaged or was edited.")

    def whole_number(digits: str) -> int:
        if len(digits) > MOST_DIGITS:
            raise damaged
        return int(digits)

    try:
        with reading(path) as file:
            record = json.loads(file.read(RECORD_LIMIT), parse_int=whole_number)
        if not has_fields(record, format=int) or record["format"] < 1:
            raise damaged
        if record["format"] > FORMAT:
            raise MlxgptError(f"{path} was written by a newer mlxgpt. Upgrade mlxgpt to open it.")
        if record.pop("sha256", None) != digest_of(record) or not has_fields(record, **fields):
            raise damaged
    except (ValueError, RecursionError) as error:
        raise damaged from error
    return dict(record)


def has_fields(value: object, **fields: type) -> bool:
    return isinstance(value, dict) and all(type(value.get(n)) is fields[n] for n in fields)


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
