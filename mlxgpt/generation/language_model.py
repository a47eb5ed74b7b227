"""A model with its tokenizer: text in, text out."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, cast, overload

import mlx.core as mx
import numpy as np

from mlxgpt.arguments import checked, require_type
from mlxgpt.bounds import require_choice
from mlxgpt.config import ModelConfig, SampleConfig
from mlxgpt.details import BaseModel, ModelDetails
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.activations import Activations, activations_of
from mlxgpt.generation.engine import Engine
from mlxgpt.generation.healing import HealedRequest, Healer
from mlxgpt.generation.hooks import Hook, activation_names, hooked_logits
from mlxgpt.generation.prefix_cache import MOST_PREFIXES
from mlxgpt.generation.request import Request, scoring
from mlxgpt.generation.schema import Grammars, refuse_stop_strings, require_whole
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.model.base import Model
from mlxgpt.model.build import checked_ids
from mlxgpt.model.gpt import GPT
from mlxgpt.paths import model_name
from mlxgpt.tokens.chat_template import ChatTemplate
from mlxgpt.tokens.foreign import continuing, opening_ids, prefix_of
from tokenizer import Tokenizer


@dataclass(frozen=True, eq=False)
class Score:
    """Log-probabilities are natural logarithms."""

    text: str
    log_prob: float  # of the whole text
    ids: list[int]
    log_probs: np.ndarray  # of each of those tokens


@dataclass(frozen=True, eq=False, repr=False)
class LanguageModel:
    """What `mlxgpt.load` returns."""

    network: Model
    tokenizer: Tokenizer
    source: Path | None = None  # the checkpoint, or the Hugging Face folder
    step: int | None = None
    details: ModelDetails = field(default_factory=ModelDetails)
    base: BaseModel | None = None  # if it has an adapter

    @property
    def config(self) -> ModelConfig:
        return self.network.config

    @property
    def name(self) -> str:
        """For messages."""
        return model_name(self.source) if self.source else "This model"

    @property
    def gpt(self) -> GPT:
        """The network, for any use that takes it to continue text."""
        if self.config.family == "transformer":
            raise MlxgptError(
                "This model is a translator: it does not continue or score plain text. "
                "Use `mlxgpt translate`."
            )
        return cast(GPT, self.network)

    @property
    def is_reward_model(self) -> bool:
        return self.config.classes == 1

    @property
    def start(self) -> int:
        """The id that a text's first token is predicted from."""
        known = [id for id in (self.details.start, self.tokenizer.end_of_text) if id is not None]
        return (known or continuing(self.tokenizer).encode("\n"))[0]

    @property
    def context(self) -> int:
        """The most tokens in a row that it was last trained on. It can read `config.context`."""
        return self.details.context or self.config.context

    @cached_property
    def template(self) -> ChatTemplate:
        if self.details.chat_template is None:
            name = shlex.quote(self.name) if self.source else "MODEL"
            raise MlxgptError(
                f"{self.name} was never taught to chat: it only continues text, as `mlxgpt sample` "
                f"shows. Teach it on conversations with: mlxgpt finetune chats.jsonl --model {name}"
            )
        return ChatTemplate(self.details.chat_template, self.tokenizer)

    @property
    def reply_ends(self) -> tuple[int, ...]:
        """The ids that end a reply, with the template's own first."""
        ids = [self.template.end_of_turn, *(self.details.stop or ())]
        return tuple(id for id in dict.fromkeys(ids) if id is not None)

    def engine(self, prefixes: int = MOST_PREFIXES) -> Engine:
        """A new one, which will keep the caches of up to so many texts."""
        return Engine(self.gpt, self.tokenizer.vocab_size, prefixes=prefixes)

    def sample_config(self, stop: str | Sequence[str] = (), **options: Any) -> SampleConfig:
        """An option that is left out, or None, takes the model's own default if it has one."""
        given = {name: value for name, value in options.items() if value is not None}
        own: dict[str, Any] = dict(self.details.sampling or {})
        no_effect = {"seed": None, "top_k": self.tokenizer.vocab_size, "top_p": 1, "min_p": 0}
        if own.get("temperature") == 0 and any(given.get(n, v) != v for n, v in no_effect.items()):
            del own["temperature"]  # Greedy decoding would ignore those.
        require_type("stop", stop, str | Sequence[str])
        return SampleConfig(stop=(stop,) if isinstance(stop, str) else tuple(stop), **own | given)

    def framed(self, prompt: str) -> str:
        """The prompt as the model reads it."""
        return prompt + (self.details.prompt_end or "")

    def prompt_ids(self, prompt: str) -> list[int]:
        return opening_ids(self.tokenizer, self.framed(prompt)) or [self.start]

    @checked
    def logits(self, ids: Sequence[int]) -> np.ndarray:
        """(len(ids), vocab_size): row i scores each candidate for the token after ids[i]."""
        return np.array(self.gpt(checked_ids(ids, self.config)[None])[0].astype(mx.float32))

    @checked
    def score(self, texts: str | Iterable[str]) -> list[Score]:
        """Each text's log-probability and its tokens'. The first is predicted from `start`."""
        texts = listed(texts)
        first = prefix_of(self.tokenizer) or [self.start]
        rows = [self.tokenizer.encode(text) for text in texts]
        found = log_probs_of(self.engine(), [first + ids for ids in rows])
        found = [log_probs[len(first) - 1 :] for log_probs in found]
        return [
            Score(t, float(p.sum()), ids, p) for t, ids, p in zip(texts, rows, found, strict=True)
        ]

    @checked
    def embed(self, texts: str | Iterable[str], pooling: str = "mean") -> np.ndarray:
        """(texts, width): the "mean" of each text's last hidden states, or the "last" of them."""
        require_choice("pooling", pooling, ("mean", "last"))
        requests = [Request(self.fitting_ids(text), pooling=pooling) for text in listed(texts)]
        self.engine().finish(requests)
        return np.array([request.embedding for request in requests], np.float32)

    @checked
    def activations(self, text: str) -> Activations:
        """Every layer's hidden states and attention weights."""
        return activations_of(self.gpt, self.fitting_ids(text))

    @property
    def activation_names(self) -> list[str]:
        """What a hook can be put on, in the order of the forward pass."""
        return activation_names(self.gpt)

    def run_with_hooks(self, text: str, hooks: Mapping[str, Hook]) -> np.ndarray:
        """The text's logits. Each hook gets its activation, and may change it or return another."""
        require_type("text", text, str)
        require_type("hooks", hooks, Mapping)
        for name, hook in hooks.items():
            require_type("a hook's name", name, str)
            require_type(f"the hook on {name}", hook, Callable[..., Any])
        return hooked_logits(self.gpt, self.fitting_ids(text), hooks)

    def fitting_ids(self, text: str) -> list[int]:
        if len(ids := opening_ids(self.tokenizer, text)) > self.config.context:
            raise MlxgptError(
                f"The text {text!r:.40} has {len(ids):,} tokens, and the model's context is "
                f"{self.config.context:,}. Cut it into shorter ones."
            )
        return ids or [self.start]

    @overload
    def generate(self, prompt: str = "", **options: Any) -> str: ...
    @overload
    def generate(self, prompt: list[str], **options: Any) -> list[str]: ...
    @checked
    def generate(self, prompt: str | list[str] = "", **options: Any) -> str | list[str]:
        """The prompt and its continuation, or a list of those. It has the options of `stream`."""
        if isinstance(prompt, str):
            return self.generate([prompt], **options)[0]
        require_type("schema", (schema := options.pop("schema", None)) or {}, Mapping)
        prompts, config = listed(prompt), self.sample_config(**options)
        requests = [self.request(text, config, schema) for text in prompts]
        self.engine().finish(requests)
        require_whole(requests)
        return [self.framed(text) + r.text for text, r in zip(prompts, requests, strict=True)]

    @checked
    def stream(
        self,
        prompt: str = "",
        *,
        max_tokens: int = SampleConfig.max_tokens,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        heal: bool = True,
        schema: Mapping[str, Any] | None = None,
    ) -> Iterator[str]:
        """The continuation, piece by piece, up to a stop string or the end of a document."""
        config = self.sample_config(
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            stop=stop,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            frequency_penalty=frequency_penalty,
            presence_penalty=presence_penalty,
            heal=heal,
        )
        return whole_text(self.engine(), self.request(prompt, config, schema))

    @cached_property
    def grammars(self) -> Grammars:
        return Grammars(self.tokenizer)

    @cached_property
    def healer(self) -> Healer:
        return Healer(self.tokenizer)

    def request(
        self, prompt: str, config: SampleConfig, schema: Mapping[str, Any] | None = None
    ) -> TextRequest:
        """A request to continue the text, for an engine to run."""
        ids, ends = self.prompt_ids(prompt)[-self.gpt.config.context :], self.details.stop or ()
        if schema is not None:
            refuse_stop_strings(config)
            constraint = self.grammars.json(dict(schema), ends)
            return TextRequest(ids, self.tokenizer, config, ends, constraint=constraint)
        # Fine-tuning encodes a prompt and its completion apart, so no token crosses between them.
        if not (config.heal and prompt and self.details.prompt_end is None):
            return TextRequest(ids, self.tokenizer, config, ends)
        choices = self.healer.choices(ids)
        if len(choices[0]) > 1:  # The model needs a token to predict the first from.
            choices.insert(0, [self.start])
        return HealedRequest(choices, self.tokenizer, config, ends)

    def __repr__(self) -> str:
        return f"<LanguageModel {self.config.family} from {self.source and self.name}>"


def listed(texts: str | Iterable[str]) -> list[str]:
    require_type("texts", found := [texts] if isinstance(texts, str) else list(texts), list[str])
    return found


def whole_text(engine: Engine, request: TextRequest) -> Iterator[str]:
    yield from engine.stream(request)
    require_whole([request])


def log_probs_of(engine: Engine, texts: Sequence[list[int]]) -> list[np.ndarray]:
    """Of every token but each text's first, in windows of the context that do not overlap."""
    size = engine.context
    windows = [
        [scoring(ids[at : at + size + 1]) for at in range(0, len(ids) - 1, size)] for ids in texts
    ]
    engine.finish([request for own in windows for request in own])
    return [np.array([s.log_prob for r in own for s in r.target_scores]) for own in windows]
