"""Read files, folders and standard input once, into a `Dataset`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import cast

from mlxgpt.data import archives, files, rows
from mlxgpt.data.cells import as_json
from mlxgpt.data.collector import CHARACTER_LIMIT, Collector, Wanted
from mlxgpt.data.corpus import Corpus
from mlxgpt.data.examples import FINETUNING_KINDS, Kind, Row, Table
from mlxgpt.data.finding import Finder, Found
from mlxgpt.data.formats import FileReader
from mlxgpt.data.markers import Excerpt
from mlxgpt.data.options import Reading
from mlxgpt.data.roles import ROLES, with_roles
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, counted, first_few, ignore

Dataset = Corpus | Table  # Plain text stays on disk, and examples are in memory.
Inputs = Sequence[str | Path]

USUAL = Reading()
PLAIN_TEXT = Wanted()
TO_TRAIN = Wanted(own_split=True)
TO_FINETUNE = Wanted(FINETUNING_KINDS, Kind.LABEL, own_split=True)
ABOUT_THE_FOLDER = re.compile(r"(.*/)?(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)


def read(paths: Inputs, reading: Reading, wanted: Wanted, note: Notify = ignore) -> Dataset:
    if reading.text_field and (reading.columns or reading.label_folders):
        raise MlxgptError("--text-field is for plain text. Leave it out to learn examples.")
    if reading.columns and reading.label_folders:
        raise MlxgptError("--label-folders reads folders, and --columns a table. Give one of them.")
    collector = Collector(reading, wanted)
    corpus, log, finder = collector.corpus, collector.log, Finder(reading, collector.log)
    found = [finder.files_in(path) for path in paths]
    # A glob may also name a workbook's sheet, which is not known until that is read.
    suffixes = {files.suffix_of(file.key) for part in found for file in part}
    if wanted.options_must_apply and suffixes.isdisjoint(rows.WORKBOOK_SUFFIXES):
        finder.require_matches()
    found = with_roles(found, log) if wanted.own_split else found
    for path, part in zip(paths, found, strict=True):
        first = len(corpus)
        read_files(part, FileReader(collector, finder))
        corpus.sources.append((files.shown(path), range(first, len(corpus))))
    collector.require_no_failures()
    collector.seen.clear()
    if wanted.options_must_apply:
        finder.require_matches()
    for glob in finder.encoded.unused if Kind.QUESTION not in wanted.kinds else ():
        log.warn(f"--encoding-of {glob!r} matches nothing.")

    dataset = labelled_by_folder(collector) if reading.label_folders else dataset_of(collector)
    if not any(file.role == "train" for file in dataset.files):
        where = files.shown(paths[0]) if len(paths) == 1 else "what was named"
        what = "is no text" if wanted.prose else "are no examples"
        fault = f"There {what}{' to train on' if len(dataset) else ''} in {where}."
        raise MlxgptError(" ".join([fault, *log.lines(), "Name a file that holds some."]))
    option = "--columns" if reading.columns else "--text-field"
    if collector.naming.given and wanted.options_must_apply and not collector.has_read_rows:
        raise MlxgptError(f"{option} is for tables, and none of these files is one. Leave it out.")
    names = [file.name for file in dataset.files]
    size = counted(len(dataset), "row")
    if isinstance(dataset, Corpus):
        size = counted(dataset.byte_count, "byte")
        size += f" in {counted(len(dataset), 'document')}" if len(dataset) > len(names) else ""
    note(f"Read {size} from {counted(len(names), 'file')} ({first_few(names)}).")
    for line in log.lines():
        note(line)
    return dataset


def read_corpus(
    paths: Inputs, reading: Reading = USUAL, note: Notify = ignore, wanted: Wanted = PLAIN_TEXT
) -> Corpus:
    return cast(Corpus, read(paths, reading, wanted, note))


def read_table(paths: Inputs, reading: Reading, wanted: Wanted, note: Notify = ignore) -> Table:
    return cast(Table, read(paths, reading, replace(wanted, prose=False), note))


def read_files(found: Sequence[Found], reader: FileReader) -> None:
    """A zip is opened once for all of its members."""
    for path, group in groupby(found, key=lambda file: file.path):
        members, name = list(group), files.shown(path)
        with files.open_bytes(path) as packed:
            archive = archives.open_zip(packed, name) if members[0].member else None
            for file in members:
                with reader.collector.going_on_after(file):
                    opened = packed
                    if archive:
                        opened = archives.open_member(archive, file.member, file.name)
                    reader.read(file, archives.decompressed(opened, file.name))


def dataset_of(collector: Collector) -> Dataset:
    """Examples, unless there are none. They may not be mixed with text, or with another kind."""
    corpus, log, tables = collector.corpus, collector.log, collector.tables
    prose = [f for f in collector.prose_files if f.given or not ABOUT_THE_FOLDER.fullmatch(f.key)]
    prose = [file for file in prose if file.role != "test"]
    if all(file.role == "test" for file, _ in tables):
        labels = {file.key.split("/")[0] if "/" in file.key else "" for file in prose}
        if len(labels) > 1 and "" not in labels and not collector.as_text:
            log.remark(
                "To learn the folders ",
                first_few(sorted(labels)),
                " as labels, add --label-folders.",
            )
        return corpus
    if prose and collector.wanted.or_text:
        log.remark(
            "`finetune` would refuse the examples in ", tables[0][0].name, " beside plain text."
        )
        for file, found in tables:
            collector.add_prose(file, "row", ([Excerpt(row.text, row.line)] for row in found))
        return corpus
    if prose:
        raise MlxgptError(
            f"{tables[0][0].name} holds examples, and {prose[0].name} plain text. Name one kind, "
            "choose with --include or --exclude, or learn a column as text with --text-field."
        )
    for file in collector.prose_files:
        log.skip("other file", file.name)
    kinds = {row.kind for file, found in tables for row in found if file.role != "test"}
    chats = Kind.CONVERSATION in kinds and Kind.CONVERSATION in collector.wanted.kinds
    table = Table([], [], log)
    for file, found in tables:
        found = [as_dialogue(row, chats) for row in found]
        if table.rows and found[0].kind is not table.kind:
            if file.role == "test":  # A test often comes without its answers.
                log.skip("test file", file.name)
                continue
            raise MlxgptError(
                f"{table.rows[0].file} has {' and '.join(table.kind.columns)}, but {file.name} "
                f"has {' and '.join(found[0].kind.columns)}. Use one kind at a time."
            )
        table.add(file.name, file.role, found)
    return table


def as_dialogue(row: Row, chats: bool) -> Row:
    """Among conversations, a completion is one too. Where none are wanted, it is the reverse."""
    if chats and row.kind is Kind.COMPLETION:
        return replace(row, cells={"messages": as_json(row.messages)})
    return row.as_completion() if row.kind is Kind.CONVERSATION and not chats else row


def labelled_by_folder(collector: Collector) -> Table:
    """A text's label is the name of the topmost folder that it is in, below any `train`."""
    corpus, table = collector.corpus, Table([], [], collector.log)
    if corpus.byte_count > CHARACTER_LIMIT:
        raise MlxgptError(f"Examples may have up to {CHARACTER_LIMIT:,} bytes. Use fewer.")
    roles = ROLES if any(file.role != "train" for file in corpus.files) else {}
    for file, source in zip(collector.prose_files, corpus.files, strict=True):
        folders = (file.member or file.key).split("/")[:-1]
        if label := next((name for name in folders if name.lower() not in roles), None):
            texts = ("".join(corpus.blocks(document)) for document in source.items)
            found = [Row(file.name, 0, {"text": text, "label": label}) for text in texts]
            table.add(file.name, file.role, found)
        else:
            collector.log.skip("unlabelled file", file.name, "Give each label a folder.")
    return table
