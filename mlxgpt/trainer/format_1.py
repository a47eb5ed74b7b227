"""Work out the split of a run of format 1, which did not store it."""

import re
from fractions import Fraction
from pathlib import Path

from mlxgpt.data.corpus import Corpus
from mlxgpt.data.dataset import Dataset
from mlxgpt.data.examples import Kind, Table
from mlxgpt.data.hashing import scramble
from mlxgpt.data.split import Split, held_out_of
from mlxgpt.trainer.settings import DataConfig


def format_1_split(data: Dataset, source: DataConfig) -> Split:
    """`data` has the digest that the run stored."""
    return split_of_table(data, source) if isinstance(data, Table) else split_of_text(data, source)


def split_of_table(table: Table, source: DataConfig) -> Split:
    """So many last rows, or the first texts of the first column in the order of their hashes."""
    if source.held_out_rows:
        return Split.of(len(table), [(len(table) - source.held_out_rows, len(table))])
    firsts = [row[table.kind.columns[0]] for row in table.rows]
    texts = sorted(set(firsts), key=lambda text: (scramble(text), text))
    count = int(len(texts) * Fraction(str(source.held_out)))
    if table.kind is Kind.TRANSLATION and source.held_out:
        count = max(round(source.held_out * len(texts)), 1)
    held = set(texts[: min(count, len(texts) - 1)])
    return Split.of(len(table), [(n, n + 1) for n, text in enumerate(firsts) if text in held])


def split_of_text(corpus: Corpus, source: DataConfig) -> Split:
    """The valid files of a lone folder, if each name began with its role; or no groups."""
    valid = [corpus.span(file.items) for file in corpus.files if file.role == "valid"]
    names = (Path(file.name).name.lower() for file in corpus.files)
    has_roles = all(re.match(r"(train|valid|validation|val|dev)($|[-._])", n) for n in names)
    if not (valid and has_roles and source.reader == 2 and len(source.files) == 1):
        alone, spread = [[n] for n in range(len(corpus))], source.held_out_from == "spread"
        valid = held_out_of(corpus, alone, Fraction(str(source.held_out)), spread, bool(source.mix))
    return Split.of(corpus.byte_count, valid)
