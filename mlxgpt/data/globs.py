"""Match files with the globs of an option, and with the rules of .gitignore files."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from mlxgpt.errors import MlxgptError

IgnoreRule = tuple[Path, str, GitIgnoreSpec]  # its folder, and its line as written and compiled


class StoredGlob(str):
    """A glob of an earlier run. It may match nothing now, without being a typo."""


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
        self.unused = {glob: None for glob in self.specs if not isinstance(glob, StoredGlob)}

    def matching(self, root: str, key: str) -> list[str]:
        """`key` is a path below the folder `root`, with whose name a glob may also start."""
        key, root = folded(key), folded(root) + "/"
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


def parsed_rules(folder: Path, content: bytes) -> list[IgnoreRule]:
    """As git does, it skips a line that is not a pattern."""
    rules = []
    for line in content.decode("utf-8-sig", "surrogateescape").splitlines():
        with suppress(ValueError, re.error):
            rules.append((folder, line.strip(), GitIgnoreSpec.from_lines([line])))
    return rules


def rules_in(folder: Path, name: str = ".gitignore") -> list[IgnoreRule]:
    return parsed_rules(folder, (folder / name).read_bytes()) if (folder / name).is_file() else []


def enclosing_rules(folder: Path) -> list[IgnoreRule]:
    """Those that the repository around a folder has above it, from the top down."""
    top = next((path for path in (folder, *folder.parents) if (path / ".git").exists()), folder)
    above = [path for path in reversed(folder.parents) if path.is_relative_to(top)]
    return rules_in(top, ".git/info/exclude") + [rule for path in above for rule in rules_in(path)]


def is_ignored(path: Path, is_folder: bool, rules: Sequence[IgnoreRule]) -> bool:
    """The last rule that speaks of the file decides.

    pathspec lets a rule about a folder decide for all that is in it, and git does not.
    """
    whole = f"{path}/" if is_folder else str(path)
    for folder, line, spec in reversed(rules):
        if (below := whole.removeprefix(f"{folder}/")) in (whole, ""):
            continue
        parent = below[: below.rstrip("/").rfind("/") + 1]
        anchored = "/" in line.rstrip("/")
        name = below if anchored else below[len(parent) :]
        ignored = spec.check_file(name if line.endswith("/") else name.rstrip("/")).include
        inherited = anchored and "**" not in line[-3:] and parent
        if ignored is not None and not (inherited and spec.check_file(parent).include == ignored):
            return ignored
    return False
