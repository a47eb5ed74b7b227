"""Muon: a step moves every direction of a matrix about equally far, however weak its gradient."""

from itertools import accumulate

import mlx.core as mx
import numpy as np
from mlx.optimizers.optimizers import Muon

from mlxgpt.model.loss import Arrays

MUON_LR_RATIO = 2.5  # Muon's learning rate, as a multiple of AdamW's
A, B, C = 3.4445, -4.775, 2.0315  # as Muon's authors tuned them
ROUNDS = 5


def orthogonalise(stacks: list[mx.array]) -> list[mx.array]:
    """Push every singular value of every matrix towards 1, in five Newton-Schulz rounds.

    A round is X = P X, with G = X X^T and P = A I + B G + C G G. The next G is P G P, so the
    rounds need only the small G. The matrices have shorter sides of one length, so all their G go
    through the rounds as one array.
    """
    xs = [x.swapaxes(1, 2) if x.shape[1] > x.shape[2] else x for x in stacks]
    eye = mx.array(np.eye(xs[0].shape[1], dtype=np.float32))  # a constant; MLX's takes 3 kernels
    gram = mx.concatenate([x @ x.swapaxes(1, 2) for x in xs])
    # The first round starts from X / |X|, and |X|^2 is the trace of G.
    trace = (gram.flatten(1) @ eye.flatten())[:, None, None] + 1e-20
    gram = gram / trace
    rest = mx.addmm(gram, gram, gram, alpha=C, beta=B)  # P, without its A I
    product = (rest + A * eye) * mx.rsqrt(trace)  # of every P so far
    for _ in range(ROUNDS - 1):
        half = mx.addmm(gram, rest, gram, beta=A)
        gram = mx.addmm(half, half, rest, beta=A)
        rest = mx.addmm(gram, gram, gram, alpha=C, beta=B)
        product = mx.addmm(product, rest, product, beta=A)
    products = mx.split(product, list(accumulate(map(len, xs)))[:-1])
    # A tall matrix is multiplied from the right, so that the result lies as the matrix does.
    return [
        x @ p.swapaxes(1, 2) if x.shape[1] > x.shape[2] else p @ x
        for p, x in zip(products, stacks, strict=True)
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
