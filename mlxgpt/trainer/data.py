"""What a run records about its data when it begins, and how it finds that data again."""

import math
from contextlib import suppress
from pathlib import Path

from mlxgpt.errors import MlxgptError
from mlxgpt.examples.columns import SENTENCES
from mlxgpt.examples.reading import read_rows
from mlxgpt.examples.tables import Table
from mlxgpt.messages import Notify, ignore
from mlxgpt.records import Damaged, Json
from mlxgpt.store.run import Run
from mlxgpt.text.files import shown
from mlxgpt.trainer.job import Data, Recipe
from mlxgpt.trainer.settings import Options, S, Settings

READER = 2  # Raise it whenever the same files and options may give other text.


def data_settings(data: Data, settings: Settings, options: Options) -> Json:
    """Those that depend on what was read."""
    source, chosen = settings.source, options.get("held_out_from")
    found: Json = {"data": data.digest, "reader": READER}
    if not isinstance(data, Table):
        return found | {"held_out_from": chosen or ("spread" if len(data) > 1 else "end")}
    if source.mix:
        raise MlxgptError("--mix is for plain text, and these are examples. Leave it out.")
    last = min(math.ceil(round(source.held_out * len(data.rows), 6)), len(data.rows) - 1)
    rows = data.held_out or last * (chosen == "end")
    return found | {"held_out_from": "end" if rows else "spread", "held_out_rows": rows}


def data_to_resume(
    recipe: Recipe[S], run: Run, settings: S, named: bool, note: Notify
) -> Data | None:
    """The run's data, checked. Once the files are gone, its own examples or tokens are used."""

    def own_copy(reason: str) -> Table | None:
        note(f"The run goes on with its own copy of the data, as {reason}.")
        return kept_examples(run, settings) if run.examples.exists() else None

    has_copy = run.examples.exists() or run.tokens.exists()
    gone = [name for name in settings.source.files if not Path(name).exists()]
    if gone and not named and has_copy:
        return own_copy(f"{shown(gone[0])} is gone")
    if settings.source.reader < READER and has_copy and not gone:
        with suppress(MlxgptError):
            data = recipe.read(settings, ignore)
            # Its split has to be the same too, and the first reader knew no valid files.
            if data.digest == settings.source.data and not getattr(data, "first_held_out", None):
                return data
        return own_copy("its files have changed, or were read differently when it began")
    data = recipe.read(settings, note)
    if data.digest != settings.source.data:
        tunable = not (isinstance(data, Table) and data.columns == SENTENCES)
        raise MlxgptError(
            f"The data has changed since {run.folder} was started. Restore it to resume, or start "
            f"a new run.{' `mlxgpt finetune` teaches this model the new data.' * tunable}"
        )
    return data


def kept_examples(run: Run, settings: Settings) -> Table:
    table = read_rows(run.examples)
    if table.digest != settings.source.data:
        raise Damaged(f"{run.examples} is damaged or was edited.")
    return table
