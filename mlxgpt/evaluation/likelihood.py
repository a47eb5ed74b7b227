"""How likely a model finds given answers to given prompts, with no work done twice."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from mlxgpt.backend.kernels import compiled
from mlxgpt.model.cache import KVCache
from mlxgpt.model.gpt import GPT
from mlxgpt.model.loss import cross_entropy

IdTuple = tuple[int, ...]

BATCH_TOKENS = 2048
LOGIT_ROWS = 256  # with GPT-2's vocabulary, each is 200 kB
LENGTH_STEP = 4  # rows are padded to a multiple, so that few shapes are compiled


class Likelihood(NamedTuple):
    nats: float  # -ln of the whole answer's probability
    greedy: bool  # each of its tokens was the likeliest
    likeliest: int  # the likeliest token in the place of its last


def likelihoods(
    model: GPT, requests: Sequence[tuple[IdTuple, IdTuple]], progress: Callable[[float], None]
) -> list[Likelihood]:
    """For each (prompt, answer), neither empty, that fits the context but for its last token.

    What all prompts begin with, such as the solved examples, is read once. Answers of one token
    to the same prompt share a row.
    """
    # The last token of a prompt is never shared: its position is the first that is scored.
    positions = zip(*(prompt[:-1] for prompt, _ in requests), strict=False)
    prefix = tuple(ids[0] for ids in takewhile(lambda ids: len(set(ids)) == 1, positions))
    asked = defaultdict(list)
    for number, (prompt, answer) in enumerate(requests):
        asked[(prompt + answer)[len(prefix) : -1]].append(number)
    hidden_states, room = reader_after(model, prefix), model.config.context - len(prefix)
    nats, misses, done = np.zeros(len(requests)), np.zeros(len(requests)), 0
    likeliest: dict[int, int] = {}
    for rows, inputs in batches(list(asked), len(prefix), room):
        scored = [
            (number, line, place, token)
            for line, row in enumerate(rows)
            for number in asked[row]
            for place, token in enumerate(requests[number][1], len(row) - len(requests[number][1]))
        ]
        x = hidden_states(mx.array(inputs))
        for first in range(0, len(scored), LOGIT_ROWS):
            numbers, *columns = zip(*scored[first : first + LOGIT_ROWS], strict=True)
            lines, places, targets = map(mx.array, columns)
            logits = model.lm_head(x[lines, places])
            np.add.at(nats, list(numbers), np.array(cross_entropy(logits, targets)))
            best = logits.argmax(axis=-1)
            np.add.at(misses, list(numbers), np.array(best != targets))
            likeliest.update(zip(numbers, np.array(best).tolist(), strict=True))
        progress((done := done + len(rows)) / len(asked))
    return [Likelihood(float(nats[n]), not misses[n], likeliest[n]) for n in range(len(requests))]


def reader_after(model: GPT, prefix: IdTuple) -> Callable[[mx.array], mx.array]:
    """`model.hidden_states`, for rows that all follow the prefix."""
    caches = model.new_caches()
    if prefix:
        model.hidden_states(mx.array([prefix]), caches)
        mx.eval([cache.kv for cache in caches])

    def repeated(cache: KVCache, rows: int) -> KVCache:
        cache = copy.copy(cache)
        if prefix:
            cache.kv = tree_map(lambda x: mx.broadcast_to(x, (rows, *x.shape[1:])), cache.kv)
        return cache

    return compiled(lambda ids: model.hidden_states(ids, [repeated(c, len(ids)) for c in caches]))


def batches(
    rows: list[IdTuple], shared: int, room: int
) -> Iterator[tuple[list[IdTuple], np.ndarray]]:
    """Rows of one padded length, and their array. Each also attends to `shared` positions."""
    by_length = defaultdict(list)
    for row in rows:
        by_length[min(len(row) + -len(row) % LENGTH_STEP, room)].append(row)
    for length, alike in by_length.items():
        # A shared position costs only its keys and values, which is far less than a new one.
        size = max(BATCH_TOKENS // (length + shared // 4), 1)
        for first in range(0, len(alike), size):
            chosen = alike[first : first + size]
            yield chosen, np.array([row + (0,) * (length - len(row)) for row in chosen], np.int32)
