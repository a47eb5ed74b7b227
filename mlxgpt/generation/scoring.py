"""Read texts without writing any: their tokens' log-probabilities, their vectors, and attention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from mlxgpt.backend.forms import as_written
from mlxgpt.backend.kernels import compiled
from mlxgpt.errors import MlxgptError
from mlxgpt.model.gpt import GPT
from mlxgpt.tokens.batches import padded, padded_length

BATCH_TOKENS = 2048
LOGIT_ROWS = 256


class TokenScore(NamedTuple):
    id: int
    log_prob: float
    top: list[tuple[int, float]]  # the likeliest tokens in its place, with their log-probabilities


@dataclass(frozen=True, eq=False)
class Score:
    """Log-probabilities are natural logarithms."""

    text: str
    log_prob: float  # of the whole text
    ids: list[int]
    log_probs: np.ndarray  # of each of those tokens


@dataclass(frozen=True, eq=False)
class Activations:
    ids: list[int]
    hidden_states: np.ndarray  # (layers + 1, T, C): the embeddings, and each block's output
    attention: np.ndarray  # (layers, H, T, T)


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


def log_probs_of(model: GPT, texts: Sequence[Sequence[int]], context: int) -> list[np.ndarray]:
    """Likewise, for texts of any length, in windows that do not overlap."""
    starts = [range(0, len(ids) - 1, context) for ids in texts]
    windows = [
        ids[at : at + context + 1] for ids, own in zip(texts, starts, strict=True) for at in own
    ]
    scores = iter(token_scores(model, windows, model.config.vocab_size))
    return [np.array([token.log_prob for _ in own for token in next(scores)]) for own in starts]


def embeddings_of(model: GPT, texts: Sequence[Sequence[int]], pooling: str) -> np.ndarray:  # (N, C)
    """From the vectors that the head reads: their mean, or the last."""
    found = {}
    for number, x in last_states(model, texts):
        x = (model.norm(x) if "norm" in model else x).astype(mx.float32)
        found[number] = np.array(x.mean(axis=0) if pooling == "mean" else x[-1])
    return np.array([found[number] for number in range(len(texts))], np.float32)


def activations_of(model: GPT, ids: list[int]) -> Activations:
    if model.config.window:
        raise MlxgptError(
            "This model reads a fixed window of tokens. It has no attention or blocks."
        )
    seen: dict[str, mx.array] = {}
    before, model.precision = model.precision, mx.float32  # The written equations overflow float16.
    try:
        with as_written():  # The faster forms hold no attention weights.
            model.hidden_states(mx.array([ids]), tap=seen.setdefault)
    finally:
        model.precision = before
    blocks = [f"blocks.{index}" for index in range(model.config.layers)]
    wanted = (["embedded", *blocks], [f"{block}.attention" for block in blocks])
    states, attention = (mx.concatenate([seen[name] for name in names]) for names in wanted)
    seen.clear()
    return Activations(ids, np.array(states), np.array(attention))
