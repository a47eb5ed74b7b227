"""What the engine runs at every step: compiled, and in the device's faster forms."""

import weakref
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.utils import tree_map

from mlxgpt.backend.forms import current_form, use_form
from mlxgpt.backend.kernels import compiled
from mlxgpt.config import SampleConfig
from mlxgpt.generation import sampler
from mlxgpt.model.build import weights_of
from mlxgpt.model.cache import LayerCache, State, TokenSpan
from mlxgpt.model.gpt import GPT
from mlxgpt.model.loss import cross_entropy

MOST_TRACES = 256  # There is one for each function and shape, and its graph takes memory.
LARGE_PASS = 128  # tokens. From here on, compiling pays for itself the first time.


class CompiledModel:
    """It stands in for the model in sampler.py."""

    def __init__(self, model: GPT, at_once: bool = False) -> None:
        self.at_once = at_once
        self.model, self.forward = model, partial(forward, model.new_cache().layers)
        self.weights = [weakref.ref(array) for array in weights_of(model).values()]
        self.use_current_forms()

    def catch_up(self) -> bool:
        """Take the model's present weights and forms. Returns whether they have changed.

        Weights are inputs of the traces, so new ones need no new trace.
        """
        weights = list(weights_of(self.model).values())
        if trained := [id(old()) for old in self.weights] != list(map(id, weights)):
            self.weights = [weakref.ref(array) for array in weights]
            self.twin.update(self.model.parameters())
        if switched := current_form() is not self.forms[0]:
            self.use_current_forms()
        return trained or switched

    def use_current_forms(self) -> None:
        self.forms = [current_form(decoding) for decoding in (0, 1, 2)]
        self.traces: dict[object, Callable[..., Any] | None] = {}  # the last used at the end
        self.losses = compiled(lambda logits, targets: cross_entropy(logits, targets))

    @cached_property
    def twin(self) -> GPT:
        """The same weights in other layers, for tracing to swap for placeholders.

        In the model itself, another thread would see those, and Ctrl-C would leave them there.
        """
        return cast(GPT, copy_layers(self.model))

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
            return cast(mx.array, self.run(("head", x.shape), lambda model, x: model.lm_head(x), x))

    def draw(self, logits: mx.array, uniforms: mx.array, config: SampleConfig) -> mx.array:
        def draw(_: GPT, logits: mx.array, uniforms: mx.array) -> mx.array:
            return sampler.draw(logits, uniforms, config)

        key = (logits.shape, config.filters)
        return cast(mx.array, self.run(key, draw, logits, uniforms, uses_weights=False))

    def cross_entropy(self, logits: mx.array, targets: mx.array) -> mx.array:
        with use_form(self.forms[0]):
            return cast(mx.array, self.losses(logits, targets))

    def run(
        self, key: object, function: Callable[..., Any], *arguments: Any, uses_weights: bool = True
    ) -> Any:
        """`function(model, *arguments)`.

        A key is compiled when it comes again, so that a first token does not wait for that.
        """
        seen, trace = self.at_once or key in self.traces, self.traces.pop(key, None)
        if len(self.traces) >= MOST_TRACES:
            del self.traces[next(iter(self.traces))]
        if seen and not trace:  # MLX keeps a trace for as long as its partial lives.
            weights = self.twin.state if uses_weights else None
            trace = mx.compile(partial(function, self.twin), inputs=weights)
        self.traces[key] = trace
        return trace(*arguments) if trace else function(self.model, *arguments)


def copy_layers(part: Any) -> Any:
    """A copy of a layer and of those within it. All else is shared, such as the arrays."""
    if not isinstance(part, Module):
        return part
    twin = copy(part)
    dict.update(twin, tree_map(copy_layers, dict(part), is_leaf=lambda x: isinstance(x, Module)))
    return twin


def forward(
    layers: Sequence[Any],
    model: GPT,
    ids: mx.array,
    start: mx.array,
    counts: mx.array,
    states: list[State],
) -> tuple[mx.array, list[State]]:
    """A pass from arrays to arrays, which is what `mx.compile` takes."""
    span = TokenSpan(start, counts, ids.shape[1])
    caches = [replace(layer, state=s, span=span) for layer, s in zip(layers, states, strict=True)]
    return model.hidden_states(ids, caches), [cache.state for cache in caches]
