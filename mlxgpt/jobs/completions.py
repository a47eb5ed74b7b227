"""Learn to complete a prompt, and to stop."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from mlxgpt.evaluation.held_out import completion_scores
from mlxgpt.examples.batches import example_batches, padded_length
from mlxgpt.examples.completions import PROMPT_END, Completions
from mlxgpt.examples.tables import Row
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.model.completion import completion_loss
from mlxgpt.trainer.job import Job, Setup
from mlxgpt.trainer.parallel import scorer


def completion_job(
    setup: Setup[Any], model: LanguageModel, train: list[Row], held_out: list[Row]
) -> Job:
    model = replace(model, details=replace(model.details, prompt_end=PROMPT_END))
    every = Completions.encode(train + held_out, model.tokenizer, model.context, setup.note)
    sample = partial(model.generate, (held_out or train)[0]["prompt"], max_tokens=60, temperature=0)
    return job_for(setup, model, every, len(train), sample)


def job_for(
    setup: Setup[Any], model: LanguageModel, every: Completions, cut: int, sample: Callable[[], str]
) -> Job:
    """The rows from `cut` on are held out."""
    training, taught, tested = (
        setup.settings.training,
        every.part(slice(cut)),
        every.part(slice(cut, None)),
    )
    score = scorer(model.network, completion_loss, setup.world)

    def evaluate(rows: int, last: bool, every: int) -> dict[str, float]:
        chosen = tested.part(slice(None, None, every))
        return completion_scores(score, chosen, rows) if chosen.inputs else {}

    return Job(
        model,
        completion_loss,
        example_batches(taught.lengths, taught.batch_of, training.batch_size, training.seed),
        evaluate,
        evaluation_tokens=sum(tested.lengths),
        longest=min(padded_length(max(every.lengths)), model.context),
        sample=sample,
        finish=lambda result: replace(result, text=sample()),
    )
