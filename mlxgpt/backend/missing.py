"""Say why MLX cannot be imported, and what to do."""

import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mlxgpt.errors import MlxgptError


class MlxMissing(MlxgptError, ImportError):
    """MLX is not installed, or does not load."""


@contextmanager
def explaining_missing_mlx() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        # If MLX's library does not load, the error names the extension module as "core".
        if (error.name or "").partition(".")[0] not in ("mlx", "core"):
            raise
        raise MlxMissing(f"MLX cannot be imported ({error}). {remedy()}") from error


def remedy() -> str:
    if sys.platform == "darwin" and platform.machine() != "arm64":
        return (
            "This Python is built for Intel, and MLX runs on Apple silicon only. On an M1 or "
            "later, remove .venv, install uv or an arm64 Python, and run `make install`."
        )
    package = "mlx" if sys.platform == "darwin" else "mlx[cpu]"
    return (
        "It needs macOS 14 or later, or Linux with glibc 2.35 or later. Install it with: "
        f'{sys.executable} -m pip install "{package}>=0.32.5,<0.33"'
    )
