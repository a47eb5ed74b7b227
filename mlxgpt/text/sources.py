"""Find the documents in files and folders, and keep count of what is passed over."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from mlxgpt.errors import MlxgptError
from mlxgpt.messages import counted
from mlxgpt.paths import path_of
from mlxgpt.text import files

BLOCK_CHARACTERS = 1 << 20
NAMES_SHOWN = 3


class Document(NamedTuple):
    kind: str
    name: str
    blocks: Iterable[str]


@dataclass
class Tally:
    """How many there were of each kind of thing, with the names of the first few."""

    counts: Counter[str] = field(default_factory=Counter)
    names: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, kind: str, name: str) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= NAMES_SHOWN:
            self.names[kind].append(name)

    def phrases(self) -> list[str]:
        """For example `5 hidden files (.a, .b, .c and 2 more)`."""
        phrases = []
        for kind, count in self.counts.items():
            more = f" and {count - NAMES_SHOWN:,} more" if count > NAMES_SHOWN else ""
            phrases.append(f"{counted(count, kind)} ({', '.join(self.names[kind])}{more})")
        return phrases


def find_files(paths: Sequence[str | Path], skipped: Tally) -> list[str | Path]:
    """List the files in the order given, and those of a folder in the order of their names."""
    found: list[str | Path] = []
    for given in paths:
        path = path_of(given)
        try:
            if str(given) == files.STANDARD_INPUT:
                found.append(files.STANDARD_INPUT)
            elif given == "" or not path.exists():
                raise MlxgptError(
                    f"{files.shown(given) or repr('')} does not exist. Name a text file or a "
                    "folder, or - for standard input."
                )
            else:
                found += walk(path, skipped, set()) if path.is_dir() else [path]
        except OSError as error:
            raise MlxgptError(
                f"Cannot read {files.shown(error.filename or given)}: {error.strerror}. "
                "Put that right, or leave it out."
            ) from error
    return found


def walk(folder: Path, skipped: Tally, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())  # Links may lead in a circle.
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        is_folder = path.is_dir()
        if path.name.startswith("."):
            skipped.add("hidden folder" if is_folder else "hidden file", files.shown(path))
        elif is_folder and is_our_output(path):
            skipped.add("mlxgpt folder", files.shown(path))
        elif is_folder:
            if path.resolve() not in visited:
                yield from walk(path, skipped, visited)
        elif path.is_file():
            yield path
        else:  # A broken link, or a pipe that would never end.
            skipped.add("special file", files.shown(path))


def is_our_output(folder: Path) -> bool:
    """Runs and checkpoints hold text files, and `train .` must not learn the last run's logs."""
    marks = [
        ("run.json", "tokens"),
        ("run.json", "checkpoints"),
        ("checkpoint.json", "model.safetensors"),
        ("train.ids", "tokenizer.json"),
    ]
    return any(all((folder / name).exists() for name in names) for names in marks)


def documents_in(text: IO[str], path: str | Path, text_field: str) -> Iterator[Document]:
    """A row of JSON Lines is a document, and so is the whole of any other file."""
    name = files.shown(path)
    if files.holds_json_lines(path, text, text_field):
        for line, row in files.json_rows(files.lines_of(text, name), name):
            blocks = [text_of(row, text_field, f"{name}, line {line}")]
            yield Document("row", f"{name}:{line}", blocks)
    else:
        yield Document("file", name, iter(lambda: text.read(BLOCK_CHARACTERS), ""))


def text_of(row: dict[str, Any], text_field: str, place: str) -> str:
    wanted = files.plain_name(text_field)
    keys = [text_field] if text_field in row else [k for k in row if files.plain_name(k) == wanted]
    if len(keys) != 1:
        raise MlxgptError(
            f"{place}: there is no field {text_field!r} among {repr(list(row))[:200]}. "
            "Name the field that holds the text with --text-field."
        )
    value = row[keys[0]]
    if value is not None and not isinstance(value, str):
        raise MlxgptError(
            f"{place}: the field {text_field!r} is not a string. Put the text in quotes, or name "
            "another field with --text-field."
        )
    return value or ""
