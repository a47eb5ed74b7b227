"""Tell from their names which files are a data set's own `train`, `valid` and `test`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mlxgpt.data import files, rows
from mlxgpt.data.finding import Found
from mlxgpt.data.log import ReadingLog

ROLES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
ROLES |= dict.fromkeys(("valid", "validation", "val", "dev", "eval"), "valid")
ROLE_WORD = re.compile(rf"(?<![a-z])({'|'.join(ROLES)})(?:set|data)?(?![a-z])")
PLAIN_SUFFIXES = ("", ".txt", ".text", ".md", ".raw", ".tokens")
CODE_SUFFIXES = (".py", ".js", ".ts", ".sh", ".go", ".rs", ".c", ".cpp", ".java", ".ipynb")
PLAIN_NAMES = ("train.txt", "valid.txt", "validation.txt", "test.txt")


class NamedRole(NamedTuple):
    role: str = ""
    shared: str = ""  # what the paths of its counterparts would have in common with it
    is_clear: bool = False  # even without counterparts


def named_role(file: Found, with_root: bool) -> NamedRole:
    """A table's name is clear. A text may be called `train-journey.txt` or `dev-notes.txt`."""
    *folders, name = file.key.lower().split("/")
    folders = [file.root.lower(), *folders] if with_root and not file.given else folders
    suffix, words = files.suffix_of(name), ROLE_WORD.findall(name)
    if words and suffix in (*PLAIN_SUFFIXES, *rows.SUFFIXES):
        rest = re.findall(r"[^\W\d_]+", ROLE_WORD.sub("", re.sub(r"\d+-of-.*", "", name)))
        is_clear = suffix in rows.SUFFIXES or (file.member or file.key).lower() in PLAIN_NAMES
        return NamedRole(ROLES[words[-1]], "/".join(folders + rest), is_clear)
    for depth, folder in enumerate(folders):
        if folder in ROLES and suffix not in CODE_SUFFIXES:
            return NamedRole(ROLES[folder], "/".join(folders[:depth]) + "/")
    return NamedRole()


def with_roles(found: Sequence[list[Found]], log: ReadingLog) -> list[list[Found]]:
    """The files to read of each file or folder that was given, with those to train on first."""
    named = {file: named_role(file, len(found) > 1) for part in found for file in part}
    trained = {name.shared for name in named.values() if name.role == "train"}
    paired = trained & {name.shared for name in named.values() if name.role in ("valid", "test")}
    roles = {file: n.role for file, n in named.items() if n.is_clear or n.shared in paired}
    if all(roles.get(file, "train") != "train" for file in named):
        return list(found)  # Whoever names nothing else asks for them.
    kept = []
    for part in found:
        if {"train"} < {roles[file] for file in part if file in roles}:
            for other in (file for file in part if file not in roles):
                log.skip("other file", other.name, "The folder has its own split.")
            part = [file for file in part if file in roles]
        part = [replace(file, role=roles.get(file, "train")) for file in part]
        kept.append(sorted(part, key=lambda file: ("train", "valid", "test").index(file.role)))
    return kept
