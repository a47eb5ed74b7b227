"""Files to answer from."""

from collections.abc import Sequence
from pathlib import Path

from mlxgpt.arguments import checked
from mlxgpt.bounds import require
from mlxgpt.data.dataset import USUAL
from mlxgpt.data.notes import for_notes
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, ignore
from mlxgpt.retrieval.index import OnProgress
from mlxgpt.retrieval.notes import SOURCES, Evidence, IndexedNotes, Source
from mlxgpt.retrieval.search import CANDIDATES


class Notes(IndexedNotes):
    """Files and folders to answer from. They are indexed at once, and again when they change."""

    @checked
    def __init__(
        self,
        *paths: str | Path,
        encoding: str = "utf-8",
        encoding_of: str | Sequence[str] = (),
        include: str | Sequence[str] = (),
        exclude: str | Sequence[str] = (),
        verbatim: bool = False,
        note: Notify = ignore,
        progress: OnProgress = ignore,
    ) -> None:
        if not paths:
            raise MlxgptError("Name the files or folders that hold the notes.")
        reading = Reading.of(
            encoding=encoding,
            encoding_of=encoding_of,
            include=include,
            exclude=exclude,
            verbatim=verbatim,
        )
        super().__init__(paths, reading, note, progress)

    @checked
    def search(self, question: str, limit: int = SOURCES) -> list[Source]:
        """The passages that match best, each with its `file`, `line` or `page`, and `text`."""
        require("limit", limit, 1, CANDIDATES)
        self.refresh()
        return Evidence(self.hits(question)[:limit]).sources


NotesGiven = Notes | str | Path | Sequence[str | Path] | None


def opened(
    notes: NotesGiven, note: Notify, reading: Reading = USUAL, progress: OnProgress = ignore
) -> IndexedNotes | None:
    if isinstance(notes, Notes) and (reading.include or reading.exclude or reading.verbatim):
        raise MlxgptError(
            "These notes have already been read. Give such options to `mlxgpt.Notes`."
        )
    if notes is None or isinstance(notes, Notes):
        return notes
    paths = [notes] if isinstance(notes, str | Path) else notes
    return IndexedNotes(paths, for_notes(reading), note, progress) if paths else None
