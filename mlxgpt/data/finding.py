"""Find the files to read in one walk, and leave out what is private or what no one wrote."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import translate
from pathlib import Path

from mlxgpt.data import archives, files
from mlxgpt.data.globs import Globs, IgnoreRule, enclosing_rules, is_ignored, parsed_rules, rules_in
from mlxgpt.data.log import ReadingLog
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.paths import path_of

GENERATED_NAMES = (
    "node_modules bower_components __pycache__ site-packages *.min.js *.min.css *.js.map *.css.map "
    "*.lock *-lock.json *-lock.yaml go.sum *_pb2.py *.pb.go *.dropped.jsonl ~$*"
)
GENERATED = re.compile("|".join(map(translate, GENERATED_NAMES.split())), re.IGNORECASE)
PRIVATE = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519).*|_netrc|htpasswd|kubeconfig|wp-config\.php"
    r"|.*\.(pem|key|ppk|p8|p12|pfx|jks|kdbx|env|ovpn|tfvars|tfstate)"
    r"|env\.(local|production)|(.*[-_. ])?"
    r"(credentials?|secrets?|passwords?|(api|access)[-_ ]?(key|token)s?|recovery.codes)"
    r"( ?\(\d+\))?(\.\w+)*|token\.(txt|json)",
    re.IGNORECASE,
)
# Files that mark a folder: as a run or a checkpoint, or as a virtual environment or a cache.
FOLDER_MARKS = {
    ("run.json", "tokens"): "mlxgpt",
    ("run.json", "checkpoints"): "mlxgpt",
    ("checkpoint.json", "model.safetensors"): "mlxgpt",
    ("train.ids", "tokenizer.json"): "mlxgpt",
    ("pyvenv.cfg",): "generated",
    ("CACHEDIR.TAG",): "generated",
}
KEEP_THEM, NAME_THEM = "--verbatim keeps such files.", "To read one, name it."
REMEDIES = {"generated": KEEP_THEM, "git-ignored": KEEP_THEM}
REMEDIES |= {"private": NAME_THEM, "linked": NAME_THEM}


@dataclass(frozen=True)
class Found:
    path: str | Path
    root: str  # the name of the folder that was given, or that the given file is in
    key: str  # its path below that folder, which globs are matched with
    given: bool = False  # named by the user, and not found in a folder
    member: str = ""  # within a zip or a workbook
    role: str = "train"  # or valid or test, where the data has its own split

    @property
    def name(self) -> str:
        return files.shown(f"{self.path}/{self.member}" if self.member else self.path)

    @property
    def glob(self) -> str:
        """One that matches just this file."""
        return "/" + re.sub(r"[\[\]*?\\]| $", r"\\\g<0>", self.key)

    def inner(self, member: str) -> "Found":
        within = f"{self.member}/{member}" if self.member else member
        return replace(self, key=f"{self.key}/{member}", member=within, given=False)


class Finder:
    def __init__(self, reading: Reading, log: ReadingLog) -> None:
        self.reading, self.log = reading, log
        self.encodings = dict(pair.rsplit("=", 1) for pair in reading.encoding_of)
        self.include = Globs("--include", reading.include)
        self.exclude = Globs("--exclude", reading.exclude)
        self.encoded = Globs("--encoding-of", self.encodings)

    def files_in(self, given: str | Path) -> list[Found]:
        """A file itself, or the files of a folder or a zip in the order of their names."""
        if str(given) == files.STANDARD_INPUT:
            return [Found(files.STANDARD_INPUT, "", files.STANDARD_INPUT, given=True)]
        path = path_of(given)
        try:
            if given == "" or not path.exists():
                raise MlxgptError(
                    f"{files.shown(given) or repr('')} does not exist. Name a text file or a "
                    "folder, or - for standard input."
                )
            if path.is_dir():
                top = path.resolve()
                return list(self.walk(Found(path, top.name, ""), top, enclosing_rules(top), set()))
            found = Found(path, path.absolute().parent.name, path.name, given=True)
            return self.unpacked(found) if self.keeps(found) else []
        except OSError as error:
            raise MlxgptError(
                f"Cannot read {files.shown(error.filename or given)}: {error.strerror}. "
                "Fix it, or leave it out."
            ) from error

    def walk(
        self, folder: Found, top: Path, rules: Sequence[IgnoreRule], visited: set[Path]
    ) -> Iterator[Found]:
        visited.add(real := Path(folder.path).resolve())  # Links may lead in a circle.
        rules = [] if self.reading.verbatim else [*rules, *rules_in(real)]
        for path in sorted(Path(folder.path).iterdir(), key=lambda path: path.name):
            key = folder.key + (f"{path.name}/" if path.is_dir() else path.name)
            found = Found(path, folder.root, key)
            if not self.keeps(found, self.reason_on_disk(real / path.name, top, rules)):
                continue
            if path.is_file():
                yield from self.unpacked(found)
            elif path.resolve() not in visited:
                yield from self.walk(found, top, rules, visited)

    def unpacked(self, file: Found) -> list[Found]:
        if not file.key.lower().endswith(".zip"):
            return [file]
        with files.open_bytes(file.path) as packed:
            archive, top = archives.open_zip(packed, file.name), Path("/zip")
            names, rules = archives.members_of(archive), []
            for name in names if not self.reading.verbatim else ():
                if (path := top / name).name == ".gitignore":
                    rules += parsed_rules(
                        path.parent, archives.open_member(archive, name, name).read()
                    )

        def reason_for(path: Path) -> str:
            ignored = any(is_ignored(p, p != path, rules) for p in (path, *path.parents))
            return "git-ignored" if ignored else ""

        return [file.inner(n) for n in names if self.keeps(file.inner(n), reason_for(top / n))]

    def keeps(self, found: Found, reason: str = "") -> bool:
        """Whether to read a file or enter a folder. If not, the log says why."""
        is_folder = found.key.endswith("/")
        included = self.include.matching(found.root, found.key) or not self.include.specs
        holds_others = is_folder or found.key.lower().endswith(".zip")
        if self.exclude.matching(found.root, found.key) or not (included or holds_others):
            reason = "excluded"
        elif not found.given:
            reason = self.reason_in_name(found.member or found.key) or reason
        if reason:
            kind = f"{reason} {'folder' if is_folder else 'file'}"
            self.log.skip(kind, found.name, REMEDIES.get(reason, ""))
        return not reason

    def reason_in_name(self, key: str) -> str:
        parts = [part for part in key.split("/") if part not in ("", ".", "..")]
        if any(part.startswith(".") for part in parts):
            return "hidden"
        if any(map(PRIVATE.fullmatch, parts)):
            return "private"
        return "generated" if any(map(GENERATED.match, parts)) and not self.reading.verbatim else ""

    def reason_on_disk(self, path: Path, top: Path, rules: Sequence[IgnoreRule]) -> str:
        if not (path.is_file() or path.is_dir()):
            return "special"  # a broken link, or a pipe that would never end
        if is_ignored(path, path.is_dir(), rules):
            return "git-ignored"
        if path.is_symlink():  # It must lead to something that would be read anyway.
            if not (target := path.resolve()).is_relative_to(top):
                return "linked"
            key, way = str(target.relative_to(top)), (target, *target.parents)
            is_out = self.reason_in_name(key) or self.exclude.matching(top.name, key)
            if is_out or any(is_ignored(part, part.is_dir(), rules) for part in way):
                return "linked"
        for names, reason in FOLDER_MARKS.items() if path.is_dir() else ():
            if all((path / name).exists() for name in names):
                return "" if self.reading.verbatim and reason == "generated" else reason
        return ""

    def encoding_of(self, found: Found) -> str:
        """The last glob of --encoding-of that matches counts."""
        globs = self.encoded.matching(found.root, found.key)
        return self.encodings[globs[-1]] if globs else self.reading.encoding

    def require_matches(self) -> None:
        """A glob that matches nothing may be mistyped, and so let in what it was to keep out."""
        for globs in (self.include, self.exclude):
            for glob in globs.unused:
                raise MlxgptError(
                    f"{globs.option} {glob!r} matches nothing. Check its spelling, or leave it out."
                )
