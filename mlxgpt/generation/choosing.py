"""Draw the next token of every row of a batch, each by its own request's settings."""

from collections import defaultdict
from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from mlxgpt.errors import MlxgptError
from mlxgpt.generation.compiled import CompiledModel
from mlxgpt.generation.request import Request
from mlxgpt.generation.sampler import penalise


class NotANumber(MlxgptError, ValueError):
    def __init__(self) -> None:
        super().__init__(
            "The model's numbers have overflowed or are NaN, so no token can be drawn. Use an "
            "earlier checkpoint, or float32 weights."
        )


def drew_from_nan(token: int, logits: mx.array, line: int) -> bool:
    """Such a draw gives token 0, so no other needs a look."""
    return token == 0 and bool(np.isnan(np.array(logits, copy=False)[line]).any())


def next_tokens(
    model: CompiledModel, logits: mx.array, requests: Sequence[Request]
) -> mx.array:  # (B, V) -> (B, 1)
    if any(request.config.penalises for request in requests):
        logits = mx.stack([penalised(*row) for row in zip(logits, requests, strict=True)])
    masks = [request.allowed() for request in requests]
    if any(mask is not None for mask in masks):
        allowed = [np.ones(logits.shape[1], bool) if mask is None else mask for mask in masks]
        logits = mx.where(mx.array(np.stack(allowed)), logits, -mx.inf)
    # A row with no choice takes no random number, just as if that token were in its prompt.
    forced = [mask is not None and np.count_nonzero(mask) == 1 for mask in masks]
    numbers = [0.0 if f else r.random.random() for r, f in zip(requests, forced, strict=True)]
    uniforms = mx.array([[number] for number in numbers])

    alike = defaultdict(list)
    for row, request in enumerate(requests):
        alike[request.config.filters].append(row)
    if len(alike) == 1:
        return model.draw(logits, uniforms, requests[0].config)
    tokens = mx.zeros((len(requests), 1), mx.int32)
    for rows in alike.values():
        chosen = mx.array(rows)
        tokens[chosen] = model.draw(logits[chosen], uniforms[chosen], requests[rows[0]].config)
    return tokens


def penalised(logits: mx.array, request: Request) -> mx.array:  # (V,) -> (V,)
    if not request.config.penalises:
        return logits
    drawn = np.zeros(len(logits), np.float32)
    drawn[list(request.drawn)] = list(request.drawn.values())
    seen = drawn.copy()
    seen[request.prompt] = 1
    return penalise(logits, mx.array(seen) > 0, mx.array(drawn), request.config)
