"""The passages of some notes in SQLite's FTS5: a private cache that follows the files.

A file's passages change in one transaction with its record, so after kill -9 the index holds whole
files only, and the next start reads the rest.
"""

import json
import os
import sqlite3
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from mlxgpt.data import files
from mlxgpt.data.collector import Collector
from mlxgpt.data.dataset import Inputs
from mlxgpt.data.finding import Finder, Found
from mlxgpt.data.log import ReadingLog
from mlxgpt.data.notes import find_notes, read_note
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import DAY, Caution, Notify, counted, ignore
from mlxgpt.paths import cache_folder, path_of, writing
from mlxgpt.records import digest_of
from mlxgpt.retrieval.passages import Passage, passages_in, row_passages
from mlxgpt.retrieval.terms import TOKENIZER, spaced
from mlxgpt.version import __version__

OnProgress = Callable[[float], None]  # is given the fraction that is done

INDEX_FORMAT = 1  # Raise it whenever the same files may give other passages or terms.
SECONDS_BETWEEN_COMMITS = 2
SECONDS_TO_WAIT = 600  # for another process that is indexing the same notes
COMMON = 1000  # passages. To count more for a term at every search would be slow.
DAYS_KEPT = 30  # An index that has not been opened for longer is deleted.
DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
SCHEMA = f"""
PRAGMA secure_delete = ON;
PRAGMA cache_size = -32000;
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, state TEXT, log TEXT, passages INTEGER);
CREATE TABLE IF NOT EXISTS passages (
    id INTEGER PRIMARY KEY, path BLOB, member BLOB, title TEXT,
    text TEXT, heading TEXT, line INTEGER, page INTEGER, last_line INTEGER
);
CREATE INDEX IF NOT EXISTS by_file ON passages (path);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(text, content='', tokenize="{TOKENIZER}");
CREATE VIRTUAL TABLE IF NOT EXISTS stems USING fts5vocab(words, row);
CREATE TABLE IF NOT EXISTS common (term TEXT PRIMARY KEY, passages INTEGER);
"""


class Index:
    def __init__(self, paths: Inputs, reading: Reading) -> None:
        self.paths, self.reading = paths, reading
        real = sorted(os.fsencode(path_of(path).resolve()).hex() for path in paths)
        rules = [INDEX_FORMAT, __version__, unicodedata.unidata_version, astuple(reading)]
        self.file = cache_folder() / "notes" / f"{digest_of([real, rules])[:32]}.sqlite"
        self.found: dict[bytes, list[Found]] = {}  # by real path
        self.failed: dict[bytes, tuple[str, str]] = {}  # a file's state, and why it cannot be read
        self.is_new = True  # Until its first update, a fault in what was named is an error.
        self.size = 0  # in passages
        self.connection: sqlite3.Connection | None = None

    @contextmanager
    def database(self) -> Iterator[sqlite3.Connection]:
        """A damaged index is deleted, and `DamagedIndex` is raised."""
        with writing(self.file, "name another cache folder with XDG_CACHE_HOME"):
            try:
                self.connection = self.connection or connect(self.file)
                with self.connection:
                    yield self.connection
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF not in DAMAGE:
                    raise OSError(str(error)) from error
                self.connection = None
                self.file.unlink(missing_ok=True)
                raise DamagedIndex("The index of the notes was damaged. Try again.") from error

    def update(self, note: Notify = ignore, progress: OnProgress = ignore) -> list[str]:
        """Follow added, changed and deleted files. The result says what is left out, and why."""
        finder = Finder(self.reading, log := ReadingLog())
        present = [path for path in self.paths if self.is_new or path_of(path).exists()]
        found = find_notes(present, finder)
        if self.is_new:
            finder.require_matches()
        self.found = {os.fsencode(path): members for path, members in found.items()}
        states = {path: state_of(path, members) for path, members in self.found.items()}
        with self.database() as database:
            stored = dict(database.execute("SELECT path, state FROM files"))
            known = stored | {path: state for path, (state, _) in self.failed.items()}
            stale = [path for path in stored | states if known.get(path) != states.get(path)]
            if fresh := sum(path in states for path in stale):
                note(f"Indexing {counted(fresh, 'file')}.")
            self.renew(database, stale, states, progress)
            self.size = int(database.execute("SELECT total(passages) FROM files").fetchone()[0])
            count_common_terms(database, self.size)
            for (entries,) in database.execute("SELECT log FROM files WHERE log != '[]'"):
                for is_skip, *words in json.loads(entries):
                    (log.skip if is_skip else log.warn)(*words)
        self.is_new = False
        self.failed = {p: why for p, why in self.failed.items() if states.get(p) == why[0]}
        return log.lines() + [
            Caution(f"Not in the notes: {why}") for _, why in self.failed.values()
        ]

    def renew(
        self,
        database: sqlite3.Connection,
        paths: list[bytes],
        states: dict[bytes, str],
        progress: OnProgress,
    ) -> None:
        sizes = [int(states.get(path, "0").split()[0]) + 1 for path in paths]
        done, total, committed = 0, sum(sizes), time.monotonic()
        for path, size in zip(paths, sizes, strict=True):
            if not database.in_transaction:
                database.execute("BEGIN IMMEDIATE")
            # Another process may have read it while this one waited.
            stored = database.execute("SELECT state FROM files WHERE path = ?", [path]).fetchone()
            if stored != (states.get(path),):
                remove(database, path)
                for fraction in self.add(database, path, states[path]) if path in states else ():
                    progress((done + fraction * size) / total)
            done += size
            if time.monotonic() - committed > SECONDS_BETWEEN_COMMITS:
                database.commit()
                committed = time.monotonic()

    def add(self, database: sqlite3.Connection, path: bytes, state: str) -> Iterator[float]:
        """Yield the fraction of the file that is done."""
        self.failed.pop(path, None)
        try:
            collector = read_note(self.found[path], self.reading)
        except MlxgptError as error:
            if self.is_new and self.found[path][0].given:
                raise
            self.failed[path] = state, str(error)  # It is tried again at the next start.
            return
        count, done, total = 0, 0, collector.corpus.byte_count
        for file, passage in passages_of(collector):
            title = Path(file.member or file.path).name.partition(".")[0].replace("_", " ")
            title = title.encode(errors="replace").decode()
            row = [path, os.fsencode(file.member), title, *passage[:5]]
            added = database.execute(f"INSERT INTO passages VALUES (NULL{', ?' * len(row)})", row)
            words = spaced(f"{title} {passage.heading} {passage.text}")
            database.execute(
                "INSERT INTO words(rowid, text) VALUES (?, ?)", [added.lastrowid, words]
            )
            count, done = count + 1, done + len(passage.text.encode())
            if count % 1000 == 0:
                yield done / total
        log = collector.log
        entries = [[True, k, name, log.remedies[k]] for k in log.skipped for name in log.skipped[k]]
        entries = [entry for entry in entries if not str(entry[1]).startswith(("dup", "empty"))]
        entries += [[False, a, name, b] for a, b in log.warnings for name in log.remarks[a, b]]
        row = [path, state, json.dumps(entries), count]
        database.execute("INSERT INTO files VALUES (?, ?, ?, ?)", row)
        yield 1

    def passages_with(self, stems: Sequence[str]) -> list[int]:
        """How many passages have each of these."""
        with self.database() as database:
            query = (
                "SELECT coalesce((SELECT passages FROM common WHERE term = :stem),"
                " (SELECT doc FROM stems WHERE term = :stem), 0)"
            )
            return [database.execute(query, {"stem": stem}).fetchone()[0] for stem in stems]

    def matching(self, query: str, among: int, limit: int) -> list[tuple[str, Passage]]:
        """The best by BM25, `among` the first so many that match, each with its file's title."""
        with self.database() as database:
            rows = database.execute(
                "SELECT path, member, title, text, heading, line, page, last_line FROM ("
                "  SELECT * FROM (SELECT rowid AS id, rank FROM words WHERE words MATCH ? LIMIT ?)"
                "  ORDER BY rank LIMIT ?"
                ") JOIN passages USING (id) ORDER BY rank, path, id",
                [query, among, limit],
            ).fetchall()
        return [(row[2], Passage._make([*row[3:], self.name_of(*row[:2])])) for row in rows]

    def name_of(self, path: bytes, member: bytes) -> str:
        """As the user named it, which may differ from one command to the next."""
        name = self.found[path][0].path if path in self.found else os.fsdecode(path)
        return files.shown(f"{name}/{os.fsdecode(member)}" if member else name)


