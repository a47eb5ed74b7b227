"""Score a model on what its run held out, or on any text or examples."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mlxgpt.api.classify import classify_rows
from mlxgpt.arguments import checked
from mlxgpt.config import require
from mlxgpt.data.collector import Wanted
from mlxgpt.data.dataset import Dataset, read
from mlxgpt.data.examples import Kind, Table
from mlxgpt.data.files import suffix_of
from mlxgpt.data.in_memory import Texts, with_texts
from mlxgpt.data.options import USUAL_FIELD, Reading
from mlxgpt.data.rows import SUFFIXES
from mlxgpt.distributed.world import World
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.held_out import by_source, completion_scores, text_scores
from mlxgpt.evaluation.preferences import ReplyScorer, ranking_scores
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.preferences import encode_preferences
from mlxgpt.loading import Name, loaded, run_of, training_tokens
from mlxgpt.messages import Notify, ignore
from mlxgpt.model.completion import completion_loss, exact_matches
from mlxgpt.model.loss import next_token_loss
from mlxgpt.tokens.batches import scoring_groups
from mlxgpt.tokens.completions import Completions
from mlxgpt.tokens.conversations import encode_conversations
from mlxgpt.tokens.prepare import prepare_tokens
from mlxgpt.tokens.windows import scoring_batches
from mlxgpt.trainer.data import kept_examples
from mlxgpt.trainer.parallel import scorer
from mlxgpt.trainer.settings import Settings, stored_settings

BATCH_TOKENS = 2048
LONG_CONTEXT_WINDOW = 1024  # for a model whose whole context would not fit in a batch
NOTHING_HELD_OUT = "This run held nothing out. Name a file to score it on."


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
) -> dict[str, float]:
    """`loss`, `perplexity`, `bits_per_byte` and `tokens`, with each token scored once.

    The text is read in windows of `context` tokens that do not overlap. A model that was
    fine-tuned on examples is scored on examples as it was in training: by the loss of the
    completions, or by the `loss` and `accuracy` of the labels.

    A `stride` adds the scores of overlapping windows, under names that start with `sliding_`.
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
    with with_texts(files, texts) as names:
        return scores_of(model, names, reading, context, stride, note)


def scores_of(
    model: LanguageModel | Name,
    files: Sequence[str | Path],
    reading: Reading,
    context: int | None,
    stride: int | None,
    note: Notify,
) -> dict[str, float]:
    if not files and replace(reading, encoding="utf-8", text_field="") != Reading():
        raise MlxgptError("Options that say how files are read need files. Name some.")
    model = loaded(model, note)
    chosen, context = context, model.context if context is None else context
    require("context", context, 1, model.config.context)
    require("stride", context if stride is None else stride, 1, context)
    if isinstance(data := data_for(model, files, reading, note), Table):
        if stride:
            raise MlxgptError("--stride is for plain text, and these are examples. Leave it out.")
        return example_scores(model, data, context, note)
    if files and chosen is None and context > BATCH_TOKENS:
        context = max(LONG_CONTEXT_WINDOW, stride or 0)
        note(f"Reading in windows of {context:,} tokens. --context takes up to {model.context:,}.")
    score = scorer(model.gpt, next_token_loss, World())
    with tempfile.TemporaryDirectory() as folder:
        if data:
            tokens = prepare_tokens(data, Path(folder), model.tokenizer)
        elif not len((tokens := training_tokens(model)).held_out):
            raise MlxgptError(NOTHING_HELD_OUT)

        def scores_on(ids: np.ndarray, stride: int | None = None) -> dict[str, float]:
            rows = max(BATCH_TOKENS // context, 1)
            batches = partial(scoring_batches, ids, context, rows, model.start, stride=stride)
            return text_scores(score, batches, model.tokenizer) if len(ids) else {}

        scores = scores_on(ids := tokens.train if files else tokens.held_out)
        scores |= by_source(scores_on(held_out) for _, held_out in tokens.sources)
        if stride:
            sliding = scores_on(ids, stride)
            scores |= {f"sliding_{name}": sliding[name] for name in sliding if name != "tokens"}
            scores["stride"] = stride
        return scores


def example_scores(
    model: LanguageModel, table: Table, context: int, note: Notify
) -> dict[str, float]:
    if model.config.classes:
        return classify_rows(model, table.rows, note, context)[1]
    model = replace(model, details=replace(model.details, context=context))
    if table.kind is Kind.PREFERENCE:
        pairs = encode_preferences(model, table.rows, note)
        return ranking_scores(
            ReplyScorer(model.gpt)(pairs, max(BATCH_TOKENS // max(pairs.lengths), 1))
        )
    if model.details.prompt_end is None:
        examples = encode_conversations(table.rows, model.template, context, note)
    else:
        examples = Completions.encode(table.rows, model.tokenizer, context, note)
    at_once = max(BATCH_TOKENS // max(examples.lengths), 1)
    batches = map(examples.batch_of, scoring_groups(examples.lengths, at_once))
    exact, rows = scorer(model.gpt, exact_matches, World())(batches)
    scores = completion_scores(scorer(model.gpt, completion_loss, World()), examples, at_once)
    return scores | {"exact_match": exact / rows}


def data_for(
    model: LanguageModel, files: Sequence[str | Path], reading: Reading, note: Notify
) -> Dataset | None:
    """What to score. It is None if that is the held-out tokens of the model's run."""
    kinds: tuple[Kind, ...] = (Kind.LABEL,) if model.config.classes else ()
    if not kinds and model.details.prompt_end is not None:
        kinds = (Kind.COMPLETION, Kind.PREFERENCE)
    elif not kinds and model.details.chat_template is not None:
        kinds = (Kind.COMPLETION, Kind.PREFERENCE, Kind.CONVERSATION)
    if not kinds and (reading.columns or reading.label_folders):
        raise MlxgptError(
            f"{model.name} has learned no examples, so it is scored on plain text. Leave out "
            "--columns and --label-folders, or ask a table's rows as questions with --task."
        )
    if reading.label_folders and Kind.LABEL not in kinds:
        raise MlxgptError(f"{model.name} has learned no labels. Leave out --label-folders.")
    if files:
        if not (kinds or reading.text_field) and any(suffix_of(name) in SUFFIXES for name in files):
            note("Scoring a table as plain text. To ask its rows as questions, give it to --task.")
        return read(files, reading, Wanted(kinds, kinds[0] if kinds else None), note)
    if not kinds:
        return None
    run = run_of(model)
    if run is None:
        raise MlxgptError(
            "This model is not in the run that has its examples. Name a file of them."
        )
    if run.tokens.is_dir():
        return None
    table, split = kept_examples(run, stored_settings(run, Settings))
    if not split.valid:
        raise MlxgptError(NOTHING_HELD_OUT)
    return Table(table.rows_in(split.valid))
