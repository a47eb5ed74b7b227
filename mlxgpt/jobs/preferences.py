"""Learn to prefer one reply to another, by DPO.

The reference model is only asked how likely it finds each reply. That is done once, before the
first step, and kept with the run, so no second model is ever held.
"""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mlxgpt.evaluation.preferences import ReplyScorer, dpo_scores
from mlxgpt.examples.batches import example_batches, padded_length
from mlxgpt.examples.completions import Completions
from mlxgpt.examples.conversations import Conversation, encode_conversations
from mlxgpt.examples.preferences import Preferences
from mlxgpt.examples.tables import Row
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.chat import sampler_of
from mlxgpt.messages import Notify
from mlxgpt.model.preference import dpo_loss
from mlxgpt.paths import writing
from mlxgpt.records import Damaged, read_record, write_record
from mlxgpt.trainer.job import Job, Setup


@dataclass(frozen=True)
class Reference:
    log_probs: str  # little-endian float32, in hexadecimal


def preference_job(
    setup: Setup[Any], model: LanguageModel, train: list[Row], held_out: list[Row]
) -> Job:
    settings, training, cut = setup.settings, setup.settings.training, len(train)
    pairs = encode_preferences(model, train + held_out, setup.note)
    lengths, score = pairs.lengths, ReplyScorer(model.gpt)
    reference = np.zeros((len(lengths), 2), "<f4")

    def prepare(rows: int) -> None:
        path = setup.run.reference
        stored = read_record(path, Reference).log_probs if setup.run.checkpoints() else None
        if (stored := setup.world.all_gather(stored)[0]) is None:
            setup.note("Scoring every reply with the model as it is, for DPO's reference.")
            reference[:] = score(pairs, rows)
            with writing(path):
                write_record(path, vars(Reference(reference.tobytes().hex())))
        elif len(stored) == 2 * reference.nbytes:
            reference[:] = np.frombuffer(bytes.fromhex(stored), "<f4").reshape(-1, 2)
        else:
            raise Damaged(f"{path} does not fit its run.")

    def evaluate(rows: int, last: bool, every: int) -> dict[str, float]:
        found = score(pairs.part(slice(cut, None, every)), rows)
        return dpo_scores(found, reference[cut::every], settings.beta) if held_out else {}

    first = (held_out or train)[0]
    sample = None if model.details.prompt_end else sampler_of(model, replies_of(first)[0])
    return Job(
        model,
        partial(dpo_loss, beta=settings.beta, lm_weight=settings.lm_weight),
        example_batches(
            lengths[:cut],
            lambda chosen: pairs.batch_of(chosen) | {"reference": reference[chosen]},
            training.batch_size,
            training.seed,
        ),
        evaluate,
        evaluation_tokens=2 * sum(lengths[cut:]),
        longest=2 * min(padded_length(max(lengths)), model.context),
        sample=sample,
        finish=lambda result: replace(result, text=sample() if sample else None),
        prepare=prepare,
        preparation_tokens=2 * sum(lengths),
    )


def encode_preferences(model: LanguageModel, rows: list[Row], note: Notify) -> Preferences:
    replies = [reply for row in rows for reply in replies_of(row)]
    if model.details.prompt_end is None:
        return Preferences(encode_conversations(replies, model.template, model.context, note))
    return Preferences(
        Completions.encode(map(as_pair, replies), model.tokenizer, model.context, note)
    )


def replies_of(row: Row) -> list[Conversation]:
    prompt = json.loads(row["prompt"])
    said = ({"role": "assistant", "content": row[side]} for side in ("chosen", "rejected"))
    return [Conversation(row, [*prompt, reply], [len(prompt)]) for reply in said]


def as_pair(conversation: Conversation) -> Row:
    *prompt, reply = (message["content"] for message in conversation.messages)
    return replace(conversation.row, cells={"prompt": "\n".join(prompt), "completion": reply})
