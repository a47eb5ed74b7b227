"""Learn to complete a prompt, and to stop."""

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
    training, context, cut = setup.settings.training, model.context, len(train)
    model = replace(model, details=replace(model.details, prompt_end=PROMPT_END))
    every = Completions.encode(train + held_out, model.tokenizer, context, setup.note)
    taught = Completions(every.inputs[:cut], every.targets[:cut], context)
    tested = Completions(every.inputs[cut:], every.targets[cut:], context)
    score = scorer(model.network, completion_loss, setup.world)
    sample = partial(model.generate, (held_out or train)[0]["prompt"], max_tokens=60, temperature=0)
    return Job(
        model,
        completion_loss,
        example_batches(taught.lengths, taught.batch_of, training.batch_size, training.seed),
        lambda rows, last: completion_scores(score, tested, rows) if held_out else {},
        evaluation_tokens=sum(tested.lengths),
        longest=min(padded_length(max(every.lengths)), context),
        sample=sample,
        finish=lambda result: replace(result, text=sample()),
    )
