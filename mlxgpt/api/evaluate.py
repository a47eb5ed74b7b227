"""Score a model on what its run held out, or on any text or examples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from mlxgpt.api.answers import answer_report, read_questions
from mlxgpt.api.examples import example_report
from mlxgpt.api.notes import NotesGiven, opened
from mlxgpt.api.overlap import warn_if_learned
from mlxgpt.api.texts import BATCH_TOKENS, Extras, line_report, score_corpus, score_held_out
from mlxgpt.arguments import checked
from mlxgpt.bounds import require
from mlxgpt.data.collector import Wanted
from mlxgpt.data.corpus import Corpus
from mlxgpt.data.dataset import USUAL, Dataset
from mlxgpt.data.examples import Kind, Table
from mlxgpt.data.files import suffix_of
from mlxgpt.data.in_memory import Texts, with_texts
from mlxgpt.data.options import USUAL_FIELD, Reading
from mlxgpt.data.rows import SUFFIXES
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.outcomes import Report, about_baseline
from mlxgpt.evaluation.reading import read_to_score, scored_rows, scored_spans
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded, run_of, training_tokens
from mlxgpt.messages import Notify, ignore
from mlxgpt.paths import path_of
from mlxgpt.store.run import Run
from mlxgpt.tokens.folder import Tokens
from mlxgpt.trainer.data import kept_examples
from mlxgpt.trainer.settings import Settings, stored_settings

LONG_CONTEXT_WINDOW = 1024  # for a model whose whole context would not fit in a batch
NOTHING_HELD_OUT = "This run held nothing out. Name a file to score it on."
NOT_WITH_EACH = (
    "--each takes no --stride, --adapt or --text-field. For a column, give --columns text=NAME."
)
REPLIES = (Kind.COMPLETION, Kind.PREFERENCE)


@checked
def evaluate(
    model: LanguageModel | Name,
    *files: str | Path,
    encoding: str = "utf-8",
    text_field: str | None = USUAL_FIELD,
    context: int | None = None,
    note: Notify = ignore,
    stride: int | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    encoding_of: str | Sequence[str] = (),
    verbatim: bool = False,
    columns: str = "",
    label_folders: bool = False,
    texts: Texts | None = None,
    each: bool = False,
    baseline: LanguageModel | Name = None,
    notes: NotesGiven = None,
    limit: int | None = None,
    progress: Callable[[float], None] = ignore,
    adapt: bool = False,
) -> Report:
    """`loss`, `perplexity`, `bits_per_byte` and `tokens`, with each token scored once.

    The text is read in windows of `context` tokens that do not overlap. A model that was
    fine-tuned on examples is scored on examples as it was in training: by the loss of the
    completions, or by the `loss` and `accuracy` of the labels.

    A `stride` adds the scores of overlapping windows, under names that start with `sliding_`.
    `adapt` adds those of a copy of the model that learns from each stretch after predicting it,
    under names that start with `adaptive_`.
    `each` adds a list of `examples`, or of `texts` for the lines of plain text. A `baseline` adds
    that model's scores on the same data, and how many examples are `fixed` and `broken`.

    With `notes`, the files hold questions about them, of which the first `limit` are asked. The
    scores are then `f1`, `exact_match`, `accuracy`, `recall` and `not_in_notes`.
    """
    reading = Reading.of(
        encoding=encoding,
        encoding_of=encoding_of,
        text_field=text_field,
        include=include,
        exclude=exclude,
        verbatim=verbatim,
        columns=columns,
        label_folders=label_folders,
    )
    if notes not in (None, (), []):
        if context or stride or adapt or texts is not None:
            raise MlxgptError(
                "--notes asks the questions in files. Leave out --context, --stride and --adapt."
            )
        questions = read_questions(files, reading, limit, note)
        index = opened(notes, note, reading, progress)
        assert index is not None
        both = loaded(model, note), baseline_for(baseline, note)
        return answer_report(*both, questions, index, each, note, progress)
    if limit is not None:
        raise MlxgptError("limit is for questions about notes. Give notes, or leave it out.")
    if not files and texts is None and replace(reading, encoding="utf-8", text_field="") != USUAL:
        raise MlxgptError("Options that say how files are read need files. Name some.")
    if each and (stride or adapt or reading.text_field):
        raise MlxgptError(NOT_WITH_EACH)
    model = loaded(model, note)
    require("context", model.context if context is None else context, 1, model.gpt.config.context)
    with with_texts(files, texts) as names:
        data = read_files(model, names, reading, each, note) if names else held_out(model, each)
    if names and not model.config.classes:  # Short rows in fine-tuning do not shorten the model.
        model = with_context(model, model.config.context)
    extras = Extras(stride, adapt, progress)
    return report_on(model, baseline_for(baseline, note), data, context, extras, each, note)


def baseline_for(name: LanguageModel | Name, note: Notify) -> LanguageModel | None:
    with about_baseline(note) as marked:
        other = None if name is None else loaded(name, marked)
        if other and other.config.family == "transformer":
            raise MlxgptError(f"{other.name} is a translator. Give a model that continues text.")
    return other


def report_on(
    model: LanguageModel,
    baseline: LanguageModel | None,
    data: Dataset | Tokens,
    context: int | None,
    extras: Extras,
    each: bool,
    note: Notify,
) -> Report:
    stride = extras.stride
    if isinstance(data, Table) and (stride or extras.adapt):
        option = "--stride" if stride else "--adapt"
        raise MlxgptError(f"{option} is for plain text, and these are examples. Leave it out.")
    if isinstance(data, Table) and holds_examples(data, model):
        context = context or model.context
        baseline = baseline and with_context(baseline, min(context, baseline.config.context))
        return example_report(with_context(model, context), baseline, data, each, note)
    window = context or model.context
    if isinstance(data, Corpus) and context is None and window > BATCH_TOKENS:
        window = min(max(LONG_CONTEXT_WINDOW, stride or 0), window)
        note(f"Reading in windows of {window:,} tokens. --context takes up to {model.context:,}.")
    if baseline and baseline.config.context < window:
        window = baseline.config.context
        note(f"Both models read windows of {window:,} tokens, the most that the baseline takes.")
    require("stride", window if stride is None else stride, 1, window)
    model, baseline = with_context(model, window), baseline and with_context(baseline, window)
    if isinstance(data, Table):
        return line_report(model, baseline, data.rows)

    def score(scored: LanguageModel) -> Report:
        if isinstance(data, Corpus):
            return score_corpus(scored, data, scored_spans(data), extras)
        return score_held_out(scored, data, extras)

    return score(model) | ({"baseline": score(baseline)} if baseline else {})


def with_context(model: LanguageModel, context: int) -> LanguageModel:
    return replace(model, details=replace(model.details, context=context))


def holds_examples(table: Table, model: LanguageModel) -> bool:
    """And not texts, as labelled ones are for a model that has no label head."""
    return bool(model.config.classes) if table.kind is Kind.LABEL else table.kind is not Kind.TEXT


def kinds_learned(model: LanguageModel) -> tuple[Kind, ...]:
    if model.config.classes:
        return (Kind.PREFERENCE if model.is_reward_model else Kind.LABEL,)
    if model.details.prompt_end is not None:
        return REPLIES
    return () if model.details.chat_template is None else (*REPLIES, Kind.CONVERSATION)


def read_files(
    model: LanguageModel, files: Sequence[str | Path], reading: Reading, each: bool, note: Notify
) -> Dataset:
    kinds = kinds_learned(model)
    if not (kinds or each) and (reading.columns or reading.label_folders):
        raise MlxgptError(
            f"{model.name} has learned no examples, so it is scored on plain text. Leave out "
            "--columns and --label-folders, or ask a table's rows as questions with --task."
        )
    if reading.label_folders and Kind.LABEL not in kinds:
        raise MlxgptError(f"{model.name} has learned no labels. Leave out --label-folders.")
    if not (kinds or each or reading.text_field) and any(suffix_of(f) in SUFFIXES for f in files):
        note("Scoring a table as plain text. To ask its rows as questions, give it to --task.")
    if each:
        data: Dataset = read_each(kinds, files, reading, note)
    else:
        data = read_to_score(files, reading, Wanted(kinds, kinds[0] if kinds else None), note)
    data = scored_rows(data) if isinstance(data, Table) else data
    warn_if_learned(model, data, note)
    return data


def read_each(
    kinds: tuple[Kind, ...], files: Sequence[str | Path], reading: Reading, note: Notify
) -> Dataset:
    """Examples, or else a row for each line of text."""
    # Read by lines, the README in a folder of examples would be rows too, and so would the texts
    # in folders that are labels.
    if kinds and (reading.label_folders or any(path_of(name).is_dir() for name in files)):
        notes: list[str] = []
        data = read_to_score(files, reading, Wanted(kinds, kinds[0]), notes.append)
        if isinstance(data, Table):
            for line in notes:
                note(line)
            return data
    usable = dict.fromkeys([*(kinds or (Kind.LABEL, *REPLIES)), Kind.LABEL, Kind.TEXT])
    wanted = Wanted((*usable,), next(iter(usable)), prose=False, lines=True)
    return read_to_score(files, reading, wanted, note)


def held_out(model: LanguageModel, each: bool) -> Table | Tokens:
    run = run_of(model)
    if run and run.record().command == "reinforce":
        return held_out_answers(model, run)
    if not kinds_learned(model) or (run and run.tokens.is_dir()):
        if each:
            raise MlxgptError("--each scores examples, or the lines of files. Name some files.")
        if not len((tokens := training_tokens(model)).held_out):
            raise MlxgptError(NOTHING_HELD_OUT)
        return tokens
    if run is None:
        raise MlxgptError(
            "This model is not in the run that has its examples. Name a file of them."
        )
    table, split = kept_examples(run, stored_settings(run, Settings))
    if not split.valid:
        raise MlxgptError(NOTHING_HELD_OUT)
    return Table(table.rows_in(split.valid))


def held_out_answers(model: LanguageModel, run: Run) -> Table:
    table, split = kept_examples(run, stored_settings(run, Settings))
    rows = [row.as_answered() for row in table.rows_in(split.valid) if "expected" in row.cells]
    if not rows or not (kinds := kinds_learned(model)):
        raise MlxgptError(
            "This run learned from rewards, and its summary has the held-out reward. To score it "
            "on a text or on examples, name their file."
        )
    return Table(rows if Kind.CONVERSATION in kinds else [row.as_completion() for row in rows])