class DamagedIndex(MlxgptError):
    """It has been deleted, so the next update builds it again."""


def connect(file: Path) -> sqlite3.Connection:
    """SQLite gives its journal the file's own permissions."""
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    file.parent.chmod(0o700)
    file.touch(0o600)
    for other in file.parent.iterdir():  # It has a copy of notes that may be long deleted.
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > DAYS_KEPT * DAY:
                other.unlink()
    database = sqlite3.connect(file, SECONDS_TO_WAIT, check_same_thread=False)
    database.create_function("spaced", 1, spaced, deterministic=True)
    database.executescript(SCHEMA)
    return database


def count_common_terms(database: sqlite3.Connection, size: int) -> None:
    """Anew, once the notes have grown or shrunk by a tenth. The empty term has their old size."""
    before = database.execute("SELECT total(passages) FROM common WHERE term = ''").fetchone()[0]
    if abs(size - before) > before / 10:
        database.execute("DELETE FROM common")
        database.execute("INSERT INTO common SELECT term, doc FROM stems WHERE doc > ?", [COMMON])
        database.execute("INSERT INTO common VALUES ('', ?)", [size])


def state_of(path: bytes, members: list[Found]) -> str:
    """Its size comes first. A program can set a file's mtime back, but not its ctime."""
    try:
        stat = os.stat(path)  # noqa: PTH116
    except OSError:
        return "0"
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {len(members)}"


def passages_of(collector: Collector) -> Iterator[tuple[Found, Passage]]:
    corpus = collector.corpus
    for file, source in zip(collector.prose_files, corpus.files, strict=True):
        for document in source.items:
            cut = row_passages if source.unit == "row" else passages_in
            yield from ((file, passage) for passage in cut(corpus.excerpts(document)))


def remove(database: sqlite3.Connection, path: bytes) -> None:
    """`words` keeps no text, so it has to be told which words to forget."""
    database.execute(
        "INSERT INTO words(words, rowid, text) SELECT 'delete', id, "
        "spaced(title || ' ' || heading || ' ' || text) FROM passages WHERE path = ?",
        [path],
    )
    database.execute("DELETE FROM passages WHERE path = ?", [path])
    database.execute("DELETE FROM files WHERE path = ?", [path])
