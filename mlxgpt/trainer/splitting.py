"""The split of a new run, of a branch, and of a run that is resumed."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from mlxgpt.data import files
from mlxgpt.data.corpus import Corpus, Span
from mlxgpt.data.dataset import Dataset
from mlxgpt.data.duplicates import copied_stretches
from mlxgpt.data.examples import Kind, Row, Table
from mlxgpt.data.groups import groups_in
from mlxgpt.data.split import Split, merged, size_of, split_dataset
from mlxgpt.distributed.world import World
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, Notify, counted
from mlxgpt.records import Damaged
from mlxgpt.store.run import Run
from mlxgpt.tokens.folder import Tokens
from mlxgpt.trainer.data import SplitRecord, kept_examples, split_record, stored_split
from mlxgpt.trainer.format_1 import format_1_split
from mlxgpt.trainer.job import Recipe
from mlxgpt.trainer.origins import parent_of
from mlxgpt.trainer.settings import READER, S, Settings, stored_settings


def new_split(data: Dataset, settings: Settings, note: Notify) -> Split:
    """A branch keeps its parent's split. On other data, it is not scored on what that learned."""
    source = settings.source
    parent = parent_of(settings.branch_from)[0] if settings.branch_from else None
    old = stored_settings(parent, Settings) if parent else settings
    if parent and old.source.data == source.data:
        if (source.held_out, source.held_out_from) != (
            old.source.held_out,
            old.source.held_out_from,
        ):
            raise MlxgptError(
                "A branch keeps the split of its parent, which has learned all the rest. "
                "Leave out --held-out and --held-out-from."
            )
        return stored_split(parent, old, data)
    split = split_dataset(
        data, source.held_out, source.held_out_from == "spread", bool(source.mix), note
    )
    if not parent or not split.valid:
        return split
    if isinstance(data, Table):
        table, before = kept_examples(parent, old)
        valid, unit = list(new_rows(data, split, Table(table.rows_in(before.train)))), "row"
    else:
        valid, unit = list(new_stretches(data, split, Tokens.open(parent.tokens))), "byte"
    if learned := size_of(split.valid) - size_of(valid):
        note(Caution(f"Not scoring on {counted(learned, unit)} that the parent has learned."))
    return Split(split.train, merged(valid), split.test)


def new_rows(table: Table, split: Split, learned: Table) -> Iterator[Span]:
    numbers = [number for span in split.valid for number in range(*span)]
    for group in groups_in(Table(table.rows_in(split.valid) + learned.rows)):
        if group[-1] < len(numbers):
            yield from (table.span(numbers[row]) for row in group)


def new_stretches(corpus: Corpus, split: Split, learned: Tokens) -> list[Span]:
    blocks = np.array_split(learned.train, len(learned.train) // 100_000 + 1)
    texts = (learned.tokenizer.decode(block.tolist()) for block in blocks)
    known = copied_stretches(corpus, split.valid, texts)
    return Split.of(
        corpus.byte_count, [*known, *Split.of(corpus.byte_count, split.valid).train]
    ).train


def data_to_resume(
    recipe: Recipe[S], run: Run, settings: S, named: bool, world: World, note: Notify
) -> tuple[Dataset, Split] | tuple[None, None]:
    """The run's data, checked, and its split. There are none where its tokens have to do."""
    source = settings.source
    has_copy = run.examples.exists()
    with suppress(Damaged):
        has_copy = has_copy or bool(Tokens.open(run.tokens))
    record = None  # Only rank 0 has the run's folder.
    if not source.is_format_1:
        record = vars(split_record(run)) if run.split.exists() or run.checkpoints() else None
        record = world.all_gather(record)[0]

    def own_copy(reason: str) -> tuple[Table, Split] | tuple[None, None]:
        note(f"The run continues with its own copy of the data, as {reason}.")
        return kept_examples(run, settings) if run.examples.exists() else (None, None)

    if source.notes and world.all_gather(run.examples.exists() and run.split.exists())[0]:
        note("The run continues with its own copy of the data, as the notes may have changed.")
        return shared_examples(run, settings, world)
    if has_copy and source.reader < READER:
        return own_copy("files were read differently when it began")
    if (
        has_copy
        and not named
        and (gone := [name for name in source.files if not Path(name).exists()])
    ):
        return own_copy(f"{files.shown(gone[0])} is gone")
    data = recipe.read(settings, note)
    if data.digest != source.data:
        is_translator = isinstance(data, Table) and data.kind is Kind.TRANSLATION
        advice = "" if is_translator else " `mlxgpt finetune` teaches this model the new data."
        raise MlxgptError(
            f"The data has changed since {run.folder} was started. Restore it to resume, or start "
            f"a new run.{advice}"
        )
    if source.is_format_1:
        return data, format_1_split(data, source)
    return data, SplitRecord(**record).split if record else new_split(data, settings, note)


def shared_examples(run: Run, settings: Settings, world: World) -> tuple[Table, Split]:
    """The copy that rank 0 has."""
    table, split = (Table([]), Split([], [])) if world.rank else kept_examples(run, settings)
    if world.size == 1:
        return table, split
    cells, sides = world.all_gather([[row.cells for row in table.rows], [*vars(split).values()]])[0]
    rows = [Row(run.examples.name, line, row) for line, row in enumerate(cells, 1)]
    return Table(rows), Split(*([(start, stop) for start, stop in side] for side in sides))
