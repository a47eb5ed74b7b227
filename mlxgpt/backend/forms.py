"""Choose between an equation as it is written and a device's faster form of it."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import mlx.core as mx

from mlxgpt.backend.device import on_gpu
from mlxgpt.backend.edits import is_edited
from mlxgpt.backend.linux import tune

Equation = Callable[..., Any]
Form = Mapping[str, Equation]  # by the equation's name; one that is missing runs as written
Written = TypeVar("Written", bound=Equation)

# "fused" is for a GPU, and "one_token" for sampling one text there. "cpu" is for tuned Linux, and
# "decoding" for sampling there. All of them run on a CPU, which is how they are tested.
FORMS: dict[str, dict[str, Equation]] = {
    name: {} for name in ("written", "fused", "one_token", "cpu", "decoding")
}
BUILT_ON = {"one_token": "fused", "decoding": "cpu"}
EDITED: set[str] = set()  # the equations that have lost their faster forms to an edit
_chosen: ContextVar[Form | None] = ContextVar("form", default=None)


def faster_forms(**forms: Equation) -> Callable[[Written], Written]:
    """Name the functions that run in place of this one, for as long as it is as released.

    After an edit to it, or to anything that it uses, they compute something else, and are dropped.
    """

    def decorate(written: Written) -> Written:
        name = written.__name__
        inherited = {form: forms[base] for form, base in BUILT_ON.items() if base in forms}
        FORMS["written"][name] = written
        EDITED.discard(name)  # A notebook may be reloading the file.
        if is_edited(written.__module__, name):
            EDITED.add(name)
        for form, faster in (inherited | forms).items():
            FORMS[form][name] = written if name in EDITED else faster

        @functools.wraps(written)
        def equation(*arguments: Any, **named: Any) -> Any:
            return current_form().get(name, FORMS["written"][name])(*arguments, **named)

        return cast(Written, equation)

    return decorate


def current_form(decoding: int = 0) -> Form:
    """`decoding` promises a single new position, in each of so many texts, and no gradient."""
    if not on_gpu() and tune().variables:
        return _chosen.get() or FORMS["decoding" if decoding else "cpu"]
    usual = "fused" if on_gpu() else "written" if tune().why_slow else "cpu"
    return _chosen.get() or FORMS["one_token" if decoding == 1 else usual]


@contextmanager
def use_form(form: Form) -> Iterator[None]:
    token = _chosen.set(form)
    try:
        yield
    finally:
        _chosen.reset(token)


def as_written() -> AbstractContextManager[None]:
    """Within this block, run the equations as they are written, and none of the faster forms."""
    return use_form(FORMS["written"])


def as_written_flag() -> str:
    """What a suggested command needs, to compute what this one does."""
    return " --as-written" if _chosen.get() is FORMS["written"] else ""


def held_as(stored: mx.Dtype) -> mx.Dtype:
    """The precision for weights that come in this one.

    A CPU has no fast 16-bit products, and the written equations would overflow float16.
    """
    half = stored == mx.bfloat16 or (stored == mx.float16 and not EDITED)
    return stored if half and on_gpu() and not as_written_flag() else mx.float32
