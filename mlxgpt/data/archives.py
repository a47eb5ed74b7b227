"""Open compressed files and zip archives, and refuse those that expand too far."""

import re
import shutil
import sys
import tempfile
import zipfile
from importlib import import_module
from typing import IO

from mlxgpt.data.libraries import UnusableFile, library, parsing
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import size_in_words

SUFFIXES = (".gz", ".xz", ".bz2", ".zst", ".zstd", ".zip")
# Each format's first bytes, and the module whose `open` reads it.
FORMATS = {
    "gzip": (rb"\x1f\x8b", "gzip"),
    "xz": (rb"\xfd7zXZ\x00", "lzma"),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "bz2"),
    "zstd": (
        rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",
        "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
    ),
}
# Text compresses to between a third and a tenth. An archive that passes both limits is refused.
MOST_EXPANSION, ALWAYS_ALLOWED = 100, 100_000_000
BLOCK_BYTES = 1 << 22


def decompressed(packed: IO[bytes], name: str) -> IO[bytes]:
    """The file's content, whether it is compressed or not. Its first bytes tell."""
    head = packed.read(10)
    packed.seek(0)
    kind = next((kind for kind, (magic, _) in FORMATS.items() if re.match(magic, head)), None)
    if kind is None:
        return packed
    module = FORMATS[kind][1]
    try:
        codec = library(module, name) if "backports" in module else import_module(module)
    except ImportError:
        remedy = f"This Python was built without {module}, so unpack it first."
        raise UnusableFile(f"{kind} file", f"Cannot open {name}.", remedy) from None
    content: IO[bytes] = codec.open(packed)
    # A first pass keeps nothing, so that a refusal costs no memory or disk, and little time.
    size = 0
    try:
        while block := content.read(BLOCK_BYTES):
            require_room(name, packed.tell(), size := size + len(block))
    except MlxgptError:
        raise
    except Exception as error:  # Each module has errors of its own.
        raise MlxgptError(
            f"{name} is a damaged {kind} file ({error}). Copy or download it again."
        ) from error
    content.seek(0)
    return content


def open_zip(packed: IO[bytes], name: str) -> zipfile.ZipFile:
    """`zipfile` reads no more of a member than its stated size, so the sizes can be trusted."""
    with parsing(name):
        archive = zipfile.ZipFile(packed)
    require_room(name, packed.seek(0, 2), sum(member.file_size for member in archive.infolist()))
    return archive


def members_of(archive: zipfile.ZipFile) -> list[str]:
    """The files in the order of a folder's, without the copies of metadata that macOS adds."""
    names = (name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$|^$", name))
    return sorted(names, key=lambda name: name.split("/"))


def open_member(archive: zipfile.ZipFile, member: str, name: str) -> IO[bytes]:
    """It is checked beforehand, so that damage shows before any of its text is used."""
    with parsing(name), archive.open(member) as content:
        while content.read(BLOCK_BYTES):
            pass
    return archive.open(member)


def require_room(name: str, packed: int, expanded: int) -> None:
    if expanded > max(MOST_EXPANSION * packed, ALWAYS_ALLOWED):
        raise MlxgptError(
            f"{name} expands to over {size_in_words(ALWAYS_ALLOWED)} and over {MOST_EXPANSION} "
            "times its size, which text does not. Leave it out or, if it is meant, unpack it."
        )
    if expanded > (free := shutil.disk_usage(folder := tempfile.gettempdir()).free):
        raise MlxgptError(
            f"{name} expands to more than the {size_in_words(free)} that are free in {folder}, "
            "where a working copy of the text goes. Make room there, or set TMPDIR."
        )
