"""Learn to prefer one reply to another, by DPO.

The reference model is only asked how likely it finds each reply. That is done once, before the
first step, and kept with the run, so no second model is ever held.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mlxgpt.data.examples import Row
from mlxgpt.evaluation.preferences import dpo_scores, score_pairs
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.chat import sampler_of
from mlxgpt.messages import Notify
from mlxgpt.model.preference import dpo_loss
from mlxgpt.paths import writing
from mlxgpt.records import Damaged, read_record, write_record
from mlxgpt.tokens.batches import padded_length
from mlxgpt.tokens.completions import Completions, nothing_fits
from mlxgpt.tokens.conversations import encode_conversations
from mlxgpt.tokens.preferences import Preferences, reply_rows
from mlxgpt.trainer.job import Job, Setup

# DPO alone goes on pushing the rejected replies down, and the chosen ones and all else with them.
# The chosen reply's own loss holds it up, and this beta ends the push sooner than the usual 0.1.
DPO_BETA, DPO_LM_WEIGHT = 0.5, 1.0


@dataclass(frozen=True)
class Reference:
    log_probs: str  # little-endian float32, in hexadecimal


def preference_job(
    setup: Setup[Any], model: LanguageModel, train: list[Row], held_out: list[Row]
) -> Job:
    settings = setup.settings
    preferences = encode_preferences(
        model, train + held_out, setup.note, settings.source.is_format_1
    )
    lengths, origins = preferences.lengths, np.array(preferences.origins)
    if not (cut := int((origins < len(train)).sum())):
        raise nothing_fits(model.context)
    reference = np.zeros((len(train) + len(held_out), 2), "<f4")  # 0 for what does not fit

    def prepare(rows: int) -> None:
        path = setup.run.reference
        stored = read_record(path, Reference).log_probs if setup.run.checkpoints() else None
        if (stored := setup.world.all_gather(stored)[0]) is None:
            setup.note("Scoring every reply with the model as it is, for DPO's reference.")
            reference[origins] = score_pairs(model.engine(), preferences)
            with writing(path):
                write_record(path, vars(Reference(reference.tobytes().hex())))
        elif len(stored) == 2 * reference.nbytes:
            reference[:] = np.frombuffer(bytes.fromhex(stored), "<f4").reshape(-1, 2)
        else:
            raise Damaged(f"{path} does not match its run.")

    def evaluate(rows: int, last: bool, every: int) -> dict[str, float]:
        if cut == len(lengths):
            return {}
        found = score_pairs(model.engine(), preferences.part(slice(cut, None, every)))
        return dpo_scores(found, reference[origins[cut::every]], settings.beta)

    first = (held_out or train)[0]
    sample = None if model.details.prompt_end else sampler_of(model, reply_rows([first])[0])
    return Job(
        model,
        partial(dpo_loss, beta=settings.beta, lm_weight=settings.lm_weight),
        setup.batches(
            lengths[:cut],
            lambda chosen: preferences.batch_of(chosen) | {"reference": reference[origins[chosen]]},
        ),
        evaluate,
        evaluation_tokens=2 * sum(lengths[cut:]),
        longest=2 * min(padded_length(max(lengths)), model.context),
        epoch_rows=cut,
        sample=sample,
        finish=lambda result: replace(result, text=sample() if sample else None),
        prepare=prepare,
        preparation_tokens=2 * sum(lengths),
    )


def encode_preferences(
    model: LanguageModel, rows: list[Row], note: Notify, cut: bool = False
) -> Preferences:
    replies, context = reply_rows(rows), model.context
    if model.details.prompt_end is None:
        return Preferences.of(encode_conversations(replies, model.template, context, note, cut))
    completions = map(Row.as_completion, replies)
    return Preferences.of(Completions.encode(completions, model.tokenizer, context, note, cut))
