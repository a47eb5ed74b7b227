"""Muon: a step moves every direction of a matrix about equally far, however weak its gradient."""

from itertools import accumulate

import mlx.core as mx
import numpy as np
from mlx.optimizers.optimizers import Muon

from mlxgpt.model.loss import Arrays

MUON_LR_RATIO = 2.5  # Muon's learning rate, as a multiple of AdamW's
A, B, C = 3.4445, -4.775, 2.0315  # as Muon's authors tuned them


def newton_schulz(gram: mx.array, eye: mx.array, rounds: int) -> mx.array:  # each (N, R, R)
    """What so many Newton-Schulz rounds multiply X by, given G = X X^T.

    A round is X = P X, with P = A I + B G + C G G. The next G is then P G P, so X is not needed.
    """
    factor = mx.addmm(gram, gram, gram, alpha=C, beta=B) + A * eye
    if rounds == 1:
        return factor
    return newton_schulz(factor @ gram @ factor, eye, rounds - 1) @ factor


def orthogonalise(stacks: list[mx.array]) -> list[mx.array]:
    """Push every singular value of every matrix towards 1, in five Newton-Schulz rounds.

    The matrices have shorter sides of one length, so their small G go through the rounds as one.
    """
    xs = [x.swapaxes(1, 2) if x.shape[1] > x.shape[2] else x for x in stacks]
    cuts = list(accumulate(map(len, xs)))[:-1]
    eye = mx.array(np.eye(xs[0].shape[1], dtype=np.float32))  # a constant; MLX's takes 3 kernels
    for rounds in (2, 3):  # G is made afresh once, or its rounding errors would grow too far.
        gram = mx.concatenate([x @ x.swapaxes(1, 2) for x in xs])
        if rounds == 2:  # The first round starts from X / |X|, and |X|^2 is the trace of G.
            trace = (gram * eye).sum((1, 2), keepdims=True) + 1e-20
            factors = newton_schulz(gram / trace, eye, rounds) * mx.rsqrt(trace)
        else:
            factors = newton_schulz(gram, eye, rounds)
        xs = [factor @ x for factor, x in zip(mx.split(factors, cuts), xs, strict=True)]
    return [x if x.shape == s.shape else x.swapaxes(1, 2) for x, s in zip(xs, stacks, strict=True)]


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
