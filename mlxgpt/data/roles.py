"""Tell from their names which files are a data set's own `train`, `valid` and `test`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from mlxgpt.data import files, rows
from mlxgpt.data.finding import Found
from mlxgpt.data.log import ReadingLog

ROLES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
ROLES |= dict.fromkeys(("valid", "validation", "val", "dev", "eval"), "valid")
ROLE_WORD = re.compile(rf"(?<![a-z])({'|'.join(ROLES)})(?:set|data)?(?![a-z])")
PLAIN_SUFFIXES = ("", ".txt", ".text", ".md", ".raw", ".tokens")  # train.py is a program.
PLAIN_NAMES = ("train.txt", "valid.txt", "validation.txt", "test.txt")


def named_role(file: Found) -> tuple[str, str]:
    """The role that a file's path names, if any, and what its counterparts' paths would share."""
    *folders, name = ([] if file.given else [file.root.lower()]) + file.key.lower().split("/")
    words = list(ROLE_WORD.finditer(name))
    if words and files.suffix_of(name) in (*PLAIN_SUFFIXES, *rows.SUFFIXES):
        roles = {ROLES[word[1]] for word in words}
        role = roles.pop() if len(roles) == 1 else ROLES[words[-1][1]]
        rest = re.sub(r"\d+-of-.*|\d+", "", ROLE_WORD.sub("", name))
        return role, "/".join([*folders, *re.findall(r"[^\W_]+", rest)])
    for depth, folder in enumerate(folders):
        if folder in ROLES:
            return ROLES[folder], "/".join(folders[:depth])
    return "", ""


def with_roles(found: Sequence[list[Found]], log: ReadingLog) -> list[list[Found]]:
    """The files to read of each file or folder that was given, with those to train on first.

    A table's name is enough. Other files may be `train-journey.txt` and `dev-notes.txt`, so those
    count only beside a counterpart, or under a name such as `test.txt`.
    """
    named = {file: named_role(file) for part in found for file in part}
    trained = {shared for role, shared in named.values() if role == "train"}
    paired = trained & {shared for role, shared in named.values() if role in ("valid", "test")}
    roles = {
        file: role
        for file, (role, shared) in named.items()
        if role
        and (
            shared in paired
            or files.suffix_of(file.key) in rows.SUFFIXES
            or (file.member or file.key).lower() in PLAIN_NAMES
        )
    }
    if all(file in roles and roles[file] != "train" for file in named):
        return list(found)  # Whoever names nothing else asks for them.
    kept = []
    for part in found:
        is_split = {"train"} < {roles[file] for file in part if file in roles}
        for file in part:
            if is_split and file not in roles:
                log.skip(
                    "other file", file.name, "The folder has its own train, valid or test files."
                )
        part = [replace(f, role=roles.get(f, "train")) for f in part if f in roles or not is_split]
        kept.append(sorted(part, key=lambda file: ("train", "valid", "test").index(file.role)))
    return kept
