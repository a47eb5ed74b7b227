"""The log-probability of each token of some texts, and their vectors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from mlxgpt.backend.kernels import compiled
from mlxgpt.examples.batches import padded, padded_length
from mlxgpt.model.gpt import GPT

BATCH_TOKENS = 2048
LOGIT_ROWS = 256


class TokenScore(NamedTuple):
    id: int
    log_prob: float
    top: list[tuple[int, float]]  # the likeliest tokens in its place, with their log-probabilities


def last_states(model: GPT, texts: Sequence[Sequence[int]]) -> Iterator[tuple[int, mx.array]]:
    """Each text's number and its vectors after the last block, (T, C), made in batches."""
    hidden_states = compiled(model.hidden_states)
    waiting = sorted(range(len(texts)), key=lambda number: len(texts[number]))
    while waiting:
        length = padded_length(len(texts[waiting[-1]]))
        count = max(BATCH_TOKENS // length, 1)
        group = [n for n in waiting[-count:] if padded_length(len(texts[n])) == length]
        del waiting[-len(group) :]
        states = hidden_states(mx.array(padded([texts[n] for n in group], model.config.context)))
        yield from ((n, x[: len(texts[n])]) for n, x in zip(group, states, strict=True))


def scores_from(
    logits: mx.array, ids: Sequence[int], top: int, vocab_size: int
) -> list[TokenScore]:
    """`logits` has a row for each id. Tokens from `vocab_size` on are spare, and not listed."""
    values = np.array(logits.astype(mx.float32))
    values -= values.max(axis=-1, keepdims=True)
    values -= np.log(np.exp(values).sum(axis=-1, keepdims=True))
    scores = []
    for id, row in zip(ids, values, strict=True):
        best = np.argpartition(-row[:vocab_size], top)[:top].tolist() if top else []
        listed = [(token, float(row[token])) for token in sorted(best, key=lambda t: -row[t])]
        scores.append(TokenScore(id, float(row[id]), listed))
    return scores


def token_scores(
    model: GPT, texts: Sequence[Sequence[int]], vocab_size: int, top: int = 0
) -> list[list[TokenScore]]:
    """Of every token but each text's first, which has nothing before it."""
    found: list[list[TokenScore]] = [[] for _ in texts]
    for number, x in last_states(model, [ids[:-1] or ids for ids in texts]):
        for first in range(0, len(texts[number]) - 1, LOGIT_ROWS):
            rows = slice(first, first + LOGIT_ROWS)
            found[number] += scores_from(
                model.lm_head(x[rows]), texts[number][1:][rows], top, vocab_size
            )
    return found
