"""Run the sampler fast: compiled, in the device's forms, and a token ahead of its reader."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, pairwise, repeat
from typing import Any, cast

import mlx.core as mx

from mlxgpt.backend.forms import current_form, use_form
from mlxgpt.backend.kernels import launch
from mlxgpt.backend.lanes import sampling_cores
from mlxgpt.config import SampleConfig
from mlxgpt.generation.sampler import LayerKVs, Sampler
from mlxgpt.model.gpt import GPT


def first_plain(function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """The function once, and compiled from then on. Compiling would delay the first token."""
    return chain([function], repeat(mx.compile(function)))


def generate(model: GPT, prompt: Sequence[int], config: SampleConfig) -> Iterator[int]:
    """The `config.max_tokens` ids that follow the prompt."""
    return CompiledSampler(model, prompt, config).ids()


class CompiledSampler(Sampler):
    def __init__(self, model: GPT, prompt: Sequence[int], config: SampleConfig) -> None:
        super().__init__(model, prompt, config)
        plain = Sampler(model, prompt, config)
        self.decoders, self.drawers = first_plain(plain.decode), first_plain(plain.draw)
        self.forms = current_form(), current_form(one_token=True)

    def decode(self, ids: mx.array, start: mx.array, kvs: LayerKVs) -> Any:
        with use_form(self.forms[len(ids) == 1]):
            return next(self.decoders)(ids, start, kvs)

    def draw(self, logits: mx.array, uniform: mx.array) -> Any:
        launch(token := next(self.drawers)(logits, uniform))
        return token

    def ids(self) -> Iterator[int]:
        tokens = islice(self, self.config.max_tokens)  # which skips the last, unused decode
        with sampling_cores(self.model.config):
            yield from map(int, islice(tokens, 1))
            # One draw ahead, so that the device works while the caller handles this token.
            for token, _ in pairwise(chain(tokens, [None])):
                yield int(cast(mx.array, token))
