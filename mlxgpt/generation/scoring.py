"""What the engine takes from a pass besides new tokens: log-probabilities and embeddings."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from mlxgpt.generation.batch import BatchRow
from mlxgpt.generation.compiled import CompiledModel
from mlxgpt.generation.request import Request, TokenScore
from mlxgpt.model.gpt import GPT

LOGIT_ROWS = 256  # with GPT-2's vocabulary, each is 200 kB


def token_scores(
    model: CompiledModel, logits: mx.array, ids: mx.array, tops: Sequence[int], vocab_size: int
) -> list[TokenScore]:
    """Each id has a row of `logits`, and lists so many of the tokens below `vocab_size`."""
    top = max(tops)
    log_probs, listed = -model.cross_entropy(logits, ids), logits[:, :vocab_size]
    if top > 1:
        best = mx.argpartition(-listed, min(top, vocab_size) - 1, axis=-1)[:, :top]
    else:
        best = listed.argmax(-1, keepdims=True) if top else ids[:, None][:, :0]
    # Log-probabilities differ by as much as logits do.
    chosen = mx.take_along_axis(logits, ids[:, None], -1)
    others = mx.take_along_axis(logits, best, -1) - chosen + log_probs[:, None]
    columns = [np.array(column).tolist() for column in (ids, log_probs, best, others)]
    return [
        TokenScore(id, log_prob, sorted(zip(tokens, values, strict=True), key=likeliest_first)[:n])
        for n, id, log_prob, tokens, values in zip(tops, *columns, strict=True)
    ]


def likeliest_first(entry: tuple[int, float]) -> float:
    return -entry[1]


def score_drawn(
    model: CompiledModel,
    logits: mx.array,
    tokens: mx.array,
    requests: Sequence[Request],
    vocab_size: int,
) -> dict[int, TokenScore]:
    """By row, for the requests that ask: the model's own odds, before penalties and temperature."""
    tops = {line: request.top for line, request in enumerate(requests) if request.top is not None}
    if not tops:
        return {}
    lines = mx.array(list(tops))
    scores = token_scores(model, logits[lines], tokens[lines, 0], [*tops.values()], vocab_size)
    return dict(zip(tops, scores, strict=True))


def score_targets(
    model: CompiledModel,
    x: mx.array,
    rows: Sequence[BatchRow],
    starts: Sequence[int],
    vocab_size: int,
) -> None:
    """Score the targets that lie in this pass. Row i of x, (B, T, C), begins at `starts[i]`."""
    wanted = []
    for line, (row, start) in enumerate(zip(rows, starts, strict=True)):
        left = row.request.targets[len(row.request.target_scores) :]
        wanted += [(line, at - start, token) for at, token in left if at < start + x.shape[1]]
    for first in range(0, len(wanted), LOGIT_ROWS):
        lines, places, tokens = map(list, zip(*wanted[first : first + LOGIT_ROWS], strict=True))
        logits = model.lm_head(x[mx.array(lines), mx.array(places)]).astype(mx.float32)
        requests = [rows[line].request for line in lines]
        tops = [request.top or 0 for request in requests]
        scores = token_scores(model, logits, mx.array(tokens), tops, vocab_size)
        for request, score in zip(requests, scores, strict=True):
            request.target_scores.append(score)


def pool(model: GPT, x: mx.array, rows: Sequence[BatchRow], starts: Sequence[int]) -> None:
    """Add this pass to the embeddings. They are made of the vectors that the head reads."""
    for line, (row, start) in enumerate(zip(rows, starts, strict=True)):
        if row.fresh and (request := row.request).pooling:
            vectors = x[line, : len(row.tokens) - start]
            vectors = (model.norm(vectors) if "norm" in model else vectors).astype(mx.float32)
            if request.pooling == "mean":
                request.embedding = request.embedding + np.array(vectors.sum(0) / len(row.tokens))
            else:
                request.embedding = np.array(vectors[-1])
