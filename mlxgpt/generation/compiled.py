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
from mlxgpt.model.build import checked_ids
from mlxgpt.model.gpt import GPT


def first_plain(function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """The function once, and compiled from then on. Compiling would delay the first token."""
    return chain([function], repeat(mx.compile(function)))


def generate(model: GPT, prompt: Sequence[int], config: SampleConfig) -> Iterator[int]:
    """The `config.max_tokens` ids that follow these."""
    ids = checked_ids(prompt[-model.config.context :], model.config)
    return (row[0] for row in CompiledSampler(model, ids[None], config, [config.seed]).rows())


class CompiledSampler(Sampler):
    def __init__(
        self, model: GPT, prompts: mx.array, config: SampleConfig, seeds: Sequence[int | None]
    ) -> None:
        super().__init__(model, prompts, config, seeds)
        plain = Sampler(model, prompts, config, seeds)
        self.decoders, self.drawers = first_plain(plain.decode), first_plain(plain.draw)
        self.forms = current_form(), current_form(one_token=True)

    def decode(self, ids: mx.array, start: mx.array, kvs: LayerKVs, size: int) -> Any:
        with use_form(self.forms[ids.size == 1]):
            return next(self.decoders)(ids, start, kvs, size)

    def draw(self, logits: mx.array, uniforms: mx.array) -> mx.array:
        tokens: mx.array = next(self.drawers)(logits, uniforms)
        launch(tokens)
        return tokens

    def rows(self) -> Iterator[list[int]]:
        """At each step, every row's token."""
        # islice skips the decode after the last token, which nothing would use.
        steps = islice(self, self.config.max_tokens)
        with sampling_cores(self.model.config):
            # After the first, one draw ahead, so that the device works while the caller does.
            ahead = (tokens for tokens, _ in pairwise(chain(steps, [None])))
            for tokens in chain(islice(steps, 1), ahead):
                yield [token for (token,) in cast(Any, tokens).tolist()]
