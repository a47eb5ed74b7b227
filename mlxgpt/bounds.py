"""Refuse a setting that is out of its bounds, with a message that gives them."""

import math
from typing import cast

from mlxgpt.errors import MlxgptError

MOST_DIGITS = 30  # in a whole number, so that arithmetic on it cannot overflow a float


def require(name: str, value: object, low: float, high: float = math.inf, kind: type = int) -> None:
    """Refuse a setting that is not a number of this kind from `low` to `high`."""
    shown, bounds = "", f"of {low:,} or more" if high == math.inf else f"from {low:,} to {high:,}"
    if type(value) is int and abs(value) >= 10**MOST_DIGITS:
        shown = f"over {MOST_DIGITS} digits long"
        bounds += f", with {MOST_DIGITS} digits at most" if high == math.inf else ""
    elif type(value) in (int, kind) and low <= cast(float, value) <= high and value != math.inf:
        return
    number = "a whole number" if kind is int else "a number"
    raise MlxgptError(
        f"{name.replace('_', '-')} is {shown or repr(value)}. Give {number} {bounds}."
    )


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise MlxgptError(f"{name} is {value!r}. Choose from {', '.join(choices)}.")
