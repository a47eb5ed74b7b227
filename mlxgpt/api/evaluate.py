"""Score a model on what its run held out, or on any text or examples."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mlxgpt.api.classify import classify_rows
from mlxgpt.config import require
from mlxgpt.distributed.world import World
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.held_out import completion_scores, text_scores
from mlxgpt.examples.completions import Completions
from mlxgpt.examples.reading import LABELS, PAIRS, holds_rows, read_examples
from mlxgpt.examples.tables import Row
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.finetune import split_examples
from mlxgpt.loading import Name, loaded, run_of, training_tokens
from mlxgpt.messages import Notify, ignore
from mlxgpt.model.completion import completion_loss
from mlxgpt.model.loss import next_token_loss
from mlxgpt.text.documents import scan
from mlxgpt.tokens.prepare import prepare_tokens
from mlxgpt.tokens.windows import scoring_batches
from mlxgpt.trainer.driver import kept_examples
from mlxgpt.trainer.parallel import scorer
from mlxgpt.trainer.settings import Settings, stored_settings

BATCH_TOKENS = 2048
NOTHING_HELD_OUT = "This run held nothing out. Name a file to score it on."


def evaluate(
    model: LanguageModel | Name,
    *files: str | Path,
    encoding: str = "utf-8",
    text_field: str = "text",
    context: int | None = None,
    note: Notify = ignore,
    stride: int | None = None,
) -> dict[str, float]:
    """`loss`, `perplexity`, `bits_per_byte` and `tokens`, with each token scored once.

    The text is read in windows of `context` tokens that do not overlap. A model that was
    fine-tuned on examples is scored on examples as it was in training: by the loss of the
    completions, or by the `loss` and `accuracy` of the labels.

    A `stride` adds the scores of overlapping windows, under names that start with `sliding_`.
    """
    model = loaded(model, note)
    context = model.context if context is None else context
    require("context", context, 1, model.config.context)
    require("stride", context if stride is None else stride, 1, context)
    if rows := examples_for(model, files, encoding, note):
        if stride:
            raise MlxgptError("--stride is for plain text, and these are examples. Leave it out.")
        if model.config.classes:
            return classify_rows(model, rows, note, context)[1]
        examples = Completions.encode(rows, model.tokenizer, context, note)
        at_once = max(BATCH_TOKENS // max(examples.lengths), 1)
        return completion_scores(scorer(model.gpt, completion_loss, World()), examples, at_once)
    score = scorer(model.gpt, next_token_loss, World())
    if text_field == "text" and any(holds_rows(name, encoding) for name in files):
        note("Scoring a table as plain text. To ask its rows as questions, give it to --task.")
    with tempfile.TemporaryDirectory() as folder:
        if files:
            corpus = scan(files, encoding, text_field, note)
            ids = prepare_tokens(corpus, Path(folder), model.tokenizer, held_out=0).train
        elif not len(ids := training_tokens(model).held_out):
            raise MlxgptError(NOTHING_HELD_OUT)
        at_once = max(BATCH_TOKENS // context, 1)
        batches = partial(scoring_batches, ids, context, at_once, model.start)
        scores = text_scores(score, batches, model.tokenizer)
        if stride:
            sliding = text_scores(score, partial(batches, stride=stride), model.tokenizer)
            scores |= {f"sliding_{name}": sliding[name] for name in sliding if name != "tokens"}
            scores["stride"] = stride
        return scores


def examples_for(
    model: LanguageModel, files: Sequence[str | Path], encoding: str, note: Notify
) -> list[Row]:
    """The examples to score. There are none if the model or the files are about plain text."""
    if not (model.config.classes or model.details.prompt_end is not None):
        return []
    if any(holds_rows(name, encoding) for name in files):
        columns = LABELS if model.config.classes else PAIRS
        return read_examples(files, encoding, [columns], note).rows
    if files:
        return []
    if (run := run_of(model)) is None:
        raise MlxgptError(
            "This model is not in the run that has its examples. Name a file of them."
        )
    settings = stored_settings(run, Settings)
    if not (rows := split_examples(kept_examples(run, settings), settings)[1]):
        raise MlxgptError(NOTHING_HELD_OUT)
    return rows
