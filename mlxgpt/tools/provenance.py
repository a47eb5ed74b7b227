"""Where a text occurs in what a run trained on: the report of `mlxgpt inspect source`."""

from contextlib import suppress

from mlxgpt.bounds import require
from mlxgpt.disk import new_directory
from mlxgpt.errors import MlxgptError
from mlxgpt.lens.sources import SourceIndex, write_index
from mlxgpt.messages import Caution, Notify
from mlxgpt.paths import writing
from mlxgpt.records import Json
from mlxgpt.store.run import Run
from tokenizer.errors import utf8

INDEX = "source-index"  # in the run's folder, since it holds the training text
WITHOUT_PLACES = "source-index-unplaced"
MOST_CHARACTERS = 4000


def source_report(run: Run | None, text: str, top: int, note: Notify) -> Json:
    require("top", min(top, MOST_CHARACTERS), 1)
    utf8(text)  # which refuses a lone surrogate
    if len(text) > MOST_CHARACTERS:
        raise MlxgptError(
            f"That text has {len(text):,} characters. Give {MOST_CHARACTERS:,} at most."
        )
    if run is None:
        raise MlxgptError(
            "What this model was trained on is not known. Give --model a run that you trained."
        )
    return {"matches": index_of(run, note).matches(text.replace("\r\n", "\n"), top)}


def index_of(run: Run, note: Notify) -> SourceIndex:
    """It is made at the first search, from the run's files if they still are what it read."""
    if not (folder := run.folder / INDEX).is_dir():
        # Every kind of training is imported for this, which would slow each later search.
        from mlxgpt.tools.training_text import pieces_in_copy, pieces_in_files
        from mlxgpt.trainer.settings import Settings, stored_settings

        pieces, settings = None, stored_settings(run, Settings)
        with suppress(MlxgptError):
            pieces = pieces_in_files(run, settings)
        if pieces is None:
            note(Caution("The run's files are gone or have changed, so no file or line is given."))
            folder, pieces = run.folder / WITHOUT_PLACES, pieces_in_copy(run, settings)
        if not folder.is_dir():
            note(f"Indexing the training text in {folder}, which is safe to delete.")
            with writing(folder), new_directory(folder) as new:
                write_index(new, pieces)
    try:
        return SourceIndex(folder)
    except (OSError, ValueError) as error:
        raise MlxgptError(f"{folder} is damaged. Delete it, and it is made again.") from error
