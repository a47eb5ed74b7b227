"""Round a model to about four bits, so that it changes as little as can be on a given text.

First, each matrix's harm is estimated from the sizes of its inputs and of the loss's gradient at
its outputs, and the spare bits go where they remove the most harm. Then GPTQ rounds the matrices,
a block at a time, each on the inputs that it gets from the rounded blocks before it.
"""

import heapq
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module
from mlx.utils import tree_unflatten

from mlxgpt.convert.gptq import Grid, Rounded, gptq
from mlxgpt.errors import MlxgptError
from mlxgpt.model.base import Arrays, Model
from mlxgpt.model.build import assemble, float_weights
from mlxgpt.model.gpt import GPT
from mlxgpt.model.loss import cross_entropy
from mlxgpt.model.mixed import embedding_scale
from mlxgpt.sizes import count_parameters, matrix_sizes

MOST_BITS = 5.0  # for each weight of the model, with the scales and all that is not rounded
WINDOW, WINDOWS, FEWEST_WINDOWS = 256, 48, 8
GRADIENT_WINDOWS = 8  # A gradient costs more than a forward pass, and needs less text.
DAMPING, TIED_DAMPING = 0.02, 0.3  # A tied head's rows are also looked up, each number alone.


@dataclass(frozen=True)
class Calibration:
    windows: np.ndarray  # (N, T) ids
    progress: Callable[[float], None]


class Watched(Module):
    """A linear layer that hands its input and output to `watch`, which may change the output."""

    def __init__(self, layer: Module, watch: Callable[[mx.array, mx.array], mx.array]) -> None:
        super().__init__()
        self.layer, self.watch = layer, watch

    def __call__(self, x: mx.array) -> mx.array:
        return self.watch(x, self.layer(x))


@contextmanager
def watching(
    model: GPT, layers: list[str], watch: Callable[[str, mx.array, mx.array], mx.array]
) -> Iterator[None]:
    def watched(name: str, layer: Module) -> Watched:
        return Watched(layer, lambda x, y: watch(name, x, y))

    own = [(name, layer) for name, layer in model.named_modules() if name in layers]
    model.update_modules(tree_unflatten([(name, watched(name, layer)) for name, layer in own]))
    try:
        yield
    finally:
        model.update_modules(tree_unflatten(own))


