"""Read files to score. Of a folder that has its own split, only a held-out part counts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mlxgpt.data.collector import Wanted
from mlxgpt.data.corpus import SourceFile, Span
from mlxgpt.data.dataset import Dataset, read
from mlxgpt.data.examples import Table
from mlxgpt.data.finding import Finder
from mlxgpt.data.log import ReadingLog
from mlxgpt.data.options import Reading
from mlxgpt.data.roles import named_role, with_roles
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, first_few


def read_to_score(
    paths: Sequence[str | Path], reading: Reading, wanted: Wanted, note: Notify
) -> Dataset:
    is_split = is_split_folder(paths, reading)
    data = read(paths, reading, replace(wanted, own_split=is_split), note)
    if is_split:
        names = first_few([file.name for file in scored_files(data)])
        if scored_files(data)[0].role == "train":
            raise MlxgptError(
                f"Only the training part of this folder can be read ({names}), and a model "
                "that learned it would score too well. To score it anyway, name its files."
            )
        note(f"This folder has its own split, so only {names} is scored.")
    return data


def is_split_folder(paths: Sequence[str | Path], reading: Reading) -> bool:
    """Whether there are `train` files beside held-out ones. Files that are named all count."""
    finder = Finder(reading, log := ReadingLog())
    found = [file for part in with_roles([*map(finder.files_in, paths)], log) for file in part]
    named = filter(None, (named_role(file, len(paths) > 1) for file in found))
    has_train = any(name.role == "train" for name in named)
    return has_train and any(file.role != "train" and not file.given for file in found)


def scored_files(data: Dataset) -> list[SourceFile]:
    """`test` comes before `valid`, which has chosen the best checkpoint."""
    held_out = ([file for file in data.files if file.role == role] for role in ("test", "valid"))
    return next(filter(None, held_out), data.files)


def scored_spans(data: Dataset) -> list[Span]:
    return [data.span(file.items) for file in scored_files(data)]


def scored_rows(table: Table) -> Table:
    return Table(table.rows_in(scored_spans(table)))


def training_rows(table: Table) -> Table:
    spans = (table.span(file.items) for file in table.files if file.role == "train")
    return Table(table.rows_in(spans))
