"""Counts, sizes and times in words, and the callback that is told such lines."""

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from traceback import walk_stack

from mlxgpt.errors import MlxgptWarning

Notify = Callable[[str], None]  # is given each line that a command would print as a note

MINUTE, HOUR, DAY, YEAR = 60, 3600, 86_400, 365.25 * 86_400


class Caution(str):
    """A note that is a warning: the result may not be what the user takes it for."""


def raise_warning(text: str) -> None:
    """Through `warnings`, as from the line of the user's program that called mlxgpt."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    level = next((n for n, name in enumerate(names, 1) if not name.startswith("mlxgpt.")), 1)
    warnings.warn(text, MlxgptWarning, stacklevel=level)


def ignore(event: object) -> None:
    """The callback of a caller who gave none."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], shown: int = 3) -> str:
    """For example `a, b, c and 2 more`."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def size_in_words(count: float) -> str:
    """Bytes, in powers of 1,000 as Apple counts them."""
    units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    name, size = next((unit for unit in units if count >= unit[1]), units[-1])
    return f"{count / size:,.{0 if count >= 100 * size else 1}f} {name}"


def time_in_words(seconds: float) -> str:
    units = (("years", YEAR), ("days", DAY), ("hours", HOUR), ("minutes", MINUTE), ("seconds", 1))
    name, size = next((unit for unit in units if seconds >= 1.5 * unit[1]), units[-1])
    return f"{seconds / size:,.{0 if seconds >= 10 * size else 1}f} {name}"


def settings_in_words(settings: Mapping[str, object]) -> str:
    def shown(value: object) -> str:
        if isinstance(value, list | tuple):
            return ",".join(map(shown, value))
        if isinstance(value, str) and value.startswith("/"):
            return "/".join(part for part in Path(value).parts[-3:] if part != "checkpoints")
        return f"{value:g}" if isinstance(value, float) else str(value)

    return " ".join(
        f"{name.replace('_', '-')}={shown(value)}"
        for name, value in settings.items()
        if value not in (None, "", [], ())
    )
