"""Score a model, and perhaps a baseline, on examples of the kinds that `finetune` learns."""

from collections.abc import Sequence

from mlxgpt.api.classify import labels_of, predict
from mlxgpt.api.replies import rows_that_fit, score_preferences, score_replies
from mlxgpt.api.rewards import rank_pairs
from mlxgpt.api.tasks import Task, score_task
from mlxgpt.data.examples import Kind, Row, Table
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.labels import label_scores
from mlxgpt.evaluation.outcomes import Evaluation, Outcome, Report, about_baseline, report_of
from mlxgpt.evaluation.tasks import Question
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.messages import Caution, Notify, counted, first_few
from mlxgpt.tokens.labels import label_numbers

NUMBERED_LABELS = Caution(
    "These labels are not words, so a model that has not learned them can only guess. "
    "To give them words, compare the two with --task and --label."
)


def example_report(
    model: LanguageModel, baseline: LanguageModel | None, table: Table, each: bool, note: Notify
) -> Report:
    rows, before = table.rows, None
    if baseline and table.kind is not Kind.LABEL:
        rows = rows_for_both(model, baseline, rows, note)

    def score(scored: LanguageModel, note: Notify) -> Evaluation:
        if table.kind is Kind.LABEL:
            if scored.config.classes:
                return score_labels(scored, rows, note)
            return score_label_names(scored, rows, labels_of(model), note)
        if table.kind is Kind.PREFERENCE and scored.is_reward_model:
            return rank_pairs(scored, rows, note)
        if table.kind is Kind.PREFERENCE:
            return score_preferences(scored, rows, note)
        return score_replies(scored, rows, each or baseline is not None, note)

    if baseline:
        with about_baseline(note) as marked:
            before = score(baseline, marked)
    return report_of(score(model, note), before, each)


def rows_for_both(
    model: LanguageModel, baseline: LanguageModel, rows: Sequence[Row], note: Notify
) -> list[Row]:
    """Two scores compare only if they are of the same rows."""
    fitting = rows_that_fit(model, rows)
    with about_baseline(note):
        fitting &= rows_that_fit(baseline, rows)
        if not fitting:
            raise MlxgptError("No row fits the contexts of both models. Shorten the rows.")
    if lost := [row.name for number, row in enumerate(rows) if number not in fitting]:
        which = f"{counted(len(lost), 'row')} ({first_few(lost)})"
        note(Caution(f"Left {which} out of both scores, as too long for one of the models."))
    return [rows[number] for number in sorted(fitting)]


def score_labels(model: LanguageModel, rows: Sequence[Row], note: Notify) -> Evaluation:
    labels = label_numbers(rows, names := labels_of(model))
    predictions, found = predict(model, [row["text"] for row in rows], note)
    outcomes = [
        Outcome(row, text, names[label], got, got == names[label])
        for row, label, (text, got, _) in zip(rows, labels, predictions, strict=True)
    ]
    return Evaluation(label_scores(found, labels, names), outcomes)


def score_label_names(
    model: LanguageModel, rows: Sequence[Row], names: Sequence[str], note: Notify
) -> Evaluation:
    """For a model without a label head: the labels' names are the choices of a task."""
    note("This model has no label head, so it chooses the likeliest label to follow each text.")
    if not any(map(str.isalpha, "".join(names))):
        note(NUMBERED_LABELS)
    labelled = zip(rows, label_numbers(rows, names), strict=True)
    questions = [Question(row, row["text"], tuple(names), label) for row, label in labelled]
    return score_task(model, Task(questions), False, note)
