"""A model with its tokenizer: text in, text out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, cast

import mlx.core as mx
import numpy as np

from mlxgpt.config import ModelConfig, ModelDetails, SampleConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.generation import compiled
from mlxgpt.model.build import checked_ids
from mlxgpt.model.gpt import GPT, Model
from mlxgpt.paths import model_name
from tokenizer import Tokenizer


@dataclass(frozen=True, eq=False, repr=False)
class LanguageModel:
    """What `mlxgpt.load` returns."""

    network: Model
    tokenizer: Tokenizer
    source: Path | None = None  # the checkpoint, or the Hugging Face folder
    step: int | None = None
    details: ModelDetails = field(default_factory=ModelDetails)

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
    def start(self) -> int:
        """The id that a text's first token is predicted from."""
        usual = self.tokenizer.end_of_text or self.tokenizer.encode("\n")[0]
        return usual if self.details.start is None else self.details.start

    @property
    def context(self) -> int:
        """The most tokens in a row that it was last trained on."""
        return self.details.context or self.config.context

    def framed(self, prompt: str) -> str:
        """The prompt as the model reads it."""
        return prompt + (self.details.prompt_end or "")

    def prompt_ids(self, prompt: str) -> list[int]:
        return self.tokenizer.encode(self.framed(prompt)) or [self.start]

    def logits(self, ids: Sequence[int]) -> np.ndarray:
        """(len(ids), vocab_size): row i scores each candidate for the token after ids[i]."""
        return np.array(self.gpt(checked_ids(ids, self.config)[None])[0].astype(mx.float32))

    def generate(self, prompt: str = "", **options: Any) -> str:
        """The prompt and its continuation. The options are those of `stream`."""
        return self.framed(prompt) + "".join(self.stream(prompt, **options))

    def stream(
        self,
        prompt: str = "",
        *,
        max_tokens: int = SampleConfig.max_tokens,
        temperature: float = SampleConfig.temperature,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
    ) -> Iterator[str]:
        """The continuation, piece by piece, up to a stop string or the end of a document."""
        stops = (stop,) if isinstance(stop, str) else tuple(stop)
        config = SampleConfig(max_tokens, temperature, top_k, top_p, seed, stops)
        return self.detokenize(self.continue_ids(self.prompt_ids(prompt), config), stops)

    def continue_ids(self, prompt: Sequence[int], config: SampleConfig) -> Iterator[int]:
        ids = compiled.generate(self.gpt, prompt, config)
        return takewhile(lambda token: token != self.tokenizer.end_of_text, ids)

    def detokenize(self, ids: Iterable[int], stops: Sequence[str] = ()) -> Iterator[str]:
        """The text of these ids as they come. Text that may start a stop string is held back."""
        decoder, waiting = self.tokenizer.decoder(), ""
        for token in ids:
            waiting += decoder.feed(token)
            if found := [waiting.index(stop) for stop in stops if stop in waiting]:
                yield waiting[: min(found)]
                return
            ends = range(len(waiting) + 1)
            safe = next(at for at in ends if at == ends[-1] or starts_any(waiting[at:], stops))
            if safe:
                yield waiting[:safe]
            waiting = waiting[safe:]
        # A character that the last token left unfinished is dropped.
        yield waiting

    def __repr__(self) -> str:
        return f"<LanguageModel {self.config.family} from {self.source and self.name}>"


def starts_any(text: str, stops: Sequence[str]) -> bool:
    return any(stop.startswith(text) for stop in stops)
