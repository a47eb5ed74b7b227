"""What each attention head does for one choice of the next token.

The measure is the logit difference: the logit of one token, less that of another.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module

from mlxgpt.lens.interventions import Choice, Recording, in_batches
from mlxgpt.lens.trace import Trace, attending, to_numpy
from mlxgpt.model.gpt import GPT

REPEATED_TOKENS, REPEATS_TRIED = 24, 4


@dataclass(frozen=True)
class DirectEffects:
    """The last vector is a sum of what each part wrote, so these sum to the logit difference."""

    embedding: float
    heads: dict[int, np.ndarray]  # by layer, from 1
    mlps: list[float]
    other_mixers: float  # convolutions and DeltaNets
    biases: float  # of the attentions' outputs, and of the final norm


def direct_effects(recording: Recording, choice: Choice) -> DirectEffects | None:
    """None for GPT-1, which normalises the sum itself, so that nothing reaches the end directly.

    A norm is linear once its divisor is held at the value that it had in the forward pass.
    """
    network, config = recording.network, recording.network.config
    if config.parts.residual == "post":
        return None

    def last(name: str) -> mx.array:
        return recording.seen[name][0, ..., -1, :]

    direction = logit_direction(network, choice)
    normalised = frozen(network.norm, last(f"blocks.{config.layers - 1}"))

    def effect(written: mx.array) -> np.ndarray:  # (..., C) -> (...)
        return to_numpy(normalised(written) @ direction)

    heads, mlps, other_mixers = {}, [], 0.0
    biases = float(network.norm.bias @ direction) if "bias" in network.norm else 0.0
    for index, block in enumerate(network.blocks):
        gathered, mlp = last(f"blocks.{index}.gathered"), last(f"blocks.{index}.mlp")
        mlps.append(float(effect(frozen(block.mlp_norm.get("after"), mlp)(mlp))))
        added = frozen(block.attention_norm.get("after"), gathered)
        if index + 1 in attending(config):
            by_head, bias = written_by_heads(block.attention, last(f"blocks.{index}.heads"))
            heads[index + 1] = effect(added(by_head))
            biases += float(effect(added(bias)))
        else:
            other_mixers += float(effect(added(gathered)))
    return DirectEffects(float(effect(last("embedded"))), heads, mlps, other_mixers, biases)


def logit_direction(network: GPT, choice: Choice) -> mx.array:  # (C,)
    """One row of the output head less another. As a gradient, it counts any adapter too."""
    head = network.head if "head" in network else network.tokens.as_linear
    gradient = mx.grad(lambda x: choice.difference(head(x)).sum())
    direction: mx.array = gradient(mx.zeros((1, network.config.width)))[0]
    return direction


def frozen(norm: Module | None, whole: mx.array) -> Callable[[mx.array], mx.array]:
    """What this norm does to a part of `whole`, leaving out its bias."""
    if norm is None:
        return lambda part: part

    def centred(x: mx.array) -> mx.array:
        return x - x.mean(axis=-1, keepdims=True) if "bias" in norm else x

    scale = mx.rsqrt(mx.square(centred(whole)).mean() + norm.epsilon) * norm.weight
    return lambda part: centred(part) * scale


def written_by_heads(attention: Module, results: mx.array) -> tuple[mx.array, mx.array]:
    """From the heads' results, (H, D): what each adds to the stream, (H, C), and the bias, (C,)."""
    count = len(results)
    # Row h holds head h alone, and the last row holds none.
    alone = (mx.eye(count + 1, count)[..., None] * results).flatten(1)
    written = attention.output(alone) if "output" in attention else alone
    return written[:-1] - written[-1], written[-1]


def without_each_head(recording: Recording, choice: Choice, layer: int) -> np.ndarray:  # (H,)
    """The logit difference when one head of this layer gives zeros at every position."""
    heads, stream = recording.network.config.heads, recording.stream(layer - 1)

    def without(numbers: mx.array) -> mx.array:
        kept = (numbers[:, None] != mx.arange(heads))[..., None, None]  # (B, H, 1, 1)

        def switch_off(name: str, x: mx.array) -> mx.array:
            return x * kept if name == f"blocks.{layer - 1}.heads" else x

        rows = mx.repeat(stream, len(numbers), axis=0)
        return choice.difference(recording.logits_from(layer - 1, rows, switch_off))

    return in_batches(without, range(heads), stream.shape[1])


def logits_without(recording: Recording, heads: Collection[tuple[int, int]]) -> mx.array:  # (V,)
    """The next token's logits when all these heads give zeros. Layers and heads count from 1."""
    numbers = range(1, recording.network.config.heads + 1)
    kept = {
        f"blocks.{layer - 1}.heads": mx.array([(layer, head) not in heads for head in numbers])
        for layer, _ in heads
    }

    def switch_off(name: str, x: mx.array) -> mx.array:
        return x * kept[name][:, None, None] if name in kept else x

    first = min((layer - 1 for layer, _ in heads), default=len(recording.network.blocks))
    return recording.logits_from(first, recording.stream(first), switch_off)[0]


def induction_scores(network: GPT, tokens: list[int], prefix: list[int]) -> dict[int, np.ndarray]:
    """How much each head looks at the token that followed this one before, from 0 to 1.

    The text is a random draw from `tokens`, twice over, so that only copying can predict it.
    """
    length = min(REPEATED_TOKENS, (network.config.context - len(prefix)) // 2, len(tokens))
    layers, rng = attending(network.config), np.random.default_rng(0)
    scores = {layer: np.zeros(network.config.heads) for layer in layers}
    second = len(prefix) + length + np.arange(length - 1)
    for _ in range(REPEATS_TRIED if length > 1 else 0):
        ids = prefix + 2 * rng.choice(tokens, length, replace=False).tolist()
        for layer, weights in Trace(network, ids, layers).attention.items():
            scores[layer] += weights[:, second, second - length + 1].mean(axis=1) / REPEATS_TRIED
    return scores
