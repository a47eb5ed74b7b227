"""Options from elsewhere: a TOML file, or a run that is to be repeated."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_origin

from mlxgpt.arguments import in_words, nearest, require_type
from mlxgpt.data.columns import plain_name
from mlxgpt.errors import MlxgptError
from mlxgpt.paths import path_of
from mlxgpt.records import Json, from_json
from mlxgpt.store.run import Run
from mlxgpt.trainer.settings import LIMITS, Options, given, sets_length

LARGEST_FILE = 1 << 20


def with_config(
    files: Sequence[str | Path], options: Options, types: Mapping[str, Any]
) -> tuple[Sequence[str | Path], Json]:
    """With a TOML file's options under those given. A run as `config` is left to the driver."""
    require_type("config", config := options.get("config"), str | Path | None)
    if config is None or Run(path_of(config)).exists():
        return files, dict(options)
    stored = read_options(path_of(config), types)
    named = stored.pop("files", ())
    return files or named, overridden(stored, {**options, "config": None})


def read_options(path: Path, types: Mapping[str, Any]) -> Json:
    """The file's keys by their names in Python. `files` are what to learn from."""
    known = [*types, "files"]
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
        name = "branch_from" if plain_name(key) == "from" else plain_name(key)
        if isinstance(value, dict):
            raise MlxgptError(f"{path} has a table, [{key:.60}]. Put all options at the top level.")
        if name not in known:
            suggestion = nearest(name.replace("_", "-"), (n.replace("_", "-") for n in known))
            raise MlxgptError(f"{path} has an unknown key, {key:.60}.{suggestion}")
        if name in options:
            raise MlxgptError(f"{path} gives {key} twice. Remove one.")
        kind = types.get(name, tuple[str, ...])
        if get_origin(kind) is tuple and not isinstance(value, list):
            value = value.split(",") if name == "mix" and isinstance(value, str) else [value]
        try:
            options[name] = from_json(kind, value, strict=False)
        except TypeError as error:
            raise MlxgptError(
                f"In {path}, {key} is {value!r:.60}. Give {in_words(kind)}."
            ) from error
    return options


def overridden(stored: Options, options: Options) -> Json:
    """A length that is given replaces all of the stored limits."""
    dropped = LIMITS if sets_length(options) else ()
    return {name: value for name, value in stored.items() if name not in dropped} | given(options)
