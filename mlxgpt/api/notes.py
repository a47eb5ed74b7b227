"""Open the notes that a function is given."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlxgpt.data.notes import for_notes
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.retrieval.notes import Notes

NotesGiven = Notes | str | Path | Sequence[str | Path] | None


def opened(notes: NotesGiven, reading: Reading | None = None, **callbacks: Any) -> Notes | None:
    """`callbacks` are the `note` and `progress` of `Notes`."""
    if (
        isinstance(notes, Notes)
        and reading
        and (reading.include + reading.exclude or reading.verbatim)
    ):
        raise MlxgptError("These notes are read already. Give such options to `mlxgpt.Notes`.")
    if notes is None or isinstance(notes, Notes):
        return notes
    paths = [notes] if isinstance(notes, str | Path) else notes
    return Notes(*paths, **for_notes(reading or Reading()), **callbacks) if paths else None
