"""What the engine runs at every step: compiled, and in the device's faster forms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import mlx.core as mx

from mlxgpt.backend.forms import current_form, use_form
from mlxgpt.backend.kernels import compiled
from mlxgpt.config import SampleConfig
from mlxgpt.generation import sampler
from mlxgpt.model.cache import LayerCache, State, TokenSpan
from mlxgpt.model.gpt import GPT
from mlxgpt.model.loss import cross_entropy

MOST_TRACES = 96  # There is one for each function and shape, and its graph takes memory.
LARGE_PASS = 512  # tokens. From here on, compiling pays for itself the first time.


class CompiledModel:
    """It stands in for the model in sampler.py. It sees the weights as they are at each call."""

    def __init__(self, model: GPT) -> None:
        self.model, self.forward = model, partial(forward, model, model.new_cache().layers)
        self.forms = [current_form(decoding) for decoding in (0, 1, 2)]
        self.traces: dict[object, Callable[..., Any] | None] = {}  # the last used at the end
        self.losses = compiled(lambda logits, targets: cross_entropy(logits, targets))

    def hidden_states(self, ids: mx.array, caches: Sequence[LayerCache]) -> mx.array:
        span, states = caches[0].span, [cache.state for cache in caches]
        key = (ids.shape, span.start.shape, *(state[0].shape for state in states))
        if ids.size >= LARGE_PASS:
            self.traces.setdefault(key, None)
        with use_form(self.forms[min(len(ids), 2) if ids.shape[1] == 1 else 0]):
            x, states = self.run(key, self.forward, ids, span.start, span.counts, states)
        for cache, state in zip(caches, states, strict=True):
            cache.state = state
        return cast(mx.array, x)

    def lm_head(self, x: mx.array) -> mx.array:  # (B, C) -> (B, V)
        with use_form(self.forms[min(len(x), 2)]):
            return cast(mx.array, self.run(("head", x.shape), self.model.lm_head, x))

    def draw(self, logits: mx.array, uniforms: mx.array, config: SampleConfig) -> mx.array:
        key, draw = (logits.shape, config.filters), partial(sampler.draw, config=config)
        return cast(mx.array, self.run(key, draw, logits, uniforms, uses_weights=False))

    def cross_entropy(self, logits: mx.array, targets: mx.array) -> mx.array:
        with use_form(self.forms[0]):
            return cast(mx.array, self.losses(logits, targets))

    def run(
        self, key: object, function: Callable[..., Any], *arguments: Any, uses_weights: bool = True
    ) -> Any:
        """A key is compiled when it comes again, so that a first token does not wait for that."""
        seen, trace = key in self.traces, self.traces.pop(key, None)
        if len(self.traces) >= MOST_TRACES:
            del self.traces[next(iter(self.traces))]
        self.traces[key] = trace
        if trace or not seen:
            return (trace or function)(*arguments)
        # A partial of its own, because MLX keeps traces for as long as their function lives.
        trace = mx.compile(partial(function), inputs=self.model.state if uses_weights else None)
        self.traces[key], weights = trace, self.model.parameters()
        try:
            return trace(*arguments)
        finally:  # Tracing swaps the weights for placeholders, which Ctrl-C would leave in place.
            self.model.update(weights)


def forward(
    model: GPT,
    layers: Sequence[Any],
    ids: mx.array,
    start: mx.array,
    counts: mx.array,
    states: list[State],
) -> tuple[mx.array, list[State]]:
    """A pass from arrays to arrays, which is what `mx.compile` takes."""
    span = TokenSpan(start, counts, ids.shape[1])
    caches = [replace(layer, state=s, span=span) for layer, s in zip(layers, states, strict=True)]
    return model.hidden_states(ids, caches), [cache.state for cache in caches]
