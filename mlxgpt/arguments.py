"""Take a public function's arguments as notebooks give them, and refuse those of a wrong type."""

import difflib
import functools
import inspect
import os
import warnings
from collections import abc
from collections.abc import Callable, Iterable
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np

from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, Notify, raise_warning

Function = TypeVar("Function", bound=Callable[..., Any])

WORDS = {str: "a string", int: "a whole number", float: "a number", bool: "True or False"}
WORDS |= {Path: "a path", abc.Callable: "a function", abc.Mapping: "a dictionary"}  # type: ignore[dict-item]
LISTS = (list, tuple, abc.Sequence, abc.Iterable)


def plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, also inside a list."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    return Path(value) if isinstance(value, os.PathLike) else value


def is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | abc.Mapping)


def fits(value: object, kind: Any) -> bool:
    origin = get_origin(kind) or kind
    if origin is UnionType:
        return any(fits(value, option) for option in get_args(kind))
    if origin in LISTS:  # An iterator's items cannot be looked at without using it up.
        items = value if isinstance(value, abc.Collection) else ()
        return is_list(value) and all(fits(item, get_args(kind)[0]) for item in items)
    return kind is Any or isinstance(value, {float: int | float, bool: int}.get(origin, origin))


def in_words(kind: Any) -> str:
    origin = get_origin(kind) or kind
    if origin is UnionType:
        return " or ".join(in_words(option) for option in get_args(kind) if option is not NoneType)
    if origin in LISTS:
        return f"a list, each item {in_words(get_args(kind)[0])}"
    return WORDS.get(origin, f"a {origin.__name__}")


def require_type(name: str, value: object, kind: Any) -> None:
    if not fits(value, kind):
        raise MlxgptError(f"{name} is {value!r:.60}. Give {in_words(kind)}.")


def also_warning(note: Notify) -> Notify:
    def tell(text: str) -> None:
        note(text)
        if isinstance(text, Caution):
            raise_warning(text)

    return tell


def checked(function: Function) -> Function:
    """Hold arguments to their annotations. Where several may be given, a list of them will do.

    A warning that the function gives its `note` is also raised through `warnings`.
    """
    signature, hints = (
        inspect.signature(function),
        functools.cache(lambda: get_type_hints(function)),
    )

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        bound = signature.bind(*map(plain, arguments), **{k: plain(v) for k, v in options.items()})
        for name, value in bound.arguments.items():
            parameter, kind = signature.parameters[name], hints().get(name, Any)
            if parameter.kind is parameter.VAR_POSITIONAL:
                items = [plain(each) for v in value for each in (v if is_list(v) else [v])]
                if value and not items:
                    raise MlxgptError(f"The list of {name} is empty. Name at least one.")
                for item in items:
                    require_type(f"One of the {name}", item, kind)
                bound.arguments[name] = items
            elif value is not None or parameter.default is parameter.empty:
                require_type(name, value, kind)
        if "note" in signature.parameters:
            note = bound.arguments.get("note") or signature.parameters["note"].default
            bound.arguments["note"] = note if note is warnings.warn else also_warning(note)
        return function(*bound.args, **bound.kwargs)

    return cast(Function, call)


def nearest(name: str, known: Iterable[str]) -> str:
    """A suggestion to put after a message, if any name is near."""
    return "".join(
        f" Did you mean {near}?" for near in difflib.get_close_matches(name, [*known], 1)
    )
