"""Call the library that reads a format, and turn its failures into errors that name the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mlxgpt.errors import MlxgptError
from mlxgpt.extras import needing


class UnusableFile(MlxgptError):
    """An error for a file that was named. In a folder, the file is skipped as this `kind`."""

    def __init__(self, kind: str, message: str, remedy: str = "") -> None:
        super().__init__(f"{message} {remedy}".strip())
        self.kind, self.remedy = kind, remedy


class NotUnderstood(MlxgptError):
    """It is in doubt what to learn from a file. The message has the option that settles it."""


class UnknownColumns(NotUnderstood):
    """None of a table's columns is one to learn from."""


def library(module: str, name: str) -> Any:
    """A module of the `documents` extra, which the file `name` needs."""
    return needing(module, "documents", name)


@contextmanager
def parsing(name: str) -> Iterator[None]:
    """Wrap a library's work on a file. For a damaged one, each raises errors of many types."""
    try:
        yield
    except MlxgptError:
        raise
    except Exception as error:
        raise UnusableFile(
            "damaged or locked file",
            f"{name} is damaged, or is locked by a password ({str(error)[:100]}).",
            "Save it again, without a password or copy protection.",
        ) from error
