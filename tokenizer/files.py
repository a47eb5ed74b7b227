"""The two files that a tokenizer is kept in: its own JSON, and merges.bin."""

import json
import os
import struct
from pathlib import Path
from typing import Any, NamedTuple

from .errors import TokenizerError, quote
from .merges import MAX_VOCAB_SIZE, PLAIN_BYTE_ORDER, Pair

FORMAT = 1
MAX_FILE_BYTES = 1 << 25
PAIR = struct.Struct("<ii")


class Definition(NamedTuple):
    """All that makes one tokenizer differ from another. The rest is derived."""

    split: str
    special_tokens: tuple[str, ...]
    byte_order: bytes
    merges: tuple[Pair, ...]


def path_of(name: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111


def write(path: Path, definition: Definition) -> None:
    """Replace the file in one step, so that a failure leaves what was there."""
    data = to_binary(definition) if is_binary(path) else to_json(definition)
    # Beside the target, because a rename is atomic only within one file system.
    target = path.resolve()
    staging = target.parent / f".partial-{os.urandom(8).hex()}"
    try:
        with staging.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        staging.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        staging.unlink(missing_ok=True)


def read(path: Path) -> Definition:
    """What the file says. The tokenizer checks the values, as it does any caller's."""
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise TokenizerError(f"It is larger than any tokenizer ({MAX_FILE_BYTES >> 20} MiB).")
    return from_binary(data) if is_binary(path) else from_json(data)


def is_binary(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def to_binary(definition: Definition) -> bytes:
    lost = {
        "the word split": definition.split != "none",
        "special tokens": bool(definition.special_tokens),
        "another order of the bytes": definition.byte_order != PLAIN_BYTE_ORDER,
    }
    if any(lost.values()):
        names = " or ".join(name for name in lost if lost[name])
        raise TokenizerError(f"A .bin file holds merges alone, not {names}. Save it as .json.")
    return b"".join(PAIR.pack(*pair) for pair in definition.merges)


def from_binary(data: bytes) -> Definition:
    if len(data) % PAIR.size:
        raise TokenizerError(
            f"Its {len(data):,} bytes are not a whole number of {PAIR.size}-byte merges."
        )
    # This many are already too many, so the rest need no memory.
    merges = tuple(PAIR.iter_unpack(data[: MAX_VOCAB_SIZE * PAIR.size]))
    return Definition("none", (), PLAIN_BYTE_ORDER, merges)


def to_json(definition: Definition) -> bytes:
    fields = {"format": FORMAT, **definition._asdict(), "byte_order": list(definition.byte_order)}
    if definition.byte_order == PLAIN_BYTE_ORDER:
        del fields["byte_order"]
    lines = (f'  "{name}": {json.dumps(value)}' for name, value in fields.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def from_json(data: bytes) -> Definition:
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise TokenizerError(
            f"It is not JSON ({error}). A file of bare merges needs a name that ends in .bin."
        ) from None
    if not isinstance(fields, dict) or "format" not in fields:
        raise TokenizerError('It has no "format" number, so this tokenizer did not write it.')
    if (version := fields.pop("format")) != FORMAT:
        newer = isinstance(version, int) and version > FORMAT
        remedy = "Upgrade to a newer release." if newer else "The file is damaged."
        raise TokenizerError(f"Its format is {quote(version)}; this one reads {FORMAT}. {remedy}")
    fields.setdefault("byte_order", list(PLAIN_BYTE_ORDER))
    if unknown := sorted(fields.keys() - Definition._fields):
        raise TokenizerError(f"It has the unknown field {quote(unknown[0])}.")
    byte_order = field(fields, "byte_order", list)
    if not all(type(byte) is int and 0 <= byte <= 255 for byte in byte_order):
        raise TokenizerError('Its "byte_order" must hold numbers from 0 to 255.')
    return Definition(
        field(fields, "split", str),
        tuple(field(fields, "special_tokens", list)),
        bytes(byte_order),
        tuple(field(fields, "merges", list)),
    )


def field(fields: dict[str, Any], name: str, kind: type) -> Any:
    if not isinstance(fields.get(name), kind):
        raise TokenizerError(f'Its "{name}" is missing or of the wrong type.')
    return fields[name]
