"""Learn to complete a prompt, and to stop."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from mlxgpt.data.examples import Row
from mlxgpt.evaluation.held_out import completion_scores
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.model.completion import completion_loss
from mlxgpt.tokens.batches import padded_length
from mlxgpt.tokens.completions import PROMPT_END, Completions, nothing_fits
from mlxgpt.trainer.job import Job, Setup
from mlxgpt.trainer.parallel import scorer


def completion_job(
    setup: Setup[Any], model: LanguageModel, train: list[Row], held_out: list[Row]
) -> Job:
    model = replace(model, details=replace(model.details, prompt_end=PROMPT_END))
    cut = setup.settings.source.is_format_1
    every = Completions.encode(train + held_out, model.tokenizer, model.context, setup.note, cut)
    sample = partial(model.generate, (held_out or train)[0]["prompt"], max_tokens=60, temperature=0)
    return job_for(setup, model, every, len(train), sample)


def job_for(
    setup: Setup[Any],
    model: LanguageModel,
    every: Completions,
    examples: int,
    sample: Callable[[], str],
) -> Job:
    """The first so many `examples` are trained on, and the rest are held out."""
    if not (count := sum(row.origin < examples for row in every.rows)):
        raise nothing_fits(model.context)
    taught, tested = every.part(slice(count)), every.part(slice(count, None))
    score = scorer(model.network, completion_loss, setup.world)

    def evaluate(rows: int, last: bool, every: int) -> dict[str, float]:
        chosen = tested.part(slice(None, None, every))
        return completion_scores(score, chosen, rows) if chosen.rows else {}

    return Job(
        model,
        completion_loss,
        setup.batches(taught.lengths, taught.batch_of),
        evaluate,
        evaluation_tokens=sum(tested.lengths),
        longest=min(padded_length(max(every.lengths)), model.context),
        epoch_rows=count,
        sample=sample,
        finish=lambda result: replace(result, text=sample()),
    )
