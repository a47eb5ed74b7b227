"""Gather the text and the rows of every file, and account for what is left out."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlxgpt.data import cells, markers
from mlxgpt.data.columns import UNUSED, Naming, plain_name
from mlxgpt.data.conversations import TEMPLATED, strings_in, turns_in, without_markers
from mlxgpt.data.corpus import Corpus, SourceFile
from mlxgpt.data.examples import Kind, Row
from mlxgpt.data.files import ENCODINGS, WrongEncoding
from mlxgpt.data.finding import Found
from mlxgpt.data.libraries import NotUnderstood, UnusableFile
from mlxgpt.data.markers import Excerpt
from mlxgpt.data.options import EVERY_FIELD, Reading
from mlxgpt.data.rows import GIVEN_TWICE, Fields, RowSource
from mlxgpt.data.schemas import Schema, example_schema, text_schema
from mlxgpt.data.threads import threaded
from mlxgpt.errors import MlxgptError

CHARACTER_LIMIT = 100_000_000  # of examples, which are held in memory
MOST_BAD_ROWS = 0.1  # More than this share, and the file is not what it was taken for.


@dataclass(frozen=True)
class Wanted:
    """What a command can use."""

    kinds: tuple[Kind, ...] = ()  # of examples
    headerless: Kind | None = None  # what it takes a table without a header for
    prose: bool = True  # plain text, into a `Corpus`
    lines: bool = False  # plain text, as an example on each line
    own_split: bool = False  # Files called train, valid and test keep those roles.
    or_text: bool = False  # What is in doubt as examples is plain text, as it is for `train`.
    options_must_apply: bool = True


class Collector:
    def __init__(self, reading: Reading, wanted: Wanted) -> None:
        self.reading, self.wanted, self.corpus = reading, wanted, Corpus()
        self.log, field = self.corpus.log, plain_name(reading.text_field)
        self.as_text = bool(field) or reading.label_folders or not wanted.kinds
        self.kinds = (Kind.TEXT, Kind.COMPLETION) if self.as_text else wanted.kinds
        self.kinds += (Kind.TEXT,) if wanted.prose else ()
        renamed = {field: "text"} if field not in ("", EVERY_FIELD) else {}
        self.naming = Naming((), renamed) if field else Naming.parse(reading.columns)
        self.tables: list[tuple[Found, list[Row]]] = []
        self.prose_files: list[Found] = []  # one for each of the corpus's files
        self.failures: list[tuple[Found, MlxgptError]] = []
        self.seen: defaultdict[str, set[bytes]] = defaultdict(set)  # documents, by role
        self.characters, self.has_read_rows = 0, False

    @contextmanager
    def going_on_after(self, file: Found) -> Iterator[None]:
        """Record a file that cannot be read, so that one error can name all such files."""
        before = len(self.corpus)
        try:
            yield
        except (WrongEncoding, NotUnderstood, UnusableFile) as error:
            is_spare = isinstance(error, UnusableFile) and not file.given and file.role == "train"
            if len(self.corpus) > before or not (is_spare or file.role == "test"):
                self.failures.append((file, error))
            else:
                kind = error.kind if isinstance(error, UnusableFile) else "test file"
                self.log.skip(kind, file.name, getattr(error, "remedy", ""))

    def add_prose(self, file: Found, unit: str, found: Iterable[Iterable[Excerpt]]) -> None:
        """A row is one document, whatever it holds. Any other text is divided at markers."""

        def remark(before: str, after: str) -> None:
            self.log.remark(before, file.name, after)

        if not self.wanted.prose:
            return self.add_lines(file, (piece for pieces in found for piece in pieces))
        if not self.reading.verbatim:
            found = (markers.prose_in(pieces, remark) for pieces in found)
            if unit != "row":
                found = (d for pieces in found for d in markers.marked_documents(pieces, remark))
        first, count = len(self.corpus), 0
        for count, pieces in enumerate(found, 1):
            pieces = list(pieces) if unit == "row" else pieces
            if fault := self.corpus.add(pieces, self.seen[file.role]):
                if isinstance(pieces, list):
                    self.log.skip(f"{fault} row", f"{file.name}:{pieces[0].line}")
                else:
                    self.log.skip(f"{fault} {'file' if count == 1 else 'document'}", file.name)
        if len(self.corpus) > first:
            documents = range(first, len(self.corpus))
            self.corpus.files.append(SourceFile(file.name, documents, file.role, unit))
            self.prose_files.append(file)
        elif not count:
            self.log.skip("empty file", file.name)

    def add_lines(self, file: Found, pieces: Iterable[Excerpt]) -> None:
        if not self.wanted.lines:
            remedy = "Save a table as .csv, .tsv or .jsonl."
            raise UnusableFile("other file", f"{file.name} is not a table.", remedy)
        lines = (pair for piece in pieces for pair in enumerate(piece.text.split("\n"), piece.line))
        rows = [Row(file.name, n, {"text": line.strip()}) for n, line in lines if line.strip()]
        if rows and all("\t" in row["text"] for row in rows):
            raise NotUnderstood(f"{file.name} looks like a table. Save it as a .tsv file.")
        self.tables += [(file, rows)] if rows else []

    def add_rows(self, file: Found, rows: RowSource) -> None:
        if self.reading.text_field == EVERY_FIELD:
            every = ([Excerpt("\n".join(strings_in(row)), line)] for line, row in rows.records)
            return self.add_prose(file, "row", every)
        schema = self.schema_for(rows := rows if self.naming.given else threaded(rows, self.log))
        self.has_read_rows, used = True, schema.used
        names = zip(rows.header, rows.columns, strict=True)
        unused = [name.strip() for name, ours in names if ours not in (*used, UNUSED, "")]
        if unused and not self.reading.text_field and schema.kind is not Kind.ROLLOUT:
            noun = "column" if len(unused) == 1 else "columns"
            self.log.remark(f"Not using the {noun} {repr(unused)[1:-1][:200]} of ", file.name, ".")
        if self.wanted.prose and (
            schema.kind is Kind.TEXT or (schema.fields == ("text",) and self.reading.verbatim)
        ):
            return self.add_prose(file, "row", self.text_rows(rows))
        if self.as_text:
            self.log.remark(f"Joined {', '.join(schema.fields)} in each row of ", file.name, ".")
            joined = ([Excerpt(row.text, row.line)] for row in self.examples(rows, schema))
            return self.add_prose(file, "row", joined)
        if schema.fields != schema.kind.columns:
            self.log.remark(f"Reading {', '.join(schema.fields)} in each row of ", file.name, ".")
        found = []
        for row in self.examples(rows, schema):
            found.append(row)
            self.characters += sum(map(len, row.cells.values()))
            if self.characters > CHARACTER_LIMIT:
                raise row.error(
                    f"examples may have up to {CHARACTER_LIMIT:,} characters. Use fewer."
                )
        self.tables += [(file, found)] if found else []

    def schema_for(self, rows: RowSource) -> Schema:
        try:
            if not self.as_text:
                return example_schema(rows, self.kinds, self.naming, self.wanted.prose)
        except NotUnderstood as error:
            if not (self.wanted.or_text and "text" in rows.columns and not self.naming.given):
                raise
            self.log.warn(f"`finetune` would ask: {error}")
        return text_schema(rows, self.naming)

    def text_rows(self, rows: RowSource) -> Iterator[list[Excerpt]]:
        for line, row in rows.records:
            try:
                yield [Excerpt(self.text_of(row), line)]
            except cells.NotToBeLearned as reason:
                self.log.skip(str(reason), f"{rows.name}:{line}")
            except MlxgptError as error:
                raise NotUnderstood(f"{rows.name}, line {line}: {error}") from error

    def text_of(self, row: Fields | str) -> str:
        if isinstance(row, str):
            raise MlxgptError(row)
        field = self.reading.text_field
        if "text" not in row or not isinstance(text := row["text"], str | None):
            raise MlxgptError(
                f"there is no string in the field {field or 'text'!r}, among {list(row)!r:.200}. "
                "Put the text in quotes, or name the field that holds it with --text-field."
            )
        if not field:
            cells.require_weight(row)
        if not text or self.reading.verbatim:
            return text or ""
        turns = turns_in(text) if TEMPLATED.match(text) else []
        return "\n".join(turn["content"] for turn in turns) or without_markers(text)

    def examples(self, rows: RowSource, schema: Schema) -> Iterator[Row]:
        """A few bad rows are left out and counted."""
        count, faults = 0, list[tuple[int, str]]()
        for line, row in rows.records:
            count += 1
            try:
                if isinstance(row, str):
                    raise MlxgptError(row)
                found = cells.cells_of(row, schema, self.reading.verbatim)
                if schema.kind is Kind.ROLLOUT:  # under the file's own names
                    own = dict(zip(rows.columns, map(str.strip, rows.header), strict=True))
                    fields = {own.get(k, k): v for k, v in row.items() if v is not GIVEN_TWICE}
                    found["fields"] = cells.as_json(fields)
                yield Row(rows.name, line, found)
            except cells.NotToBeLearned as reason:
                self.log.skip(str(reason), f"{rows.name}:{line}")
            except MlxgptError as error:
                faults.append((line, "" if faults else f"{rows.name}, line {line}: {error}"))
        if not count:
            raise NotUnderstood(f"{rows.name} has a header but no rows. Give it some examples.")
        if len(faults) > MOST_BAD_ROWS * count:
            share = f"{len(faults):,} rows of {count:,} are bad, under {rows.header!r:.200}."
            raise NotUnderstood(f"{faults[0][1]} {share}")
        for line, fault in faults:
            self.log.skip("bad row", f"{rows.name}:{line}", fault)

    def require_no_failures(self) -> None:
        """The error names every file, with options that can be pasted."""
        if len(failures := self.failures) == 1 and failures[0][0].given:
            raise failures[0][1]
        lines = [error.args[0] for _, error in failures]
        if undecoded := [file for file, error in failures if isinstance(error, WrongEncoding)]:
            options = (f"--encoding-of {shlex.quote(f'{file.glob}=cp1252')}" for file in undecoded)
            lines.append(f"Name the encoding, {ENCODINGS}. Use --encoding for all files, or:")
            lines.append("  " + " ".join(options))
        if failures:
            options = (f"--exclude {shlex.quote(file.glob)}" for file, _ in failures)
            lines += ["Or leave out what cannot be read:", "  " + " ".join(options)]
            raise MlxgptError("\n".join(lines))
