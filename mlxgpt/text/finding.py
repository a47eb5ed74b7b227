"""Find the files to read in folders, and leave out what no one wrote or wants."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import translate
from pathlib import Path

from pathspec import GitIgnoreSpec

from mlxgpt.errors import MlxgptError
from mlxgpt.paths import path_of
from mlxgpt.text import files
from mlxgpt.text.options import Reading
from mlxgpt.text.skipping import Tally

GENERATED_FOLDERS = {"node_modules", "bower_components", "__pycache__", "site-packages"}
GENERATED_NAMES = (
    "*.min.js *.min.css *.js.map *.css.map *.lock *-lock.json *-lock.yaml go.sum *_pb2.py *.pb.go "
    "*.dropped.jsonl ~$*"
)
GENERATED = re.compile("|".join(map(translate, GENERATED_NAMES.split())), re.IGNORECASE)
# Files that mark a folder: as a run or a checkpoint, or as a virtual environment or a cache.
FOLDER_MARKS = {
    ("run.json", "tokens"): "mlxgpt folder",
    ("run.json", "checkpoints"): "mlxgpt folder",
    ("checkpoint.json", "model.safetensors"): "mlxgpt folder",
    ("train.ids", "tokenizer.json"): "mlxgpt folder",
    ("pyvenv.cfg",): "generated folder",
    ("CACHEDIR.TAG",): "generated folder",
}
KEEP_THEM = "--verbatim keeps such files."
HELD_OUT_NAMES = ("valid", "validation", "val", "dev")

Rules = list[tuple[str, GitIgnoreSpec]]  # each line of a .gitignore, as written and compiled
Ignores = Sequence[tuple[str, Rules]]  # each .gitignore so far, with its folder's key


@dataclass(frozen=True)
class Found:
    path: str | Path
    root: str  # the name of the folder that was given, or that the given file is in
    key: str  # its path below that folder, which globs are matched with
    given: bool = False  # named by the user, and not found in a folder

    @property
    def name(self) -> str:
        return files.shown(self.path)

    @property
    def glob(self) -> str:
        """One that matches just this file."""
        return "/" + re.sub(r"[\[\]*?\\]| $", r"\\\g<0>", self.key)


class Globs:
    """An option's globs, written as in .gitignore, but in either letter case."""

    def __init__(self, option: str, globs: Iterable[str]) -> None:
        self.option, self.specs = option, {}
        for glob in globs:
            line = re.sub(r"^[#!]", r"\\\g<0>", folded(glob).removeprefix("./"))
            try:
                self.specs[glob] = GitIgnoreSpec.from_lines([line])
            except (ValueError, re.error):
                raise MlxgptError(f"{option} {glob!r} is not a glob. Try '*.txt'.") from None
        self.unused = dict.fromkeys(self.specs)

    def matching(self, found: Found) -> list[str]:
        """A glob may also start with the name of the folder that was given."""
        key, root = folded(found.key), folded(found.root) + "/"
        globs = [
            glob
            for glob, spec in self.specs.items()
            if spec.match_file(key) or (root in folded(glob) and spec.match_file(root + key))
        ]
        for glob in globs:
            self.unused.pop(glob, None)
        return globs


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()  # macOS may store が as two characters.


