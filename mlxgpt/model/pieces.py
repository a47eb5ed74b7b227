"""The loss of loss.py for a large vocabulary, without ever holding all of a batch's logits.

Gemma 3 has 262,144 tokens, so the logits of a thousand positions take a gigabyte. Here they are
computed for a few positions at a time, and once more for the gradient.
"""

import functools
from collections.abc import Sequence
from typing import cast

import mlx.core as mx
from mlx.utils import tree_flatten, tree_unflatten

from mlxgpt.backend.edits import edited_code
from mlxgpt.backend.forms import as_written_flag
from mlxgpt.model.base import Arrays
from mlxgpt.model.gpt import GPT
from mlxgpt.model.loss import cross_entropy, next_token_loss
from mlxgpt.model.tap import Tap, no_tap
from mlxgpt.sizes import positions_at_once


@functools.cache
def loss_is_edited() -> bool:
    return any(part.startswith("model/loss.py") for part in edited_code())


def piece_size(model: GPT, positions: int) -> int:
    """An edited loss may look across positions, so it is given them all."""
    size = positions_at_once(model.config, positions)
    return positions if size < positions and (as_written_flag() or loss_is_edited()) else size


def text_loss(model: GPT, batch: Arrays, tap: Tap = no_tap) -> tuple[mx.array, mx.array]:
    """`next_token_loss`, in pieces if its logits would be large."""
    if piece_size(model, batch["targets"].size) == batch["targets"].size:
        return next_token_loss(model, batch, tap)
    losses = token_losses(model, model.hidden_states(batch["inputs"], tap=tap), batch["targets"])
    return (losses * batch["weights"]).sum(), batch["weights"].sum()


def token_losses(model: GPT, x: mx.array, targets: mx.array) -> mx.array:  # (..., C) -> (...)
    """cross_entropy(model.lm_head(x), targets)."""
    if (size := piece_size(model, targets.size)) == targets.size:
        return cross_entropy(model.lm_head(x), targets)
    return in_pieces(model, x, targets, size)


def in_pieces(model: GPT, x: mx.array, targets: mx.array, size: int) -> mx.array:
    cuts = list(range(size, targets.size, size))
    wanted = mx.split(targets.flatten(), cuts)
    parts = ("norm.", "head." if "head" in model else "tokens.")
    trained: Arrays = dict(tree_flatten(model.trainable_parameters()))
    head = {name: weight for name, weight in trained.items() if name.startswith(parts)}

    def losses_of(targets: mx.array, x: mx.array, *weights: mx.array) -> mx.array:
        set_weights(model, list(head), weights)
        losses = cross_entropy(model.lm_head(x), targets)
        set_weights(model, list(head), list(head.values()))
        return losses

    @mx.custom_function
    def in_turn(arrays: list[mx.array]) -> mx.array:
        (x, *weights), losses = arrays, list[mx.array]()
        for piece, ids in zip(mx.split(x, cuts), wanted, strict=True):
            losses.append(losses_of(ids, after(losses[-1:], piece), *weights))
        return mx.concatenate(losses)

    @in_turn.vjp
    def gradient(arrays: list[mx.array], grad: mx.array, losses: mx.array) -> list[mx.array]:
        (x, *weights), of_x, totals = arrays, [losses], list[mx.array]()
        for piece, ids, share in zip(mx.split(x, cuts), wanted, mx.split(grad, cuts), strict=True):
            inputs = [after([of_x[-1], *totals], piece), *weights]
            of_piece, *of_weights = mx.vjp(functools.partial(losses_of, ids), inputs, [share])[1]
            of_x.append(of_piece)
            totals = list(map(mx.add, totals, of_weights)) if totals else of_weights
        return [mx.concatenate(of_x[1:]), *totals]

    return cast(mx.array, in_turn([x.flatten(0, -2), *head.values()])).reshape(targets.shape)


def likeliest_tokens(model: GPT, x: mx.array) -> mx.array:  # (..., C) -> (...)
    rows, found = x.flatten(0, -2), list[mx.array]()
    for first in range(0, len(rows), size := positions_at_once(model.config, len(rows))):
        found.append(model.lm_head(after(found[-1:], rows[first : first + size])).argmax(axis=-1))
    return mx.concatenate(found).reshape(x.shape[:-1])


def set_weights(model: GPT, names: Sequence[str], weights: Sequence[mx.array]) -> None:
    if names:
        model.update(tree_unflatten(list(zip(names, weights, strict=True))))


def after(earlier: list[mx.array], x: mx.array) -> mx.array:
    """x, but not before those are computed. MLX would otherwise start on every piece at once."""
    return mx.depends([x], list(map(mx.stop_gradient, earlier)))[0] if earlier else x
