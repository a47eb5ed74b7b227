"""Why a file is not read, and the record of what was left out."""

import importlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mlxgpt.errors import MlxgptError
from mlxgpt.extras import install_line
from mlxgpt.messages import counted, first_few

NEEDS_EXTRA = "unopened document"
NAMES_SHOWN = 20  # where the user has something to do about them


class UnusableFile(MlxgptError):
    """An error for a file that is needed. Among other files, it is skipped as this `kind`."""

    def __init__(self, kind: str, message: str, remedy: str = "") -> None:
        super().__init__(f"{message} {remedy}".strip())
        self.kind, self.remedy = kind, remedy


def extra_module(module: str, name: str) -> Any:
    """A module of the `documents` extra, which the file `name` needs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        remedy = f"To read such files, run: {install_line('documents')}"
        raise UnusableFile(NEEDS_EXTRA, f"{name} needs another package.", remedy) from None


@contextmanager
def parsing(name: str) -> Iterator[None]:
    """Around a library's work on a file. For a damaged one, each raises errors of many types."""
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


class Tally:
    """The names of what was skipped, by kind, and of the files that a remark is about."""

    def __init__(self) -> None:
        self.skipped: defaultdict[str, list[str]] = defaultdict(list)
        self.remedies: dict[str, str] = {}
        self.remarks: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)

    def skip(self, kind: str, name: str, remedy: str = "") -> None:
        self.skipped[kind].append(name)
        self.remedies[kind] = remedy

    def remark(self, before: str, name: str, after: str) -> None:
        """A sentence about a file. Files with the same sentence share one line."""
        self.remarks[before, after][name] = None

    def skip_lines(self) -> list[str]:
        lines = []
        for kind, names in self.skipped.items():
            few = first_few(names, NAMES_SHOWN if "document" in kind else 3)
            lines.append(f"Skipped {counted(len(names), kind)} ({few}). {self.remedies[kind]}")
        return [line.strip() for line in lines]

    def remark_lines(self) -> list[str]:
        return [f"{a}{first_few(list(names))}{b}" for (a, b), names in self.remarks.items()]