class Finder:
    def __init__(self, reading: Reading, tally: Tally) -> None:
        self.reading, self.tally = reading, tally
        self.encodings = dict(pair.rsplit("=", 1) for pair in reading.encoding_of)
        self.include = Globs("--include", reading.include)
        self.exclude = Globs("--exclude", reading.exclude)
        self.encoded = Globs("--encoding-of", self.encodings)

    def files_in(self, given: str | Path) -> list[Found]:
        """A file itself, or a folder's files in the order of their names."""
        path = path_of(given)
        try:
            if str(given) == files.STANDARD_INPUT:
                return [Found(files.STANDARD_INPUT, "", files.STANDARD_INPUT, given=True)]
            if given == "" or not path.exists():
                raise MlxgptError(
                    f"{files.shown(given) or repr('')} does not exist. Name a text file or a "
                    "folder, or - for standard input."
                )
            if path.is_dir():
                return list(self.walk(Found(path, path.resolve().name, ""), [], set()))
            found = Found(path, path.absolute().parent.name, path.name, given=True)
            return [found] if self.keeps(found) else []
        except OSError as error:
            raise MlxgptError(
                f"Cannot read {files.shown(error.filename or given)}: {error.strerror}. "
                "Put that right, or leave it out."
            ) from error

    def walk(self, top: Found, ignores: Ignores, visited: set[Path]) -> Iterator[Found]:
        folder = Path(top.path)
        visited.add(folder.resolve())  # Links may lead in a circle.
        if (rules := folder / ".gitignore").is_file() and not self.reading.verbatim:
            ignores = [*ignores, (top.key, read_gitignore(rules))]
        for path in sorted(folder.iterdir(), key=lambda path: path.name):
            found = Found(path, top.root, top.key + path.name + "/" * path.is_dir())
            if not self.keeps(found, ignores):
                continue
            if path.is_file():
                yield found
            elif not path.is_dir():  # A broken link, or a pipe that would never end.
                self.tally.skip("special file", found.name)
            elif kind := self.marked_as(path):
                self.tally.skip(kind, found.name)
            elif path.resolve() not in visited:
                yield from self.walk(found, ignores, visited)

    def marked_as(self, folder: Path) -> str | None:
        for names, kind in FOLDER_MARKS.items():
            if all((folder / name).exists() for name in names):
                return None if self.reading.verbatim and "generated" in kind else kind
        return None

    def keeps(self, found: Found, ignores: Ignores = ()) -> bool:
        """Whether to read a file or enter a folder. If not, the tally says why."""
        parts = [] if found.given else found.key.rstrip("/").split("/")
        kind, remedy = "folder" if found.key.endswith("/") else "file", ""
        generated = any(part in GENERATED_FOLDERS or GENERATED.match(part) for part in parts)
        holds_others = kind == "folder" or found.key.lower().endswith(".zip")
        if self.exclude.matching(found):
            why = "excluded"
        elif any(part.startswith(".") and part not in (".", "..") for part in parts):
            why = "hidden"
        elif generated and not self.reading.verbatim:
            why, remedy = "generated", KEEP_THEM
        elif is_ignored(found.key, ignores):
            why, remedy = "git-ignored", KEEP_THEM
        elif self.include.specs and not holds_others and not self.include.matching(found):
            why = "excluded"
        else:
            return True
        self.tally.skip(f"{why} {kind}", found.name, remedy)
        return False

    def encoding_of(self, found: Found) -> str | None:
        """What --encoding-of says, if anything. The last glob that matches counts."""
        return self.encodings[globs[-1]] if (globs := self.encoded.matching(found)) else None

    def unused_globs(self) -> list[str]:
        options = (self.include, self.exclude, self.encoded)
        return [f"{o.option} {glob!r} matches nothing." for o in options for glob in o.unused]

    def held_out_files(self, found: list[Found]) -> tuple[list[Found], list[Found]]:
        """In a folder of train, valid and test files: those to train on, and those to score on."""
        roles = [re.split("[-._]", file.key.lower())[0] for file in found]
        roles = ["valid" if role in HELD_OUT_NAMES else role for role in roles]
        if not {"train", "valid"} <= set(roles) <= {"train", "valid", "test", "readme", "license"}:
            return found, []
        sides: dict[str, list[Found]] = {"train": [], "valid": []}
        for file, role in zip(found, roles, strict=True):
            if role in sides:
                sides[role].append(file)
            else:
                self.tally.skip("other file", file.name)
        for file in sides["valid"]:
            instead = " in place of a fraction. To use --held-out, name the files themselves."
            self.tally.remark("Holding out ", file.name, instead)
        return sides["train"], sides["valid"]


def read_gitignore(path: Path) -> Rules:
    """As git does, it passes over a line that is no pattern."""
    rules = []
    for line in path.read_text("utf-8-sig", "surrogateescape").splitlines():
        with suppress(ValueError, re.error):
            rules.append((line.strip(), GitIgnoreSpec.from_lines([line])))
    return rules


def is_ignored(key: str, ignores: Ignores) -> bool:
    """The last rule that speaks of the file decides, and the nearest .gitignore comes last.

    pathspec lets a rule about a folder decide for all that is in it, and git does not.
    """
    for folder, rules in reversed(ignores):
        below = key[len(folder) :]
        parent = below[: below.rstrip("/").rfind("/") + 1]
        for line, spec in reversed(rules):
            anchored = "/" in line.rstrip("/")
            name = below if anchored else below[len(parent) :]
            ignored = spec.check_file(name if line.endswith("/") else name.rstrip("/")).include
            inherited = anchored and "**" not in line[-3:] and parent
            if ignored is not None and not (
                inherited and spec.check_file(parent).include == ignored
            ):
                return ignored
    return False
