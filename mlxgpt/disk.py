"""Write files so that a crash leaves either the old state or the new."""

import fcntl
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlxgpt.errors import MlxgptError

PARTIAL = ".partial-"  # readers skip such names, and the next holder of the lock deletes them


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
def new_file(target: Path) -> Iterator[Path]:
    """Yield a path that becomes `target` only once the file is on disk."""
    staging = partial_beside(target)
    try:
        yield staging
        flush_to_disk(staging)
        staging.replace(target)
        flush_to_disk(target.parent)
    finally:
        staging.unlink(missing_ok=True)


@contextmanager
def new_directory(target: Path) -> Iterator[Path]:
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
