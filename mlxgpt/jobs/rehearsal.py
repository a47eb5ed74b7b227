"""Keep a chat model chatting while it learns plain text, by mixing in replies of its own.

Plain text never ends a turn, so a model that sees nothing else soon forgets how to.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from mlxgpt.config import SampleConfig
from mlxgpt.data.cells import as_json
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.tokens.batches import in_random_order
from mlxgpt.tokens.conversations import reply_to
from mlxgpt.tokens.windows import Batch
from mlxgpt.trainer.job import Job

EVERY = 4  # rows, of which the last is conversations
LONGEST_REPLY = 64  # tokens
REQUESTS = (
    "Hello!",
    "Thank you, that is all for now.",
    "Good morning. How are you?",
    "Who are you?",
    "What is the largest ocean?",
    "Which language is spoken in Brazil?",
    "Who wrote Oliver Twist?",
    "How many days are there in a week?",
    "What is 12 plus 7?",
    "Is the moon a planet? Answer briefly.",
    "What do bees make?",
    "What is the opposite of heavy?",
    "Name three vegetables, and nothing else.",
    "Give me a name for a black cat.",
    "Say in one sentence what a verb is.",
    "Explain in one sentence why ice floats.",
    "Give one short tip for sleeping well.",
    "Translate into French: The door is open.",
    "Correct this sentence: She go to school every day.",
    "Make this more polite: Send me the file.",
    "Write one sentence about autumn.",
    "Tell me a short joke.",
    "Mia has a red kite and Tom has a blue one. What colour is Tom's kite?",
    "The shop opens at nine and closes at five.\n\nQuestion: When does it close?",
    "こんにちは。",
    "日本の首都はどこですか。",
)


def own_conversations(model: LanguageModel, context: int) -> tuple[str, ...]:
    """As JSON, those in which the model ends its reply soon enough for a row to hold it."""
    asked, requests = [], []
    for text in REQUESTS:
        messages = [{"role": "user", "content": text}]
        ids = model.template.with_thinking(False).encode(messages, reply_next=True)
        if (room := min(context - len(ids), LONGEST_REPLY)) > 1:
            config = SampleConfig(room, temperature=0)
            requests.append(TextRequest(ids, model.tokenizer, config, model.reply_ends))
            asked.append(messages)
    for _ in model.engine().run(requests):
        pass
    return tuple(
        as_json([*messages, {"role": "assistant", "content": request.text}])
        for messages, request in zip(asked, requests, strict=True)
        if request.finish_reason == "stop" and request.text.strip()
    )


def with_rehearsal(job: Job, model: LanguageModel, conversations: Sequence[str], seed: int) -> Job:
    """The text's rows keep their order, so an epoch still has all of them."""
    turns = (json.loads(conversation) for conversation in conversations)
    encoded = [
        reply_to(asked, reply, model.template.with_thinking(False)) for *asked, reply in turns
    ]
    if not (encoded := [(ids, start) for ids, start in encoded if len(ids) <= job.longest + 1]):
        return job
    text_at: Callable[[int], Batch] = lru_cache(maxsize=2)(job.batch_at)
    size = len(text_at(0)["inputs"])

    def row_at(draw: int) -> Batch:
        if draw % EVERY == EVERY - 1:
            order = in_random_order(len(encoded), f"{seed} {draw} rehearsal")
            return packed([encoded[number] for number in order], job.longest)
        step, row = divmod(draw - draw // EVERY, size)
        return {name: array[row] for name, array in text_at(step).items()}

    def batch_at(step: int) -> Batch:
        rows = [row_at(draw) for draw in range(step * size, (step + 1) * size)]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    share = (EVERY - 1) / EVERY
    return replace(
        job,
        batch_at=batch_at,
        epoch_rows=math.ceil(job.epoch_rows / share),
        passes=lambda tokens: job.passes(tokens * share),
    )


def packed(conversations: Sequence[tuple[list[int], int]], context: int) -> Batch:
    """One row with as many as fit, given their ids and where their replies start."""
    ids, scored = np.zeros(context + 1, np.int32), np.zeros(context + 1, np.float32)
    at = 0
    for own, start in conversations:
        if at + len(own) <= len(ids):
            ids[at : at + len(own)] = own
            scored[at + start : at + len(own)] = 1
            at += len(own)
    return {"inputs": ids[:-1], "targets": ids[1:], "weights": scored[1:]}
