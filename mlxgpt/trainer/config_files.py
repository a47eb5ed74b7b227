"""Options from elsewhere: a TOML file, or a run that is to be repeated."""

import tomllib
from collections.abc import Collection
from pathlib import Path

from mlxgpt.arguments import nearest
from mlxgpt.data.columns import plain_name
from mlxgpt.errors import MlxgptError
from mlxgpt.records import Json
from mlxgpt.trainer.settings import LENGTH, Options, given, sets_length

LARGEST_FILE = 1 << 20
ALIASES = {"text": "files", "file": "files", "pairs": "files", "from": "branch_from"}


def read_options(path: Path, known: Collection[str]) -> Json:
    """The file's keys by their names in Python. `files` are what to learn from."""
    if not path.is_file():
        raise MlxgptError(f"{path} is neither a TOML file nor a run. Check the name.")
    if path.stat().st_size > LARGEST_FILE:
        raise MlxgptError(f"{path} is over {LARGEST_FILE:,} bytes, which is too long for options.")
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise MlxgptError(
            f"{path} is not TOML in UTF-8: {error}. Write lines such as: steps = 500"
        ) from error
    options: Json = {}
    for key, value in content.items():
        name = plain_name(key)
        name = ALIASES.get(name, name)
        if isinstance(value, dict):
            raise MlxgptError(f"{path} has a table, [{key:.60}]. Put all options at the top level.")
        if name not in {*known, "files"}:
            suggestion = nearest(
                name.replace("_", "-"), (n.replace("_", "-") for n in [*known, "files"])
            )
            raise MlxgptError(f"{path} has an unknown key, {key:.60}.{suggestion}")
        if name in options:
            raise MlxgptError(f"{path} gives {key} twice. Remove one.")
        options[name] = [value] if name == "files" and not isinstance(value, list) else value
    if not all(isinstance(name, str) for name in options.get("files", ())):
        raise MlxgptError(f'In {path}, files must be names in quotes, such as ["notes.txt"].')
    return options


def overridden(stored: Options, options: Options) -> Json:
    """A length that is given replaces both of the stored limits."""
    dropped = LENGTH if sets_length(options) else ()
    return {name: value for name, value in stored.items() if name not in dropped} | given(options)
