"""From a translator's logits to whole sentences. A beam of one is greedy decoding.

N counts the sentences still being translated, and K the beams kept for each.
"""

import mlx.core as mx
import numpy as np

from mlxgpt.model.translator import SourceKV, Translator


def length_penalty(length: np.ndarray) -> np.ndarray:
    """Every token lowers a beam's probability, so without this the shortest would always win."""
    return np.asarray(((5 + length) / 6) ** 0.6)


def top_k(scores: np.ndarray, count: int) -> np.ndarray:  # (N, M) -> (N, count), best first
    count = min(count, scores.shape[1])
    places = np.argpartition(-scores, count - 1, axis=1)[:, :count]
    return np.take_along_axis(places, np.argsort(-np.take_along_axis(scores, places, 1)), 1)


def beam_search(
    model: Translator, source: mx.array, present: mx.array, start: int, end: int, beam: int
) -> list[list[int]]:
    """For each row of `source`, the best translation found, without its start and end tokens.

    Each step extends every beam by every token, and keeps the `beam` best of a sentence.
    A translation that has not ended by the time it fills the context is cut there.
    """
    sources, cache = model.encode(source, present), model.new_cache(len(source))
    sentences = np.arange(len(source))
    found: dict[int, np.ndarray] = {}
    beams = np.full((len(source), 1, 1), start, np.int32)  # (N, K, tokens so far)
    scores = np.zeros((len(source), 1), np.float32)  # (N, K): ln of each beam's probability
    for position in range(model.config.context):
        last = beams[..., -1]
        inputs = mx.array(last.reshape(-1, 1))
        logits = model.decode(inputs, sources, cache.advance(1)).astype(mx.float32)
        log_probs = np.array(logits - mx.logsumexp(logits, -1, keepdims=True)).reshape(
            *last.shape, -1
        )
        log_probs[..., [start] if position else [start, end]] = -np.inf  # No empty translations.
        # A beam that has ended stays a candidate, and repeats its end token at no cost.
        log_probs[last == end] = np.where(np.arange(log_probs.shape[-1]) == end, 0, -np.inf)
        candidates = scores[..., None] + log_probs  # (N, K, V)
        ranks = candidates / length_penalty((beams != end).sum(axis=-1, keepdims=True))
        parents, tokens = np.divmod(top_k(ranks.reshape(len(last), -1), beam), log_probs.shape[-1])
        each = np.arange(len(last))[:, None]
        scores = candidates[each, parents, tokens]
        tokens[scores == -np.inf] = end  # The beam was wider than the choice.
        beams = np.concatenate([beams[each, parents], tokens[..., None]], -1, dtype=np.int32)

        found.update(zip(sentences.tolist(), beams[:, 0, 1:], strict=True))
        going = (tokens != end).any(axis=1)
        if not going.any():
            break
        sentences, beams, scores = sentences[going], beams[going], scores[going]
        # Each beam takes over its parent's row of the cache.
        rows = (each * last.shape[1] + parents)[going].ravel().tolist()
        sources = [SourceKV(*(array[mx.array(rows)] for array in kv)) for kv in sources]
        cache = cache.select(rows)
    return [ids[ids != end].tolist() for ids in found.values()]
