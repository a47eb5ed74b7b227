"""Multiply by quantised weights on Linux, without unpacking them into memory first.

MLX's own product is a scalar loop there, and the only native code that it lets a program replace
is sgemm. That takes two matrices, so a layer's packed weights, scales and biases are joined into
one. An `alpha` that no real product has tells runtime.cpp to read it in that way.
"""

import functools
from dataclasses import dataclass

import mlx.core as mx

from mlxgpt.backend.device import on_gpu

MARK = -(2.0**100)  # alpha is this, times the group size plus the bits
# MLX's output is 32 / bits times as large as the result. For more rows than fit in this many
# floats, unpacking the matrix into memory is a small part of the work.
LARGEST_OUTPUT, ALWAYS_ROWS = 1 << 24, 64
LONGEST_ROW = 1 << 15  # products.h unpacks four rows at a time, on its stack


@dataclass(frozen=True, eq=False)
class Joined:
    matrix: mx.array  # (words, outputs + more): the rows of packed weights, then scales and biases
    outputs: int
    group_size: int
    bits: int

    def takes(self, x: mx.array) -> bool:
        words, columns = self.matrix.shape
        small = x.size <= ALWAYS_ROWS * x.shape[-1] or x.size // words * columns <= LARGEST_OUTPUT
        return small and x.dtype == mx.float32 and not on_gpu()

    def product(self, x: mx.array) -> mx.array:  # (..., I) -> (..., O)
        """It has no gradient. The result fills the start of what MLX takes for the output."""
        alpha, rows = MARK * (self.group_size + self.bits), x.reshape(-1, len(self.matrix))
        output = mx.addmm(mx.array(0.0), rows, self.matrix, alpha, beta=self.outputs)
        return mx.as_strided(output, (*x.shape[:-1], self.outputs))


@functools.cache
def reaches_runtime() -> bool:
    """Any other sgemm would give garbage, and one that was loaded first takes MLX's calls."""
    ones = mx.array([[0.0] * 8, [0.0, 1.0] + [0.0] * 6]).T  # 32 weights, of scale 0 and bias 1
    return bool(Joined(ones, 1, 32, 8).product(mx.ones(32)).item() == 32)


def join(
    weights: tuple[mx.array, ...], group_size: int, bits: int
) -> tuple[Joined | None, tuple[mx.array, ...]]:
    """The joined matrix, if it is of use here, and the same weights as views of it."""
    packed, scales, _ = weights
    outputs, words = packed.shape
    usable = bits in (4, 8) and scales.dtype == mx.float32 and words * 32 <= LONGEST_ROW * bits
    if not usable or on_gpu() or not reaches_runtime():
        return None, weights
    spare = mx.zeros(-2 * scales.size % words, mx.uint32)
    flat = mx.concatenate([*(array.view(mx.uint32).flatten() for array in weights), spare])
    parts = mx.split(flat, [packed.size + number * scales.size for number in range(3)])
    views = tuple(p.view(w.dtype).reshape(w.shape) for p, w in zip(parts, weights, strict=False))
    matrix = flat.view(mx.float32).reshape(-1, words).T
    mx.eval(matrix, views)
    return Joined(matrix, outputs, group_size, bits), views
