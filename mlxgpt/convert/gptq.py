"""GPTQ (Frantar et al., 2022): round a matrix a column at a time, and let the rest make up for it.

Inputs are correlated, so the columns that are yet to be rounded can cancel much of each error.
"""

from dataclasses import dataclass

import mlx.core as mx
import numpy as np

BLOCK = 32  # columns whose errors are passed on in one product
CLIPPINGS = (1.0, 0.95, 0.9, 0.85, 0.8)  # of a group's range
ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Grid:
    """What a format can store. A weight is scale × number + bias, and a group shares those two."""

    group: int
    choices: tuple[int, ...]  # of bits
    dtype: mx.Dtype  # of the scales and biases
    symmetric: bool  # The bias is not stored, and is -scale × 2^(bits - 1).

    @property
    def overhead(self) -> float:
        return (16 if self.symmetric else 32) / self.group

    def stored(self, values: np.ndarray) -> np.ndarray:
        return np.array(mx.array(values).astype(self.dtype).astype(mx.float32))


@dataclass(frozen=True)
class Rounded:
    numbers: np.ndarray  # (O, I) uint8
    scales: np.ndarray  # (O, groups)
    biases: np.ndarray
    bits: int

    def floats(self) -> mx.array:
        groups = mx.array(self.numbers).reshape(*self.scales.shape, -1)
        scales, biases = (mx.array(x)[..., None] for x in (self.scales, self.biases))
        return (groups * scales + biases).flatten(1)


def gptq(matrix: np.ndarray, moments: np.ndarray, grid: Grid, bits: int, damping: float) -> Rounded:
    """`moments` is the sum of x^T x over the inputs. Columns with larger inputs go first."""
    importance = moments.diagonal() + damping * moments.diagonal().mean() + 1e-20
    order = np.argsort(-importance, kind="stable")
    damped = moments.astype(np.float64)[order][:, order]
    np.fill_diagonal(damped, importance[order])
    # Row j says how an error in column j is best spread over the later ones.
    spread = np.linalg.cholesky(np.linalg.inv(damped)).T
    spread = (spread / spread.diagonal()[:, None]).astype(np.float32)

    parts = []
    for first in range(0, len(matrix), ROWS_AT_ONCE):
        rows = matrix[first : first + ROWS_AT_ONCE]
        scales, biases = best_scales(rows, importance, grid, bits)
        steps, lows = (x.T[order // grid.group] for x in (scales, biases))
        numbers = round_columns(rows.T[order], steps, lows, spread, 2**bits - 1)
        parts.append((numbers[np.argsort(order)].T, scales, biases))
    numbers, scales, biases = map(np.concatenate, zip(*parts, strict=True))
    return Rounded(numbers, scales, biases, bits)


def round_columns(
    columns: np.ndarray, scales: np.ndarray, biases: np.ndarray, spread: np.ndarray, top: int
) -> np.ndarray:  # each (I, O)
    numbers, errors = np.zeros(columns.shape, np.uint8), np.zeros_like(columns)
    for start in range(0, len(columns), BLOCK):
        block = slice(start, start + BLOCK)
        columns[block] -= spread[:start, block].T @ errors[:start]
        for j in range(len(columns))[block]:
            wanted = columns[j] - spread[start:j, j] @ errors[start:j]
            numbers[j] = nearest(wanted, scales[j], biases[j], top)
            errors[j] = wanted - (numbers[j] * scales[j] + biases[j])
    return numbers


def nearest(weights: np.ndarray, scales: np.ndarray, biases: np.ndarray, top: int) -> np.ndarray:
    return np.asarray(np.rint((weights - biases) / np.where(scales, scales, 1)).clip(0, top))


def best_scales(
    matrix: np.ndarray, importance: np.ndarray, grid: Grid, bits: int
) -> tuple[np.ndarray, np.ndarray]:
    """To clip a group's extremes makes its grid finer. Errors count by the size of their input."""
    groups, top = matrix.reshape(len(matrix), -1, grid.group), 2**bits - 1
    low, high = groups.min(axis=-1), groups.max(axis=-1)
    tried = []
    for share in CLIPPINGS:
        if grid.symmetric:  # The extreme weight gets the number 0, which is the furthest from zero.
            scales = grid.stored(np.where(high > -low, high, low) * share / -(2 ** (bits - 1)))
            biases = scales * -(2 ** (bits - 1))
        else:
            scales = grid.stored((high - low) * share / top)
            biases = grid.stored((high + low - scales * top) / 2)
        steps, lows = scales[..., None], biases[..., None]
        squares = np.square(nearest(groups, steps, lows, top) * steps + lows - groups)
        errors = np.einsum("ogi,gi->og", squares, importance.reshape(-1, grid.group))
        tried.append((errors, scales, biases))
    errors, scales, biases = map(np.stack, zip(*tried, strict=True))
    best = errors.argmin(axis=0)[None]
    return np.take_along_axis(scales, best, 0)[0], np.take_along_axis(biases, best, 0)[0]
