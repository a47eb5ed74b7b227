"""Read a folder whose folders are labels, with a text in each of their files."""

from collections.abc import Sequence
from pathlib import Path

from mlxgpt.errors import MlxgptError
from mlxgpt.examples.columns import LABELS
from mlxgpt.examples.tables import Row, Table
from mlxgpt.messages import Notify, counted, first_few
from mlxgpt.text import files
from mlxgpt.text.documents import scan
from mlxgpt.text.finding import Finder, Found
from mlxgpt.text.options import Reading
from mlxgpt.text.skipping import Tally

BYTE_LIMIT = 100_000_000


def label_folders(found: Sequence[Found]) -> dict[str, None]:
    """The folders that could be labels: none, if more than a few files are outside them."""
    tops = [file.key.partition("/")[0] for file in found if "/" in file.key]
    return dict.fromkeys(tops) if len(found) - len(tops) <= len(found) / 5 else {}


def read_label_folders(paths: Sequence[str | Path], reading: Reading, note: Notify) -> Table:
    if reading.columns:
        raise MlxgptError("--label-folders reads folders, and --columns a table. Give one of them.")
    corpus, finder = scan(paths, reading, note), Finder(reading, Tally())
    labels: dict[str, str] = {}
    for path in paths:
        found = finder.files_in(path)
        labels |= {file.name: file.key.partition("/")[0] for file in found if "/" in file.key}
    if not labels:
        raise MlxgptError(
            f"--label-folders needs a folder for each label within {files.shown(paths[0])}."
        )
    if corpus.byte_count > BYTE_LIMIT:
        raise MlxgptError(f"Examples are held in memory, up to {BYTE_LIMIT:,} bytes. Use fewer.")
    if outside := [name for name, _ in corpus.files if name not in labels]:
        note(f"Left out {counted(len(outside), 'file')} with no label ({first_few(outside)}).")
    rows = [
        Row(name, corpus.places[n], {"text": "".join(corpus.blocks(n)), "label": labels[name]})
        for name, documents in corpus.files
        if name in labels
        for n in documents
    ]
    if not rows:
        raise MlxgptError("The labels' folders hold no text. Put a file in them for each example.")
    return Table(LABELS, rows)
