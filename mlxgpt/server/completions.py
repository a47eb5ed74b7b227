"""From the body of a text or chat completion to the engine's requests, one for each choice."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mlxgpt.config import SampleConfig
from mlxgpt.data.conversations import Message, messages_in
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.reply import ChatPrompt
from mlxgpt.generation.schema import refuse_stop_strings
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.records import Json
from mlxgpt.retrieval.chat import PromptWithNotes
from mlxgpt.retrieval.notes import IndexedNotes
from mlxgpt.server.bodies import (
    MOST_CHOICES,
    ChatBody,
    FunctionTool,
    TextBody,
    read_body,
    texts_or_ids,
)
from mlxgpt.server.choices import ChatChoice, Echo, TextChoice
from mlxgpt.server.context import refuse_if_far_too_long, too_long
from mlxgpt.tokens.chat_template import END_THINK
from mlxgpt.tokens.foreign import prefix_of
from mlxgpt.web import HttpError

OPENAI_TEMPERATURE = 1.0


@dataclass(frozen=True)
class PendingCompletion:
    body: TextBody | ChatBody
    choices: Sequence[TextChoice | ChatChoice]  # `n` for each prompt
    citations: Json = field(default_factory=dict)  # `sources`, if the server has notes

    @property
    def requests(self) -> list[TextRequest]:
        return [choice.request for choice in self.choices]

    def envelope(self, model_name: str) -> Json:
        """The fields that the response, or every chunk of it, begins with."""
        prefix, kind = "cmpl", "text_completion"
        if isinstance(self.body, ChatBody):
            prefix = "chatcmpl"
            kind = "chat.completion.chunk" if self.body.stream else "chat.completion"
        id = f"{prefix}-{uuid.uuid4().hex}"
        return {"id": id, "object": kind, "created": int(time.time()), "model": model_name}

    def usage(self) -> Json:
        """A prompt counts once, however many choices it has."""
        firsts = self.requests[:: self.body.n]
        prompt_tokens = sum(len(request.prompt) for request in firsts)
        completion_tokens = sum(len(request.ids) for request in self.requests)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(request.cached for request in firsts)},
        }


def text_completion(raw: bytes, model: LanguageModel) -> PendingCompletion:
    body, tokenizer = read_body(raw, TextBody), model.tokenizer
    prompts = texts_or_ids(body.prompt, tokenizer.vocab_size, MOST_CHOICES, "prompt")
    if body.n * len(prompts) > MOST_CHOICES:
        raise HttpError(f"n times the number of prompts may be {MOST_CHOICES} at most.", "n")
    ends = [id for id in (*(model.details.stop or ()), tokenizer.end_of_text) if id is not None]
    schema, choices = body.response_format.schema, []
    for prompt in prompts:
        ids, echo = read_prompt(prompt, model)
        scored = list(enumerate(ids[1:])) if body.echo and body.logprobs is not None else []
        for config in sample_configs(body, ids, model):
            if schema is not None:
                refuse_stop_strings(config)
            constraint = None if schema is None else model.grammars.json(schema, ends)
            request = TextRequest(
                ids,
                tokenizer,
                config,
                ends,
                keep_end=True,  # Evaluation tools drop the last entry, which they take for it.
                constraint=constraint,
                top=body.logprobs,
                targets=scored,
            )
            choices.append(TextChoice(request, echo if body.echo else None))
    return PendingCompletion(body, choices)


def read_prompt(prompt: str | list[int], model: LanguageModel) -> tuple[list[int], Echo]:
    """A special token's name is that token. A begin token is added unless the text has its own."""
    if not isinstance(prompt, str):
        return prompt, Echo(model.tokenizer.decode(prompt))
    text, prefix = model.framed(prompt), prefix_of(model.tokenizer)
    refuse_if_far_too_long(text, model, "prompt")
    typed = model.tokenizer.encode(text, allow_special=True)
    ids = (typed if typed[: len(prefix)] == prefix else prefix + typed) or [model.start]
    return ids, Echo(text, added=len(ids) - len(typed))


def chat_completion(
    raw: bytes, model: LanguageModel, notes: IndexedNotes | None = None
) -> PendingCompletion:
    body = read_body(raw, ChatBody)
    try:
        messages = messages_in(body.messages)
    except MlxgptError as error:
        raise HttpError(f"In messages, {error}", "messages") from error
    refuse_if_far_too_long(model.template.render(messages, True), model, "messages")
    chosen = body.tool_choice
    tool_choice = {"name": chosen.function.name} if isinstance(chosen, FunctionTool) else chosen
    think, schema = thinking_switch(body, messages, model), body.response_format.schema
    asked = model, messages, body.tools, tool_choice, think, schema
    prompt = PromptWithNotes(notes, *asked) if notes else ChatPrompt(*asked)
    top = body.top_logprobs if body.logprobs else None
    choices = [
        ChatChoice(prompt.request(config, top), prompt.parser(), body)
        for config in sample_configs(body, prompt.ids, model)
    ]
    if isinstance(prompt, PromptWithNotes):
        return PendingCompletion(body, choices, {"sources": prompt.turn.evidence.sources})
    return PendingCompletion(body, choices)


def thinking_switch(body: ChatBody, messages: list[Message], model: LanguageModel) -> bool | None:
    """Clients send these fields to every model. Without a switch, most of them change nothing."""
    if body.think is None:
        return None
    template = model.template
    on, off = (template.with_thinking(way).render(messages, True) for way in (True, False))
    if on != off:
        return body.think
    if not body.think and END_THINK in template.source:
        by_effort = body.chat_template_kwargs.enable_thinking is None
        param = "reasoning_effort" if by_effort else "chat_template_kwargs.enable_thinking"
        reason = f"This model's chat template cannot turn thinking off. Leave out {param}."
        raise HttpError(reason, param)
    return None


def sample_configs(
    body: TextBody | ChatBody, prompt: Sequence[int], model: LanguageModel
) -> list[SampleConfig]:
    """One for each choice. What the body leaves out is the model's default, or else OpenAI's."""
    if (room := model.config.context - len(prompt)) < min(body.max_tokens, 1):
        param = "messages" if isinstance(body, ChatBody) else "prompt"
        raise too_long(f"{len(prompt):,}", model, param)
    config = model.sample_config(
        max_tokens=min(body.max_tokens, room),
        temperature=body.temperature,
        top_k=model.tokenizer.vocab_size if body.top_k in (0, -1) else body.top_k,
        top_p=body.top_p,
        min_p=body.min_p,
        repetition_penalty=body.repetition_penalty,
        frequency_penalty=body.frequency_penalty,
        presence_penalty=body.presence_penalty,
        seed=None if body.seed is None else body.seed % 2**32,
        stop=body.stop,
    )
    own_temperature = (model.details.sampling or {}).get("temperature")
    if body.temperature is None and config.temperature != own_temperature:
        config = replace(config, temperature=OPENAI_TEMPERATURE)
    if config.seed is None:
        return [config] * body.n
    return [replace(config, seed=(config.seed + choice) % 2**32) for choice in range(body.n)]
