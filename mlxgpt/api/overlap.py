"""Warn of a score on data that the model's run trained on."""

from collections.abc import Sequence
from contextlib import suppress

from mlxgpt.data.dataset import Dataset
from mlxgpt.data.examples import Kind, Row, Table
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.reading import scored_files
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import run_of
from mlxgpt.messages import Caution, Notify, counted
from mlxgpt.trainer.data import kept_examples
from mlxgpt.trainer.settings import Settings, stored_settings

ADVICE = "which flatters its score. `mlxgpt eval` with no files scores what it held out."


def warn_if_learned(model: LanguageModel, data: Dataset, note: Notify) -> None:
    """Rows are compared one by one, and a text as a whole."""
    if (run := run_of(model)) is None:
        return
    with suppress(MlxgptError):  # A damaged run is no reason not to score its checkpoint.
        settings = stored_settings(run, Settings)
        if not isinstance(data, Table):
            if data.digest == settings.source.data and scored_files(data) == data.files:
                note(Caution(f"This model was trained on this text, {ADVICE}"))
        elif run.examples.is_file():
            kept, split = kept_examples(run, settings)
            key = prompt_of if kept.kind is Kind.ROLLOUT else lambda row: (*row.cells.items(),)
            learned = set(map(key, kept.rows_in(split.train)))
            if seen := sum(key(row) in learned for row in data.rows):
                rows = f"{seen:,} of the {counted(len(data), 'row')}"
                note(Caution(f"This model was trained on {rows}, {ADVICE}"))


def prompt_of(row: Row) -> object:
    said = row.messages[:-1] if row.messages[-1]["role"] == "assistant" else row.messages
    return tuple(message["content"] for message in said)


def warn_if_asked_before(model: LanguageModel, questions: Sequence[Row], note: Notify) -> None:
    """A reader's run has each question at the end of a message, after its passages."""
    if (run := run_of(model)) is None or (prompt := model.details.notes_prompt) is None:
        return
    opening = prompt.form.partition("{notes}")[2].partition("{question}")[0]
    with suppress(MlxgptError):
        kept, split = kept_examples(run, stored_settings(run, Settings))
        learned = {row.prompt.rpartition(opening)[2] for row in kept.rows_in(split.train)}
        if seen := sum(row["question"] in learned for row in questions):
            asked = f"{seen:,} of the {counted(len(questions), 'question')}"
            note(Caution(f"This model's run had {asked}, which inflates its score. Use others."))
