"""Read and write a Hugging Face folder's JSON files, and refuse settings that we lack."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlxgpt.errors import MlxgptError

LIMIT = 64 << 20
REMEDY = "Download or export the model again."

# For each setting, the values that mean what mlxgpt computes. Exports write the first.
Accepted = Mapping[str, tuple[Any, ...]]


def read_text(path: Path) -> str:
    if not path.is_file():
        raise MlxgptError(f"{path} is missing. {REMEDY}")
    if path.stat().st_size > LIMIT:
        raise MlxgptError(f"{path} is larger than {LIMIT >> 20} MiB, the most that mlxgpt reads.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise MlxgptError(f"{path} is not UTF-8 text. {REMEDY}") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise MlxgptError(f"{path} is not valid JSON ({error}). {REMEDY}") from error
    if not isinstance(content, dict):
        raise MlxgptError(f"{path} does not hold a JSON object. {REMEDY}")
    return content


def read_optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def section(settings: Mapping[str, Any], name: str, path: Path, kind: type = dict) -> Any:
    """An object or list within a file: an empty one, if it is left out or null."""
    content = kind() if settings.get(name) is None else settings[name]
    if not isinstance(content, kind):
        raise MlxgptError(f"{path} has a damaged entry, {name}. {REMEDY}")
    return content


def refuse_others(
    settings: Mapping[str, Any], accepted: Accepted, path: Path, within: str = ""
) -> None:
    """Name every setting that is given a value we do not implement."""
    faults = [
        f"{within}{name} is {brief(settings[name])} (mlxgpt needs {brief(values[0])})"
        for name, values in accepted.items()
        if name in settings and settings[name] not in values
    ]
    if faults:
        raise MlxgptError(
            f"{path} asks for what mlxgpt does not implement: {'; '.join(faults)}. "
            "Try this model in transformers or mlx-lm."
        )


def first_of(accepted: Accepted) -> dict[str, Any]:
    return {name: values[0] for name, values in accepted.items()}


def brief(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else text[:77] + "..."
