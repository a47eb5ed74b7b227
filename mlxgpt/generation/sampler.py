"""From prompts to new tokens: prefill, then draw and decode in turn."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

import mlx.core as mx

from mlxgpt.config import SampleConfig
from mlxgpt.model.attention import causal_mask
from mlxgpt.model.cache import FixedCache
from mlxgpt.model.gpt import GPT

GREEDY_BELOW = 1e-6  # a lower temperature counts as 0, because dividing by it could overflow
BLOCK = 256  # A long prompt is read, and the cache grows, so many positions at a time.

LayerKVs = list[Any]  # each layer's cached keys and values, or None before the first token


def penalise(logits: mx.array, seen: mx.array, penalty: float) -> mx.array:
    """Make the tokens that are in the text already less likely, whatever their logits' sign."""
    return mx.where(seen, mx.where(logits < 0, logits * penalty, logits / penalty), logits)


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


class Sampler:
    """Continues B prompts of one length. compiled.py compiles it, and batch.py takes any texts."""

    def __init__(
        self, model: GPT, prompts: mx.array, config: SampleConfig, seeds: Sequence[int | None]
    ) -> None:
        self.model, self.config, self.context = model, config, model.config.context
        self.prompts, self.rngs = prompts, [random.Random(seed) for seed in seeds]
        self.cache_size = min(prompts.shape[1] + config.max_tokens, self.context)
        self.seen = mx.zeros((len(prompts), model.config.vocab_size), mx.bool_)

    def __iter__(self) -> Iterator[mx.array]:  # each (B, 1)
        """Up to `max_tokens` new tokens for each row. The caller may stop sooner."""
        pieces, position = [self.prompts], self.prompts.shape[1]  # the text that the cache holds
        logits, kvs = self.prefill(self.prompts)
        for _ in range(self.config.max_tokens):
            if self.config.repetition_penalty != 1:
                self.seen = mx.put_along_axis(self.seen, pieces[-1], mx.array(True), -1)
                logits = penalise(logits, self.seen, self.config.repetition_penalty)
            tokens = self.draw(logits, self.uniforms())
            yield tokens
            pieces.append(tokens)
            if position < self.context:
                logits, kvs = self.extend(tokens, position, kvs)
                position += 1
            else:
                # The context is full. Cached keys depend on their positions, so dropping old
                # tokens means another prefill. Dropping a quarter at once keeps that rare.
                kept = mx.concatenate(pieces, 1)[:, -(self.context - self.context // 4) :]
                pieces, position = [kept], kept.shape[1]
                logits, kvs = self.prefill(kept)

    def prefill(self, ids: mx.array) -> tuple[mx.array, LayerKVs]:
        """Fill an empty cache from whole texts."""
        return self.extend(ids, 0, [None for _ in self.model.new_caches()])

    def extend(self, ids: mx.array, start: int, kvs: LayerKVs) -> tuple[mx.array, LayerKVs]:
        """Add ids, (B, T), to the cache from position `start` on. Returns the logits, (B, V)."""
        for first in range(0, ids.shape[1], BLOCK):
            piece, at = (
                ids if ids.shape[1] <= BLOCK else ids[:, first : first + BLOCK],
                start + first,
            )
            size = min(BLOCK * math.ceil((at + piece.shape[1]) / BLOCK), self.cache_size)
            logits, kvs = self.decode(piece, mx.array(at), kvs, size)
        return logits, kvs

    def decode(
        self, ids: mx.array, start: mx.array, kvs: LayerKVs, size: int
    ) -> tuple[mx.array, LayerKVs]:
        """One forward pass, with a cache of `size` positions."""
        mask = causal_mask(start + mx.arange(ids.shape[1]), size)
        caches = [FixedCache(kv, start, mask) for kv in kvs]
        last = self.model.hidden_states(ids, caches)[:, -1]
        return self.model.lm_head(last).astype(mx.float32), [cache.kv for cache in caches]

    def uniforms(self) -> mx.array:  # (B, 1)
        """A random number from 0 to 1 for each row, from its own seed."""
        return mx.array([[rng.random()] for rng in self.rngs])

    def draw(self, logits: mx.array, uniforms: mx.array) -> mx.array:  # (B, V), (B, 1) -> (B, 1)
        """In each row, the first token whose cumulative probability reaches the random number."""
        if self.config.temperature < GREEDY_BELOW:
            return logits.argmax(-1, keepdims=True).astype(mx.int32)
        probs = probabilities(logits, self.config)
        cumulative = mx.cumsum(probs, -1)  # Rounding can leave its last entry a little off 1.
        reached = (cumulative >= uniforms * cumulative[:, -1:]) & (probs > 0)
        return reached.argmax(-1, keepdims=True).astype(mx.int32)  # the first that is true
