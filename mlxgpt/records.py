"""JSON files with a format number and a checksum, and the typed values that they hold."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from io import BufferedReader
from pathlib import Path
from typing import Any, ClassVar, Self, get_type_hints

import msgspec

from mlxgpt.bounds import MOST_DIGITS
from mlxgpt.disk import new_file
from mlxgpt.errors import MlxgptError

RECORD_LIMIT = 16 << 20  # bytes
Json = dict[str, Any]
field_types: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


class Damaged(MlxgptError):
    """A stored file is missing or is not what was written. Its argument is the cause alone."""

    def __str__(self) -> str:
        return f"{self.args[0]} Restore it from a copy."


def to_json(value: Any) -> Json:
    """A dataclass as a dictionary, without the fields that are None."""
    return asdict(value, dict_factory=lambda items: {k: v for k, v in items if v is not None})


def from_json(kind: Any, value: Any, name: str = "", strict: bool = True) -> Any:
    """The value as the annotated type, or a TypeError that names the field that is not.

    A dataclass ignores keys that it has no field for, so later versions may add some. Unless
    `strict`, "5" will do for a number, and 1 for true.
    """
    try:
        return msgspec.convert(value, kind, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        field = re.search(r"\$\.(?:\S*\.)?(\w+)|field `(\w+)", str(error))
        raise TypeError(field[1] or field[2] if field else name) from error


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def usual_checksum(record: Json) -> Json:
    return {"sha256": digest_of(record)}


def write_record(
    path: Path,
    content: Json,
    checksum: Callable[[Json], Json] = usual_checksum,
    format: int = 1,
    limit: int = RECORD_LIMIT,
) -> None:
    """Replace a JSON file in one step."""
    record = json.loads(json.dumps({"format": format, **content}))  # as it will be read back
    text = json.dumps(record | checksum(record), indent=2) + "\n"
    if len(text) > limit:
        raise MlxgptError(f"{path.name} would be too long. Name folders instead of their files.")
    with new_file(path) as staging:
        staging.write_text(text)


def read_record(
    path: Path,
    kind: Any,
    checksum: Callable[[Json], Json] = usual_checksum,
    format: int = 1,
    limit: int = RECORD_LIMIT,
) -> Any:
    """What `write_record` wrote, as this type. `format` is the newest that such a file has."""

    def whole_number(digits: str) -> int:
        if len(digits) > MOST_DIGITS:
            raise ValueError
        return int(digits)

    def finite(digits: str) -> float:
        if not math.isfinite(number := float(digits)):
            raise ValueError
        return number

    try:
        with reading(path) as file:
            content = file.read(min(path.stat().st_size, limit))
        parsed = json.loads(
            content, parse_int=whole_number, parse_float=finite, parse_constant=finite
        )
        record = from_json(Json, parsed)
        if from_json(int, record.get("format")) > format:
            raise MlxgptError(f"{path} was written by a newer mlxgpt. Upgrade mlxgpt to open it.")
        stated = {key: record.pop(key, None) for key in checksum({})}
        if record["format"] < 1 or stated != checksum(record):
            raise ValueError
        return from_json(kind, record)
    except (TypeError, ValueError, RecursionError) as error:
        raise Damaged(f"{path} is damaged or was edited.") from error


@contextmanager
def reading(path: Path) -> Iterator[BufferedReader]:
    """Open a stored file. One that cannot be read counts as damaged."""
    try:
        if not path.is_file():
            raise Damaged(f"{path} is missing.")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise Damaged(f"{path} cannot be read: {error.strerror}.") from error


def describe_file(path: Path) -> Json:
    with reading(path) as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return {"bytes": file.tell(), "sha256": digest}


@dataclass(frozen=True)
class Manifest:
    """The record that describes a folder and lists the SHA-256 of its other files.

    It is written last, so a folder without one is unfinished. Subclasses add the fields.
    """

    FILE: ClassVar[str]
    checksum = staticmethod(usual_checksum)

    def entry(self, name: str) -> Json:
        """What `describe_file` must say of this file."""
        raise NotImplementedError

    def write(self, folder: Path) -> None:
        write_record(folder / self.FILE, to_json(self), self.checksum)

    @classmethod
    def read(cls, folder: Path) -> Self:
        manifest: Self = read_record(folder / cls.FILE, cls, cls.checksum)
        return manifest

    def verified(self, path: Path) -> Path:
        entry = self.entry(path.name)
        if any(entry.get(key, value) != value for key, value in describe_file(path).items()):
            raise Damaged(f"{path} is damaged, or was edited or swapped.")
        return path