def calibrated(original: Model, grid: Grid, calibration: Calibration) -> dict[str, Rounded]:
    """Every matrix whose rows hold whole groups, by its layer's name."""
    config, windows = original.config.plain(), mx.array(calibration.windows)
    weights = float_weights(original)
    model = cast(GPT, assemble(config, weights, dtype=original.precision))
    layers = [n for n in matrix_sizes(config) if weights[f"{n}.weight"].shape[1] % grid.group == 0]
    del weights
    spread = windows[:: max(len(windows) // GRADIENT_WINDOWS, 1)][:GRADIENT_WINDOWS]
    bits = shared_bits(model, harms(model, layers, spread), grid)
    rounded, modules = {}, dict(model.named_modules())

    def round_layer(name: str, moments: mx.array, damping: float = DAMPING) -> None:
        weight = modules[name].weight
        matrix, hessian = np.array(weight.astype(mx.float32)), np.array(moments)
        if not np.isfinite(hessian).all():
            raise MlxgptError("This model's numbers overflow on that text. Leave out --calibrate.")
        rounded[name] = gptq(matrix, hessian, grid, bits[name], damping)
        modules[name].weight = rounded[name].floats().astype(weight.dtype)

    states = [embedded(model, ids[None]) for ids in windows]
    for index, block in enumerate(model.blocks):
        own = [name for name in layers if name.startswith(f"blocks.{index}.")]
        for name, moments in input_moments(model, own, block, states).items():
            round_layer(name, moments)
        for at, x in enumerate(states):
            states[at] = block(x)
            mx.eval(states[at])
        calibration.progress((index + 1) / (config.layers + 1))
    last = sum(second_moments(head_input(model, x)) for x in states)
    if "head" in layers:
        round_layer("head", cast(mx.array, last))
        round_layer("tokens", mx.eye(config.width))
    elif "tokens" in layers:
        round_layer("tokens", cast(mx.array, last), TIED_DAMPING)
    calibration.progress(1)
    return rounded


def embedded(model: GPT, ids: mx.array) -> mx.array:
    seen: Arrays = {}
    model.hidden_states(ids, tap=seen.setdefault)  # MLX is lazy, so no block is computed.
    return seen["embedded"]


def head_input(model: GPT, x: mx.array) -> mx.array:
    return model.norm(x) if "norm" in model else x


def second_moments(x: mx.array) -> mx.array:  # (..., I) -> (I, I)
    rows = x.flatten(0, -2).astype(mx.float32)
    return rows.T @ rows


def input_moments(model: GPT, layers: list[str], block: Module, states: list[mx.array]) -> Arrays:
    moments: Arrays = {}

    def add(name: str, x: mx.array, y: mx.array) -> mx.array:
        moments[name] = moments.get(name, 0) + second_moments(x)
        return y

    with watching(model, layers, add):
        for x in states:
            block(x)
            mx.eval(moments)
    return moments


def harms(model: GPT, layers: list[str], windows: mx.array) -> dict[str, float]:
    """Up to a factor, how much the loss rises when a matrix is rounded to a few bits.

    An error e in a weight costs about e² × its input² × the gradient at its output².
    """
    weights = {name: layer.weight for name, layer in model.named_modules() if name in layers}
    head = "head" if "head" in model else "tokens"

    def loss(nudges: Arrays, ids: mx.array) -> tuple[mx.array, Arrays]:
        inputs: Arrays = {}

        def nudge(name: str, x: mx.array, y: mx.array) -> mx.array:
            inputs[name] = mx.square(x[0].astype(mx.float32)).mean(axis=0)
            return y + nudges[name].astype(y.dtype)

        def tap(name: str, x: mx.array) -> mx.array:
            return x + nudges["looked up"].astype(x.dtype) if name == "tokens" else x

        with watching(model, [name for name in layers if name.startswith("blocks.")], nudge):
            x = model.hidden_states(ids[None, :-1], tap=tap)
        logits = model.lm_head(x)
        logits = nudge(head, head_input(model, x), logits) if head in layers else logits
        return cross_entropy(logits, ids[None, 1:]).sum(), inputs

    errors = {name: row_errors(weight) for name, weight in weights.items()}
    found, length = dict.fromkeys(layers, mx.array(0.0)), windows.shape[1] - 1
    sizes = {name: len(w) for name, w in weights.items()} | {"looked up": model.config.width}
    for ids in windows:
        zeros = {name: mx.zeros((length, size)) for name, size in sizes.items()}
        (_, inputs), grads = mx.value_and_grad(loss)(zeros, ids)
        for name in inputs:
            outputs = mx.ones(length) @ mx.square(grads[name])
            found[name] = found[name] + outputs @ errors[name] * inputs[name].sum()
        if "tokens" in layers:
            changes = mx.square(grads["looked up"]).sum(axis=1) @ errors["tokens"][ids[:-1]]
            found["tokens"] = found["tokens"] + changes * embedding_scale(model.config) ** 2
        mx.eval(found)
    return {name: float(harm) for name, harm in found.items()}


def row_errors(weight: mx.array) -> mx.array:  # (O, I) -> (O,)
    """Each row's mean square error, when it is rounded plainly."""
    weight = weight.astype(mx.float32)
    errors = mx.square(mx.dequantize(*mx.quantize(weight, 32, 4), 32, 4) - weight).mean(axis=1)
    mx.eval(errors)
    return errors


def shared_bits(model: GPT, harm: Mapping[str, float], grid: Grid) -> dict[str, int]:
    """Give out the spare bits, each where it does most. A bit more quarters a matrix's harm."""
    sizes, total = matrix_sizes(model.config), count_parameters(model.config)
    bits, next_of = dict.fromkeys(harm, grid.choices[0]), dict(pairwise(grid.choices))
    rounded = sum(sizes[name] for name in harm)
    spare = MOST_BITS * total - 32 * (total - rounded) - (grid.choices[0] + grid.overhead) * rounded

    def offer(name: str) -> tuple[float, int, str]:
        now, then = bits[name], next_of[bits[name]]
        cost = sizes[name] * (then - now)
        return -harm[name] * (4.0**-now - 4.0**-then) / cost, cost, name

    heapq.heapify(offers := list(map(offer, harm)))
    while offers:
        _, cost, name = heapq.heappop(offers)
        if cost <= spare:
            bits[name], spare = next_of[bits[name]], spare - cost
            if bits[name] in next_of:
                heapq.heappush(offers, offer(name))
    return bits
