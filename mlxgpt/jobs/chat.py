"""Learn to reply in a conversation, and to end the turn."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mlxgpt.config import SampleConfig
from mlxgpt.data.conversations import replies_in
from mlxgpt.data.examples import Row
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.jobs.completions import job_for
from mlxgpt.tokens.chat_template import CHATML, CHATML_TOKENS
from mlxgpt.tokens.conversations import encode_conversations
from mlxgpt.trainer.job import Job, Setup


def chat_job(setup: Setup[Any], model: LanguageModel, train: list[Row], held_out: list[Row]) -> Job:
    cut = setup.settings.source.is_format_1
    every = encode_conversations(train + held_out, model.template, model.context, setup.note, cut)
    return job_for(setup, model, every, len(train), sampler_of(model, (held_out or train)[0]))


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


def sampler_of(model: LanguageModel, row: Row) -> Callable[[], str]:
    """A function that gives the model's own first reply in this conversation."""
    asked = row.messages[: replies_in(row.messages)[0]]
    ids = model.template.with_tools(row.tools).encode(asked, reply_next=True)
    prompt, config = ids[-model.context :], SampleConfig(60, temperature=0)

    def sample() -> str:
        reply = TextRequest(prompt, model.tokenizer, config, model.reply_ends)
        return f"> {asked[-1]['content'][-200:]}\n{''.join(model.engine().stream(reply))}"

    return sample
