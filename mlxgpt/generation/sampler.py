"""From a prompt to new tokens: prefill, then draw and decode in turn."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import mlx.core as mx

from mlxgpt.config import SampleConfig
from mlxgpt.model.attention import causal_mask
from mlxgpt.model.build import checked_ids
from mlxgpt.model.cache import FixedCache
from mlxgpt.model.gpt import GPT

GREEDY_BELOW = 1e-6  # a lower temperature counts as 0, because dividing by it could overflow

LayerKVs = list[Any]  # each layer's cached keys and values, or None before the first token


def probabilities(logits: mx.array, config: SampleConfig) -> mx.array:  # (V,) -> (V,)
    """softmax(logits / temperature), over the tokens that top-k and then top-p keep."""
    if config.temperature < GREEDY_BELOW:
        return (mx.arange(len(logits)) == logits.argmax()).astype(mx.float32)
    probs = mx.softmax(logits / config.temperature)
    if config.top_k is None and config.top_p == 1:
        return probs
    top_ids = mx.argsort(-logits)[: min(config.top_k or len(logits), len(logits))]
    top_probs = probs[top_ids] / probs[top_ids].sum()
    # A token stays unless likelier ones already add up to top-p. The first always stays.
    top_probs *= mx.cumsum(top_probs, inclusive=False) < max(config.top_p, 1e-6)
    return mx.zeros_like(probs).at[top_ids].add(top_probs / top_probs.sum())


class Sampler:
    """Continues one prompt. generation/compiled.py runs the same methods, compiled."""

    def __init__(self, model: GPT, prompt: Sequence[int], config: SampleConfig) -> None:
        self.model, self.config, self.context = model, config, model.config.context
        self.prompt = checked_ids(prompt[-self.context :], model.config)
        self.cache_size = min(len(prompt) + config.max_tokens, self.context)

    def __iter__(self) -> Iterator[mx.array]:
        """Up to `max_tokens` new tokens. The caller may stop sooner."""
        rng = random.Random(self.config.seed)
        pieces, position = [self.prompt], len(self.prompt)  # the text that the cache holds
        logits, kvs = self.prefill(self.prompt)
        for _ in range(self.config.max_tokens):
            token = self.draw(logits, mx.array(rng.random()))
            yield token
            pieces.append(token)
            if position < self.context:
                logits, kvs = self.decode(token, mx.array(position), kvs)
                position += 1
            else:
                # The context is full. Cached keys depend on their positions, so dropping old
                # tokens means another prefill. Dropping a quarter at once keeps that rare.
                kept = mx.concatenate(pieces)[-(self.context - self.context // 4) :]
                pieces, position = [kept], len(kept)
                logits, kvs = self.prefill(kept)

    def prefill(self, ids: mx.array) -> tuple[mx.array, LayerKVs]:
        """Fill an empty cache from a whole text, in one forward pass."""
        return self.decode(ids, mx.array(0), [None for _ in self.model.new_caches()])

    def decode(self, ids: mx.array, start: mx.array, kvs: LayerKVs) -> tuple[mx.array, LayerKVs]:
        """Add ids to the cache from position `start` on. Returns the next token's logits, (V,)."""
        mask = causal_mask(start + mx.arange(len(ids)), self.cache_size)
        caches = [FixedCache(kv, start, mask) for kv in kvs]
        last = self.model.hidden_states(ids[None], caches)[0, -1]
        return self.model.lm_head(last).astype(mx.float32), [cache.kv for cache in caches]

    def draw(self, logits: mx.array, uniform: mx.array) -> mx.array:  # (V,), () -> (1,)
        """The first token whose cumulative probability reaches `uniform`, a number from 0 to 1."""
        if self.config.temperature < GREEDY_BELOW:
            return logits.argmax(keepdims=True).astype(mx.int32)
        probs = probabilities(logits, self.config)
        cumulative = mx.cumsum(probs)  # Rounding can leave its last entry a little off 1.
        reached = (cumulative >= uniform * cumulative[-1]) & (probs > 0)
        return reached.argmax(keepdims=True).astype(mx.int32)  # the first that is true
