"""One training step: loss, gradients, clipping and the update."""

from collections.abc import Callable

import mlx.core as mx
from mlx.nn.utils import value_and_grad
from mlx.utils import tree_flatten

from mlxgpt.model.base import Arrays, Loss, Model
from mlxgpt.training.optimizer import Optimizer

MAX_GRAD_NORM = 1.0

# The loss and its gradients, each summed over a batch's scored tokens, and the count of those.
Sums = tuple[mx.array, Arrays, mx.array]


def loss_and_grads(model: Model, loss_fn: Loss, batch: Arrays) -> Sums:
    """The forward pass gives the loss. The backward pass gives its gradient for every weight."""
    (loss, count), grads = value_and_grad(model, loss_fn)(model, batch)
    return loss, dict(tree_flatten(grads)), count


def mean_and_clip(grads: list[mx.array], count: mx.array) -> tuple[list[mx.array], mx.array]:
    """Divide the gradients by the count, and scale them down if their norm is above the limit.

    Clipping keeps one unusual batch from moving the weights much further than a usual one.
    """
    squares = [mx.inner(grad.flatten(), grad.flatten()) for grad in grads]
    norm = mx.sqrt(mx.stack(squares).sum()) / count
    scale = 1 / (count * mx.maximum(norm / MAX_GRAD_NORM, 1))
    return [grad * scale for grad in grads], norm


def train_step(
    model: Model,
    optimizer: Optimizer,
    loss_fn: Loss,
    batch: Arrays,
    lr: mx.array,
    backward: Callable[[Model, Loss, Arrays], Sums] = loss_and_grads,
) -> tuple[mx.array, mx.array]:
    """Update the weights once. Returns the mean loss, and the gradient's norm before clipping.

    trainer/parallel.py compiles this function. Its `backward` calls `loss_and_grads` on pieces
    of the batch and adds up the results, which is why those are sums and not means.
    """
    loss, grads, count = backward(model, loss_fn, batch)
    count = mx.maximum(count, 1e-6)  # A batch may have no token to score.
    clipped, norm = mean_and_clip(optimizer.stack(grads), count)
    optimizer.update(model, clipped, lr)
    return loss / count, norm
