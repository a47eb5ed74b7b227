"""Tell from their names which files are a data set's own `train`, `valid` and `test`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mlxgpt.data import documents, files, rows
from mlxgpt.data.finding import Found
from mlxgpt.data.log import ReadingLog

ROLES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
ROLES |= dict.fromkeys(("valid", "validation", "val", "dev", "eval"), "valid")
# Words that say nothing of which data set a file belongs to.
FILLER = re.compile(r"data(set)?|set|split|of|\d\w*")
WORD = re.compile(r"(?i:train|test)(?=set|data)|\d[^\W_]*|[A-Z]?[a-z]+|[^\W\d_a-z]+")
NOT_DATA = {".py", ".js", ".ts", ".sh", ".go", ".rs", ".c", ".cpp", ".java", ".yml", ".yaml"}
NOT_DATA |= {".toml", ".log", ".bat", *documents.FROM_TEXT, *documents.FROM_BYTES}
NAME_IT = "The folder has its own split. To add a file, name it too."


class NamedRole(NamedTuple):
    role: str
    rest: str  # what the paths of its counterparts have in common with it
    is_clear: bool  # even without a counterpart


def named_role(file: Found, with_root: bool) -> NamedRole | None:
    """A table's name is clear. A text may be called `train-journey.txt` or `dev-notes.txt`."""
    *folders, name = (file.member or file.key).split("/")
    root = [file.root] if with_root and not file.given else []
    folders = [folder.lower() for folder in root + folders]
    suffix = files.suffix_of(name)
    is_table = suffix in rows.SUFFIXES
    for depth, folder in enumerate(folders):
        # A folder of notes may well have `training` and `dev` in it.
        if folder in ROLES and (is_table or (folder != "training" and suffix not in NOT_DATA)):
            is_clear = is_table and folder in ("test", "valid")
            return NamedRole(ROLES[folder], "/".join([*folders[:depth], ""]), is_clear)
    words = [word.lower() for word in WORD.findall(re.sub(r"\d+-of-[^.]*", "", name))]
    roles = [ROLES[word] for word in words if word in ROLES]
    if not roles or suffix in NOT_DATA or (suffix == ".md" and folders):
        return None
    rest = [word for word in words if word not in ROLES and not FILLER.fullmatch(word)]
    is_clear = is_table or (rest == ["txt"] and not folders and "dev" not in words)
    return NamedRole(roles[-1], "/".join([*folders, "_".join(rest)]), is_clear)


def with_roles(found: Sequence[list[Found]], log: ReadingLog) -> list[list[Found]]:
    """The files to read of each file or folder that was given, with those to train on first."""
    every = [file for part in found for file in part]
    named = {file: role for file in every if (role := named_role(file, len(found) > 1))}
    trained = {name.rest for name in named.values() if name.role == "train"}
    paired = trained & {name.rest for name in named.values() if name.role != "train"}
    roles = {file: n.role for file, n in named.items() if n.is_clear or n.rest in paired}
    if len({roles.get(file) for file in every}) == 1:
        return list(found)  # Whoever names only a test asks for it.
    kept = []
    for part in found:
        if any(named[file].rest in paired and not file.given for file in part if file in named):
            for other in (file for file in part if file not in roles):
                log.skip("other file", other.name, NAME_IT)
            part = [file for file in part if file in roles]
        part = [replace(file, role=roles.get(file, "train")) for file in part]
        kept.append(sorted(part, key=lambda file: ("train", "valid", "test").index(file.role)))
    return kept
