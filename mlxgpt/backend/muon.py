"""Muon's orthogonalisation with less arithmetic and fewer kernel launches.

A round in training/muon.py is X = P X, with G = X X^T and P = A I + B G + C G G. The next G is
P G P, so the rounds need only the small G, and X is multiplied once, by the product of every P.
"""

from itertools import accumulate

import mlx.core as mx
import numpy as np

# The released values. Once those in training/muon.py are edited, this form is not used.
A, B, C, ROUNDS = 3.4445, -4.775, 2.0315, 5


def orthogonalise(stacks: list[mx.array]) -> list[mx.array]:
    """The matrices' shorter sides have one length, so all their G go through as one array."""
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
