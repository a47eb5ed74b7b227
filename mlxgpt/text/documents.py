"""Read files, folders and archives once, into a `Corpus`, and say what was left out."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, counted, first_few, ignore
from mlxgpt.text import archives, files
from mlxgpt.text.corpus import Corpus, document_name
from mlxgpt.text.finding import Finder, Found
from mlxgpt.text.options import Reading
from mlxgpt.text.skipping import UnusableFile
from mlxgpt.text.sources import Reader

USUAL = Reading()


def scan(
    paths: Sequence[str | Path],
    reading: Reading = USUAL,
    note: Notify = ignore,
    *,
    to_train: bool = False,
) -> Corpus:
    """Read files, folders and `-` (standard input), dropping empty and repeated documents.

    With `to_train`, a folder of train and valid files keeps them apart.
    """
    scanner = Scanner(reading)
    corpus, tally, finder = scanner.corpus, scanner.corpus.tally, scanner.finder
    for path, found in [(path, finder.files_in(path)) for path in paths]:
        first, alone = len(corpus), to_train and len(paths) == 1
        found, held_out = finder.held_out_files(found) if alone else (found, [])
        for file in [*found, *held_out]:
            if held_out and file is held_out[0]:
                corpus.first_held_out = len(corpus)
            scanner.read_file(file)
        corpus.sources.append((files.shown(path), range(first, len(corpus))))
    if failures := scanner.undecoded:
        raise failures[0][1] if len(paths) == 1 and failures[0][0].given else all_named(failures)

    remarks = [*tally.remark_lines(), *finder.unused_globs()]
    if not len(corpus):
        where = files.shown(paths[0]) if len(paths) == 1 else "what was named"
        remedy = "Name a file that holds text, or a folder of them."
        lines = [f"There is no text in {where}.", *tally.skip_lines(), *remarks, remedy]
        raise MlxgptError(" ".join(lines))
    if (field := scanner.reader.field).chosen and not field.used:
        remarks.append(f"--text-field is not used: no file has a field {field.name!r}.")
    size, names = counted(corpus.byte_count, "byte"), [name for name, _ in corpus.files]
    if len(corpus) > len(names):
        size += f" in {counted(len(corpus), 'document')}"
    note(f"Read {size} from {counted(len(names), 'file')} ({first_few(names)}).")
    for line in [*tally.skip_lines(), *remarks]:
        note(line)
    return corpus


class Scanner:
    def __init__(self, reading: Reading) -> None:
        self.corpus = Corpus()
        self.tally = self.corpus.tally
        self.finder, self.reader = Finder(reading, self.tally), Reader(reading, self.tally)
        self.seen: set[bytes] = set()
        self.undecoded: list[tuple[Found, files.WrongEncoding]] = []

    def read_file(self, file: Found) -> None:
        with self.going_on_after(file), files.open_bytes(file.path) as packed:
            if not file.key.lower().endswith(".zip"):
                self.add(file, archives.decompressed(packed, file.name))
                return
            archive = archives.open_zip(packed, file.name)
            for member in archives.members_of(archive):
                below = f"/{member.filename}"
                inner = Found(f"{file.path}{below}", file.root, file.key + below)
                if self.finder.keeps(inner):
                    with self.going_on_after(inner):
                        self.add(inner, archives.open_member(archive, member, inner.name))

    @contextmanager
    def going_on_after(self, file: Found) -> Iterator[None]:
        """Record a file that cannot be read, unless some of it is in the corpus already."""
        before = len(self.corpus)
        try:
            yield
        except files.WrongEncoding as error:
            self.undecoded.append((file, error))
        except UnusableFile as error:
            if len(self.corpus) > before:
                raise
            self.tally.skip(error.kind, file.name, error.remedy)

    def add(self, file: Found, binary: IO[bytes]) -> None:
        corpus, first, found = self.corpus, len(self.corpus), False
        with self.reader.documents(file, binary, self.finder.encoding_of(file)) as documents:
            for place, blocks in documents:
                found = True
                if fault := corpus.add(blocks, place, self.seen):
                    kind = f"{fault} {'row' if place else 'file'}"
                    self.tally.skip(kind, document_name(file.name, place))
        if len(corpus) > first:
            corpus.files.append((file.name, range(first, len(corpus))))
        elif not found:
            self.tally.skip("empty file", file.name)


def all_named(failures: list[tuple[Found, files.WrongEncoding]]) -> MlxgptError:
    """It names every file, with options that can be pasted."""

    def option(name: str, values: list[str]) -> str:
        return "  " + " ".join(f"{name} {shlex.quote(value)}" for value in values)

    named = [f"{file.glob}={error.stated or 'cp1252'}" for file, error in failures]
    lines = [error.fault for _, error in failures]
    lines += [
        "Name the encoding, such as cp1252 (Western Windows), cp932 (Japanese Windows) or utf-16:",
        option("--encoding-of", named),
        "--encoding names it for every file. Or leave out what does not decode:",
        option("--exclude", [file.glob for file, _ in failures]),
    ]
    return MlxgptError("\n".join(lines))
