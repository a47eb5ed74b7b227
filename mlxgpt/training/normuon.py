"""NorMuon (Li et al., 2025): Muon, with the rows of a matrix moving about equally far over time.

Muon evens out a step's directions, but a few rows may still take most of every step.
"""

import mlx.core as mx

from mlxgpt.model.base import Arrays
from mlxgpt.training.muon import StackedMuon

MEMORY = 0.95  # of the running mean of each row's squared step


class NorMuon(StackedMuon):
    def init_single(self, parameter: mx.array, state: Arrays) -> None:
        super().init_single(parameter, state)
        state["rows"] = mx.zeros((*parameter.shape[:-1], 1))

    def apply_single(self, direction: mx.array, parameter: mx.array, state: Arrays) -> mx.array:
        squares = mx.square(direction) @ mx.ones((direction.shape[-1], 1))  # (N, rows, 1)
        state["rows"] = MEMORY * state["rows"] + (1 - MEMORY) * squares
        scales = 1 / (state["rows"] + 1e-12)
        # The step as a whole stays as long as Muon's.
        before, after = (x.sum(axis=1, keepdims=True) for x in (squares, squares * scales))
        scales = mx.sqrt(scales * before / (after + 1e-20))
        return super().apply_single(direction * scales, parameter, state)
