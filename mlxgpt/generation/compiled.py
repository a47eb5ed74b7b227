"""A model's forward pass with a cache: compiled, and in the device's faster forms."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import mlx.core as mx

from mlxgpt.backend.forms import current_form, use_form
from mlxgpt.backend.kernels import compiled
from mlxgpt.model.cache import LayerCache, State, TokenSpan
from mlxgpt.model.gpt import GPT
from mlxgpt.model.loss import cross_entropy

MOST_SHAPES = 48  # Each is traced anew, and its graph takes memory.
LARGE_PASS = 512  # tokens. From here on, compiling pays for itself the first time.


class CompiledModel:
    """It stands in for the model in sampler.py. It sees the weights as they are at each call."""

    def __init__(self, model: GPT) -> None:
        self.model, self.layers = model, model.new_cache().layers
        self.forms = [current_form(decoding) for decoding in (0, 1, 2)]
        self.passes: dict[object, Callable[..., Any] | None] = {}  # by shape, the latest last
        self.losses = compiled(lambda logits, targets: cross_entropy(logits, targets))

    def hidden_states(self, ids: mx.array, caches: Sequence[LayerCache]) -> mx.array:
        """A shape is compiled when it comes again, so that a first token does not wait for that."""
        span, states = caches[0].span, [cache.state for cache in caches]
        shape = (ids.shape, span.start.shape, *(state[0].shape for state in states))
        arguments = (ids, span.start, span.counts, states)
        seen, run = shape in self.passes, self.passes.pop(shape, None)
        with use_form(self.forms[min(len(ids), 2) if ids.shape[1] == 1 else 0]):
            if run:
                x, states = run(*arguments)
            elif seen or ids.size >= LARGE_PASS:
                run = mx.compile(forward(self.model, self.layers), inputs=self.model.state)
                with weights_restored(self.model):
                    x, states = run(*arguments)
            else:
                x, states = forward(self.model, self.layers)(*arguments)
        self.passes[shape] = run
        if len(self.passes) > MOST_SHAPES:
            del self.passes[next(iter(self.passes))]
        for cache, state in zip(caches, states, strict=True):
            cache.state = state
        return cast(mx.array, x)

    def lm_head(self, x: mx.array) -> mx.array:
        with use_form(self.forms[min(len(x), 2)]):
            return self.model.lm_head(x)

    def cross_entropy(self, logits: mx.array, targets: mx.array) -> mx.array:
        with use_form(self.forms[0]):
            losses: mx.array = self.losses(logits, targets)
        return losses


@contextmanager
def weights_restored(model: GPT) -> Iterator[None]:
    """Tracing swaps the weights for placeholders, which Ctrl-C would leave in the model."""
    weights = model.parameters()
    try:
        yield
    finally:
        model.update(weights)


def forward(model: GPT, layers: Sequence[Any]) -> Callable[..., Any]:
    """The pass as a function from arrays to arrays, which is what `mx.compile` takes."""

    def run(ids: mx.array, start: mx.array, counts: mx.array, states: list[State]) -> Any:
        span = TokenSpan(start, counts, ids.shape[1])
        caches = [replace(c, state=s, span=span) for c, s in zip(layers, states, strict=True)]
        return model.hidden_states(ids, caches), [cache.state for cache in caches]

    return run
