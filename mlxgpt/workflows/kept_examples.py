"""A run's own copy of its examples, with which it is resumed and scored once the files are gone."""

from mlxgpt.corpus.example_files import LABELS, PAIRS, read_examples, write_rows
from mlxgpt.corpus.tables import Table
from mlxgpt.errors import MlxgptError
from mlxgpt.store.files import digest_of, flush_to_disk
from mlxgpt.store.run import Run
from mlxgpt.workflows.runs import Settings


def digest_of_examples(table: Table) -> str:
    return digest_of([[row[column] for column in table.layout] for row in table.rows])


def keep_examples(run: Run, table: Table) -> None:
    write_rows(run.examples, table.rows)
    flush_to_disk(run.examples)


def kept_examples(run: Run, settings: Settings) -> Table:
    path = run.examples
    table = read_examples([path], "utf-8", (LABELS, PAIRS))
    if digest_of_examples(table) != settings["data"]:
        raise MlxgptError(f"{path} is damaged or was edited. Restore it from a copy.")
    return table
