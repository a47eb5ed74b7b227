"""Learn to reply in a conversation, and to end the turn."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mlxgpt.config import SampleConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.examples.conversations import Conversation, conversation_of, encode_conversations
from mlxgpt.examples.tables import Row
from mlxgpt.generation.batch import Continuation, finished
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.completions import job_for
from mlxgpt.tokens.chat_template import CHATML, CHATML_TOKENS
from mlxgpt.trainer.job import Job, Setup


def chat_job(setup: Setup[Any], model: LanguageModel, train: list[Row], held_out: list[Row]) -> Job:
    taught, tested = (
        encode_conversations(map(conversation_of, rows), model.template, model.context, setup.note)
        for rows in (train, held_out)
    )
    sample = sampler_of(model, conversation_of((held_out or train)[0]))
    return job_for(setup, model, taught.joined(tested), len(taught.inputs), sample)


def tokens_to_learn(model: LanguageModel) -> list[str]:
    """Special tokens that a model may never have been trained on, even if it has them."""
    if model.details.chat_template is None:
        return list(CHATML_TOKENS)
    end = model.template.end_of_turn
    if end is None:
        raise MlxgptError("This model's chat template has no token that ends a turn. Remove it.")
    known = end in model.details.stops(model.tokenizer.end_of_text)
    return [] if known else [model.tokenizer.token_bytes(end).decode()]


def ready_to_chat(model: LanguageModel) -> LanguageModel:
    """With ChatML unless it has a template, and stopping at the end of its turn."""
    template = model.details.chat_template or CHATML
    model = replace(model, details=replace(model.details, chat_template=template))
    return replace(model, details=replace(model.details, stop=model.reply_ends))


def sampler_of(model: LanguageModel, conversation: Conversation) -> Callable[[], str]:
    """A function that gives the model's own first reply in this conversation."""
    asked = conversation.messages[: conversation.replies[0]]
    choices = [[id] for id in model.template.encode(asked, reply_next=True)[-model.context :]]

    def sample() -> str:
        row = Continuation(choices, model.tokenizer, SampleConfig(60, 0), model.reply_ends)
        return f"> {asked[-1]['content'][-200:]}\n{finished(model.gpt, [row])[0].text}"

    return sample
