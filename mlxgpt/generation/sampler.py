"""From prompts to new tokens: prefill once, then draw and decode in turn.

    cache = model.new_cache()
    logits = last_logits(model, prefill(model, [prompt], cache), [len(prompt)])
    while True:
        token = draw(logits, mx.random.uniform(shape=(1, 1)), config)
        logits = decode(model, token, cache)

engine.py runs this loop for many texts at once.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import mlx.core as mx

from mlxgpt.config import SampleConfig
from mlxgpt.model.cache import Cache

GREEDY_BELOW = 1e-6  # a lower temperature counts as 0, because dividing by it could overflow


class Network(Protocol):
    """A GPT, or the same compiled."""

    def hidden_states(self, ids: mx.array, caches: Sequence[Any]) -> mx.array: ...
    def lm_head(self, x: mx.array) -> mx.array: ...


def prefill(
    model: Network, prompts: Sequence[Sequence[int]], cache: Cache, length: int = 0
) -> mx.array:  # (B, T, C)
    """Read prompts into the cache, in one pass. Short ones are padded, to `length` at least."""
    counts = [len(prompt) for prompt in prompts]
    length = max(length, *counts)
    ids = mx.array([[*prompt] + [0] * (length - len(prompt)) for prompt in prompts])
    return model.hidden_states(ids, cache.advance(length, counts))


def last_logits(model: Network, x: mx.array, counts: Sequence[int]) -> mx.array:  # (B, V)
    """The logits after each prompt's last token. Those after its other tokens are not needed."""
    last = x[mx.arange(len(counts)), mx.array(list(counts)) - 1]
    return model.lm_head(last).astype(mx.float32)


def decode(model: Network, tokens: mx.array, cache: Cache) -> mx.array:  # (B, 1) -> (B, V)
    """Add one token to each text. The cache holds all that attention needs of the earlier ones."""
    x = model.hidden_states(tokens, cache.advance(1))
    return model.lm_head(x.squeeze(1)).astype(mx.float32)


def penalise(logits: mx.array, seen: mx.array, drawn: mx.array, config: SampleConfig) -> mx.array:
    """Make repeats less likely. `seen` marks the text's tokens, and `drawn` counts the reply's."""
    penalty = config.repetition_penalty
    logits = mx.where(seen, mx.where(logits < 0, logits * penalty, logits / penalty), logits)
    return logits - config.frequency_penalty * drawn - config.presence_penalty * (drawn > 0)


def probabilities(logits: mx.array, config: SampleConfig) -> mx.array:  # (..., V) -> (..., V)
    """softmax(logits / temperature), over the tokens that top-k, top-p and min-p keep."""
    if config.temperature < GREEDY_BELOW:
        return (mx.arange(logits.shape[-1]) == logits.argmax(-1, keepdims=True)).astype(mx.float32)
    probs = mx.softmax(logits / config.temperature, axis=-1)
    if config.top_k is None and config.top_p == 1 and config.min_p == 0:
        return probs
    top_ids = mx.argsort(-logits)[..., : min(config.top_k or logits.size, logits.shape[-1])]
    top = mx.take_along_axis(probs, top_ids, -1)  # likeliest first
    # A token stays unless likelier ones already add up to top-p. The first always stays.
    likelier = mx.cumsum(top, -1, inclusive=False) / top.sum(-1, keepdims=True)
    top *= (likelier < max(config.top_p, 1e-6)) & (top >= config.min_p * top[..., :1])
    return mx.put_along_axis(mx.zeros_like(probs), top_ids, top / top.sum(-1, keepdims=True), -1)


def draw(logits: mx.array, uniforms: mx.array, config: SampleConfig) -> mx.array:  # -> (B, 1)
    """In each row, the first token whose cumulative probability reaches its random number."""
    if config.temperature < GREEDY_BELOW:
        return logits.argmax(-1, keepdims=True).astype(mx.int32)
    probs = probabilities(logits, config)
    cumulative = mx.cumsum(probs, -1)  # Rounding can leave its last entry a little off 1.
    reached = (cumulative >= uniforms * cumulative[:, -1:]) & (probs > 0)
    return reached.argmax(-1, keepdims=True).astype(mx.int32)  # the first that is true
