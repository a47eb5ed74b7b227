"""The references name all that programs may rely on, and nothing that does not exist."""

import dataclasses
import inspect
import re
import shlex
from pathlib import Path

import click

import mlxgpt
from mlxgpt.cli import main, translate

DOCS = Path(__file__).parent.parent / "docs"
# The rest of this class is for the commands.
MODEL_MEMBERS = ["config", "generate", "logits", "source", "step", "stream", "tokenizer"]
MODEL_MEMBERS += ["activations", "embed", "score", "activation_names", "run_with_hooks"]


def members(kind):
    if kind is mlxgpt.LanguageModel:
        return MODEL_MEMBERS
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return sorted(name for name in {*vars(kind), *fields} if not name.startswith("_"))


def commands(command=main, words="mlxgpt"):
    yield words, command
    if command is translate.command:  # It is no group, so that it can take any sentence.
        yield f"{words} train", translate.train
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), f"{words} {name}")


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


def test_every_commands_help_has_an_example_that_its_parser_takes():
    found = dict(commands())
    for words, command in found.items():
        examples = [line.strip() for line in command.epilog.splitlines()[2:]]
        assert examples and all(example.startswith(words) for example in examples)
        for example in examples:
            named = max((name for name in found if example.startswith(name)), key=len)
            found[named].make_context(named, shlex.split(example.removeprefix(named)))
