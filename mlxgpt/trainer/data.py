"""What a run stores of its data when it begins, and how that is read again."""

import json
from dataclasses import dataclass

from mlxgpt.data import files, rows
from mlxgpt.data.dataset import Dataset
from mlxgpt.data.examples import Row, Table
from mlxgpt.data.split import Split, merged
from mlxgpt.disk import new_file
from mlxgpt.errors import MlxgptError
from mlxgpt.paths import writing
from mlxgpt.records import Damaged, Json, read_record, write_record
from mlxgpt.store.run import RUN_FORMAT, Run
from mlxgpt.trainer.format_1 import format_1_split
from mlxgpt.trainer.settings import READER, Options, Settings

SPLIT_LIMIT = 1 << 30  # bytes in split.json


@dataclass(frozen=True)
class SplitRecord:
    """Each side is written as its spans: `0-120 130-400`."""

    train: str
    valid: str
    test: str
    examples: str  # the digest of examples.jsonl, if there is one

    @property
    def split(self) -> Split:
        sides = (
            (span.partition("-") for span in side.split())
            for side in (self.train, self.valid, self.test)
        )
        return Split(*([(int(start), int(stop)) for start, _, stop in side] for side in sides))


def data_settings(data: Dataset, settings: Settings, options: Options) -> Json:
    """Those that depend on what was read."""
    if settings.source.mix and isinstance(data, Table):
        raise MlxgptError("--mix is for plain text, and these are examples. Leave it out.")
    usual = "spread" if len(data) > 1 else "end"
    return {
        "data": data.digest,
        "reader": READER,
        "held_out_rows": 0,
        "held_out_from": options.get("held_out_from") or usual,
    }


def store_data(run: Run, data: Dataset, split: Split) -> None:
    """The split, and the examples that the run uses. A text is stored later, as tokens."""
    digest = ""
    if isinstance(data, Table):
        used = Table(data.rows_in(merged(split.train + split.valid)))
        with (
            writing(run.examples),
            new_file(run.examples) as new,
            new.open("w", encoding="utf-8") as file,
        ):
            file.writelines(json.dumps(row.cells, ensure_ascii=False) + "\n" for row in used.rows)
        digest = used.digest
    train, valid, test = (" ".join(f"{a}-{b}" for a, b in side) for side in vars(split).values())
    with writing(run.split):
        write_record(
            run.split,
            vars(SplitRecord(train, valid, test, digest)),
            format=RUN_FORMAT,
            limit=SPLIT_LIMIT,
        )


def split_record(run: Run) -> SplitRecord:
    record: SplitRecord = read_record(run.split, SplitRecord, format=RUN_FORMAT, limit=SPLIT_LIMIT)
    return record


def stored_split(run: Run, settings: Settings, data: Dataset) -> Split:
    """`data` is what the run read when it began."""
    return (
        format_1_split(data, settings.source)
        if settings.source.is_format_1
        else split_record(run).split
    )


def kept_examples(run: Run, settings: Settings) -> tuple[Table, Split]:
    """The run's own copy, and the split in terms of its rows."""
    with files.open_text(run.examples, "utf-8") as text:
        objects = rows.json_objects(text, name := files.shown(run.examples), ".jsonl")
        table = Table([Row(name, line, cells) for line, cells in objects])
    record = None if settings.source.is_format_1 else split_record(run)
    if table.digest != (record.examples if record else settings.source.data):
        raise Damaged(f"{run.examples} is damaged or was edited.")
    if not record:
        return table, format_1_split(table, settings.source)
    split = record.split
    valid = {number for span in split.valid for number in range(*span)}
    used = (number for span in merged(split.train + split.valid) for number in range(*span))
    return table, Split.of(len(table), [(at, at + 1) for at, n in enumerate(used) if n in valid])
