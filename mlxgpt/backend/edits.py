"""Find the parts of model/ and training/ that differ from the release.

A part is a function, class or constant at the top of a file, such as "model/loss.py:cross_entropy".
released.json has a digest of each. To renew it, run: python -m mlxgpt.backend.edits
"""

import ast
import functools
import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
RELEASED = Path(__file__).with_name("released.json")
FOLDERS = ("model", "training")
REST = "<module>"  # A file's other statements, such as `TABLE[key] = value`, are one more part.
WITHOUT_EFFECT = ("annotation", "returns", "kind", "ctx")  # fields of a syntax tree's nodes

_sources: dict[str, tuple[object, bytes]] = {}


class CodePart:
    """Its digest is made on demand, since start-up needs only those of the equations."""

    def __init__(self, file: str, statements: list[ast.stmt], imports: dict[str, str]) -> None:
        self.file, self.statements, self.imports = file, statements, imports

    @functools.cached_property
    def content(self) -> tuple[object, set[str]]:
        """Its syntax tree, and the names that it mentions."""
        return as_data(self.statements, words := {REST}), words

    @functools.cached_property
    def digest(self) -> str:
        """An import has no digest. It counts in the digest of each part that uses it."""
        tree, words = self.content
        imports = sorted(item for item in self.imports.items() if item[0] in words)
        return hashlib.sha256(json.dumps([tree, imports]).encode()).hexdigest()[:12]

    def uses(self) -> set[str]:
        _, words = self.content
        imported = {self.imports[word] for word in words & self.imports.keys()}
        return imported | {f"{self.file}:{word}" for word in words}


def edited_code() -> dict[str, str]:
    """Each part that was edited, added or deleted, with a digest of it as it now is."""
    now = dict.fromkeys(released(), "deleted") | digests()
    return {name: digest for name, digest in sorted(now.items()) if digest != released().get(name)}


def edited_parts() -> tuple[str, ...]:
    """As a run stores them: `model/loss.py:cross_entropy@` and the digest."""
    return tuple(f"{name}@{digest}" for name, digest in edited_code().items())


def is_edited(module: str, function: str) -> bool:
    """Whether this function differs from the release, or anything that it uses does."""
    waiting, seen = {part_name(module, function)}, set()
    while waiting:
        seen.add(name := waiting.pop())
        file = name.partition(":")[0]
        if file not in watched_files():
            continue
        part = parts_in(file, source_of(file)).get(name)
        if (part.digest if part else None) != released().get(name):
            return True
        waiting |= part.uses() - seen if part else set()
    return False


def digests() -> dict[str, str]:
    parts = (item for file in watched_files() for item in parts_in(file, source_of(file)).items())
    return {name: part.digest for name, part in parts}


@functools.cache
def released() -> dict[str, str]:
    return dict(json.loads(RELEASED.read_bytes()))


@functools.cache
def watched_files() -> list[str]:
    paths = (path for folder in FOLDERS for path in (PACKAGE / folder).rglob("*.py"))
    # An editor's `.#loss.py` or `loss copy.py` cannot be imported.
    files = (path.relative_to(PACKAGE).as_posix() for path in paths if path.stem.isidentifier())
    return sorted(files)


def part_name(module: str, name: str) -> str:
    return f"{module.removeprefix('mlxgpt.').replace('.', '/')}.py:{name}"


def source_of(file: str) -> bytes:
    """A notebook goes on running a file as it was, until it is reloaded and gets a new spec."""
    module = sys.modules.get(f"mlxgpt.{file.removesuffix('.py').replace('/', '.')}")
    spec = module.__spec__ if module else None
    if spec is None or file not in _sources or _sources[file][0] is not spec:
        _sources[file] = spec, (PACKAGE / file).read_bytes()
    return _sources[file][1]


@functools.cache
def parts_in(file: str, source: bytes) -> dict[str, CodePart]:
    try:
        statements = without_docstrings(ast.parse(source).body)
    except SyntaxError:  # It is half written, and nothing has imported it.
        return {}
    imports: dict[str, str] = {}
    definitions: dict[str, list[ast.stmt]] = defaultdict(list)
    for statement in statements:
        imported = imports_in(statement)
        imports |= imported
        # An import that comes after a definition of the same name replaces it.
        for name in imported.keys() & definitions if imported else names_defined_by(statement):
            definitions[name].append(statement)
    return {f"{file}:{name}": CodePart(file, own, imports) for name, own in definitions.items()}


def imports_in(statement: ast.stmt) -> dict[str, str]:
    """Where each name comes from. With a `*` that cannot be told, so it counts as `REST`."""
    match statement:
        case ast.Import(names=names):
            return {(each.asname or each.name).partition(".")[0]: each.name for each in names}
        case ast.ImportFrom(module=module, names=names) if names[0].name != "*":
            return {each.asname or each.name: part_name(module or "", each.name) for each in names}
    return {}


def names_defined_by(statement: ast.stmt) -> Iterator[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            for each in target.elts if isinstance(target, ast.Tuple) else [target]:
                yield each.id if isinstance(each, ast.Name) else REST
        case _:
            yield REST


def as_data(node: object, mentioned: set[str]) -> object:
    """A syntax tree as JSON, which is the same in every Python. Its names go into `mentioned`.

    `ast.dump` would not do: new versions add fields, and differ over the empty ones.
    """
    match node:
        case list():
            return [as_data(item, mentioned) for item in without_docstrings(node)]
        case ast.Constant(value=value):
            return ascii(value)
        case ast.JoinedStr(values=values):  # Some versions put empty strings into an f-string.
            kept = [each for each in values if getattr(each, "value", None) != ""]
            return {"JoinedStr": as_data(kept, mentioned)}
        case ast.Name(id=name):
            mentioned.add(name)
            return {"Name": name}
        case ast.AST():
            fields = {
                field: as_data(value, mentioned)
                for field, value in sorted(ast.iter_fields(node))
                if field not in WITHOUT_EFFECT and value not in (None, [])
            }
            return {type(node).__name__: fields}
    return node


def without_docstrings(statements: list[ast.stmt]) -> list[ast.stmt]:
    return [
        each
        for each in statements
        if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
    ]


if __name__ == "__main__":
    RELEASED.write_text(json.dumps(digests(), indent=1) + "\n")
