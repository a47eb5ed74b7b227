"""Paths as users type them and as messages name them, and the cache folder."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlxgpt.errors import MlxgptError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)  # NumPy's short write has no errno.
NO_RIGHT = (errno.EACCES, errno.EPERM, errno.EROFS)
HUB_CACHE = re.compile(r".*/models--([^/]+?)--([^/]+)/snapshots/[^/]+")


def path_of(name: str | Path) -> Path:
    """With `~` expanded. `Path.expanduser` would raise for a file that is named `~draft`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def cache_folder() -> Path:
    """~/Library/Caches/mlxgpt on macOS and ~/.cache/mlxgpt on Linux, or under XDG_CACHE_HOME."""
    from platformdirs import user_cache_path  # Late, because most commands on a Mac do without it.

    return user_cache_path("mlxgpt")


def model_name(folder: Path) -> str:
    """The folder or, if it is in the hub's cache, the name that it was downloaded by."""
    found = HUB_CACHE.fullmatch(str(folder))
    return "/".join(found.groups()) if found else str(folder)


@contextmanager
def writing(path: str | Path, otherwise: str = "choose another place with --out") -> Iterator[None]:
    """Report a failed write by `path`, since the system would name a temporary file, or none."""
    try:
        yield
    except OSError as error:
        remedy = "Make it writable" if error.errno in NO_RIGHT else "Check the path"
        remedy = "Make room there" if error.errno in NO_ROOM else remedy
        raise MlxgptError(
            f"Cannot write {path}: {error.strerror or error}. {remedy}, or {otherwise}."
        ) from error
