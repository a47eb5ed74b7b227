"""What programs may rely on. A line of surface.txt may be added, but never changed or removed.

A function that gains an optional parameter gets a second line. `python tests/test_surface.py`
prints the surface as it is now.
"""

import dataclasses
import inspect
import re
from pathlib import Path

import click

import mlxgpt
import tokenizer
from mlxgpt.cli import main, translate
from mlxgpt.explorer.server import ROUTES
from mlxgpt.server.requests import API_ROUTES

PINNED = Path(__file__).with_name("surface.txt")
DOCS = Path(__file__).parent.parent / "docs"
# The rest of this class is for the commands.
MODEL_MEMBERS = ["config", "generate", "logits", "source", "step", "stream", "tokenizer"]
MODEL_MEMBERS += ["activations", "embed", "score"]


def call(name, function):
    def bare(parameter):
        default = parameter.default
        if callable(default) and default is not parameter.empty:
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = map(bare, inspect.signature(function).parameters.values())
    return f"{name}{inspect.Signature(parameters)}".replace("Ellipsis", "...")


def members(kind):
    if kind is mlxgpt.LanguageModel:
        return MODEL_MEMBERS
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return sorted(name for name in {*vars(kind), *fields} if not name.startswith("_"))


def python_surface(package):
    for name in package.__all__:
        value, name = getattr(package, name), f"{package.__name__}.{name}"
        yield call(name, value) if inspect.isfunction(value) else name
        for member in members(value) if inspect.isclass(value) else []:
            found = getattr(value, member, None)
            yield call(f"{name}.{member}", found) if callable(found) else f"{name}.{member}"


def commands(command=main, words="mlxgpt"):
    yield words, command
    if command is translate.command:  # It is no group, so that it can take any sentence.
        yield f"{words} train", translate.train
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), f"{words} {name}")


def command_surface():
    for words, command in commands():
        yield words
        for parameter in command.params:
            names = "/".join(parameter.opts + parameter.secondary_opts)
            kind = "|".join(map(str, getattr(parameter.type, "choices", [parameter.type.name])))
            many = "..." * (parameter.multiple or parameter.nargs == -1)
            yield f"{words} {names} <{kind}>{many}"


def surface():
    routes = [f"route {method} {path}" for method, path in ROUTES]
    routes += [f"route {method} {path}" for path, method in API_ROUTES.items()]
    return [*python_surface(mlxgpt), *python_surface(tokenizer), *command_surface(), *routes]


def test_the_surface_is_the_pinned_one():
    now, pinned = set(surface()), set(PINNED.read_text(encoding="utf-8").splitlines())
    assert now - pinned == set()
    assert [old for old in pinned - now if not any(extends(new, old) for new in now)] == []


def extends(new, old):
    """Whether a signature is an older one with optional parameters added at its end.

    An option may also gain choices, after those that it had.
    """
    if old.endswith(">") and "|" in old:
        return new.startswith(old[:-1] + "|")
    return bool(re.fullmatch(re.escape(old[:-1]) + r"(, \*)?(, \w+=[^,]+)+\)", new))


def test_only_optional_parameters_at_the_end_extend_a_signature():
    assert extends("f(a, b=1, *, c=None)", "f(a, b=1)")
    assert extends("--x <a|b|c>", "--x <a|b>") and not extends("--x <a|c>", "--x <a|b>")
    for new in ("f(a, b=1, c)", "f(a, c=0, b=1)", "f(a, b=2, c=0)", "f(a)", "g(a, b=1, c=0)"):
        assert not extends(new, "f(a, b=1)")


def test_the_references_name_all_of_it():
    api, reference = ((DOCS / name).read_text("utf-8") for name in ("api.md", "commands.md"))
    # The name that each piece of code opens with. In prose, "train" or "step" is just a word.
    named = set(re.findall(r"`(?:with )?(?:mlxgpt\.)?(\w+)(?:\([^`]*)?`", api))
    kinds = [value for name in mlxgpt.__all__ if inspect.isclass(value := getattr(mlxgpt, name))]
    assert {*mlxgpt.__all__, *(name for kind in kinds for name in members(kind))} - named == set()
    for name in mlxgpt.__all__:
        if inspect.isfunction(function := getattr(mlxgpt, name)):
            written = re.search(rf"`(?:with )?(?:mlxgpt\.)?{name}\((.*?)\)", api)[1]
            # The page describes these once, for all the functions that take them.
            common = {"note", "on_event", "out", "resume", "memory"}
            common |= {"encoding_of", "include", "exclude", "verbatim"}
            parameters = inspect.signature(function).parameters.keys()
            assert parameters - common == set(re.findall(r"(?:^|, )\**(\w+)", written)) - common
    options = {
        name for _, found in commands() for p in found.params for name in p.opts + p.secondary_opts
    }
    documented = set(re.findall(r"--[a-z][a-z-]*", reference)) - {"--help"}
    assert documented == {name for name in options if name.startswith("--")}


if __name__ == "__main__":
    print("\n".join(surface()))
