"""Muon: a step moves every direction of a matrix about equally far, however weak its gradient."""

import mlx.core as mx
from mlx.optimizers.optimizers import Muon

from mlxgpt.backend import muon
from mlxgpt.backend.forms import faster_forms
from mlxgpt.model.base import Arrays

MUON_LR_RATIO = 2.5  # Muon's learning rate, as a multiple of AdamW's
A, B, C = 3.4445, -4.775, 2.0315  # as Muon's authors tuned them
ROUNDS = 5


def newton_schulz(x: mx.array) -> mx.array:  # (..., rows, columns)
    """Push every singular value of a matrix towards 1, and keep its singular vectors."""
    x = x / (mx.linalg.norm(x, axis=[-2, -1], keepdims=True) + 1e-10)
    for _ in range(ROUNDS):
        gram = x @ x.swapaxes(-1, -2)
        x = A * x + (B * gram + C * gram @ gram) @ x
    return x


@faster_forms(fused=muon.orthogonalise, cpu=muon.orthogonalise)
def orthogonalise(stacks: list[mx.array]) -> list[mx.array]:  # each (N, rows, columns)
    """A tall matrix is transposed for the rounds, which makes `gram` smaller."""
    return [
        newton_schulz(x.swapaxes(1, 2)).swapaxes(1, 2)
        if x.shape[1] > x.shape[2]
        else newton_schulz(x)
        for x in stacks
    ]


class StackedMuon(Muon):
    """MLX's Muon in two halves, for a stack of matrices. `orthogonalise` goes between them."""

    def with_momentum(self, gradient: mx.array) -> mx.array:
        state: Arrays = self.state["stack"]
        state["v"] = self.momentum * state["v"] + (1 - self.momentum) * gradient
        # Nesterov momentum: the gradient is mixed in once more.
        return mx.add(self.momentum * state["v"], (1 - self.momentum) * gradient)

    def apply_single(self, direction: mx.array, parameter: mx.array, state: Arrays) -> mx.array:
        rows, columns = parameter.shape[-2:]
        # The square root gives a tall matrix's entries as large a step as a square one's.
        step = direction * max(1, rows / columns) ** 0.5 + self.weight_decay * parameter
        return mx.subtract(parameter, self.learning_rate * MUON_LR_RATIO * step)
