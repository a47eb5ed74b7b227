"""The one seam between an equation as the model writes it and a device's faster form of it."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import mlx.core as mx

from mlxgpt.backend import cpu, fused, one_token
from mlxgpt.backend.device import on_gpu
from mlxgpt.backend.linux import tune

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# "fused" is what a GPU takes. It runs on the CPU too, which is how it is tested there.
FORMS: dict[str, dict[str, Callable[..., mx.array]]] = {
    "written": {},
    "fused": fused.EQUATIONS,
    "one token": one_token.EQUATIONS,
    "cpu": cpu.EQUATIONS,
}
_chosen: ContextVar[str | None] = ContextVar("form", default=None)


def current_form() -> str:
    if on_gpu():
        return _chosen.get() or "fused"
    return _chosen.get() or ("written" if tune().why_slow else "cpu")


def sampling_form(tokens: int) -> str:
    """The form in which to read this many new tokens of one text."""
    return "one token" if tokens == 1 else current_form()


@contextmanager
def use_form(name: str) -> Iterator[None]:
    """Build graphs in this form. Only "written" shows a tap what happens inside an equation."""
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def has_faster_form(written: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let the current form's function of the same name stand in for this one."""

    @functools.wraps(written)
    def equation(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        chosen = FORMS[current_form()].get(written.__name__, written)
        return chosen(*args, **kwargs)  # type: ignore[return-value]

    return equation
