"""Texts that a program holds, as a file that the readers take."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlxgpt.arguments import plain, require_type
from mlxgpt.errors import MlxgptError

Texts = str | Iterable[str | Mapping[str, Any]]
TEXTS_FILE = "texts.jsonl"


@contextmanager
def with_texts(files: Sequence[str | Path], texts: Texts | None) -> Iterator[Sequence[str | Path]]:
    """The files, or one of JSON Lines with a row for each text. A dictionary is a row already."""
    if texts is None:
        yield files
        return
    if files:
        raise MlxgptError("Give files or texts, not both.")
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, TEXTS_FILE)).open("w") as file:
            for text in [texts] if isinstance(texts, str) else texts:
                require_type("One of the texts", text, str | Mapping)
                row = (
                    {"text": text}
                    if isinstance(text, str)
                    else {k: plain(v) for k, v in text.items()}
                )
                try:
                    file.write(json.dumps(row) + "\n")
                except (TypeError, ValueError) as error:
                    raise MlxgptError(f"One of the texts is not a row of JSON: {error}.") from error
        yield [path]
