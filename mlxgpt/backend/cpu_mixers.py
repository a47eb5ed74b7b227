"""The equations of model/convolution.py and delta_net.py, arranged for a CPU as in cpu.py."""

from typing import cast

import mlx.core as mx

from mlxgpt.backend.cpu import ArrayTuple, column_sum, sigmoid


def windows(x: mx.array, kernel: int) -> list[mx.array]:
    return [x[:, k : x.shape[1] - kernel + 1 + k] for k in range(kernel)]


def weighted_sum(x: mx.array, weight: mx.array) -> mx.array:
    first, *rest = map(mx.multiply, windows(x, len(weight)), weight)
    return sum(rest, first)


@mx.custom_function
def _convolve(x: mx.array, weight: mx.array) -> mx.array:
    return weighted_sum(x, weight)


@_convolve.vjp
def _convolve_gradient(inputs: ArrayTuple, grad: mx.array, output: mx.array) -> ArrayTuple:
    """It is a convolution too. MLX's own would pad the gradient once for each weight."""
    x, weight = inputs
    kernel = len(weight)
    padded = mx.pad(grad, [(0, 0), (kernel - 1, kernel - 1), (0, 0)])
    of_weight = mx.stack([column_sum(grad * window) for window in windows(x, kernel)])
    return weighted_sum(padded, weight[::-1]), of_weight[:, None]


def convolve(x: mx.array, weight: mx.array) -> mx.array:
    return cast(mx.array, _convolve(x, weight))


@mx.custom_function
def _silu(x: mx.array) -> mx.array:
    return x * sigmoid(x)


@_silu.vjp
def _silu_gradient(x: mx.array, grad: mx.array, output: mx.array) -> mx.array:
    opening = sigmoid(mx.depends([x], [mx.stop_gradient(grad)])[0])  # Computed again, not kept.
    return grad * opening * (1 + x * (1 - opening))


def silu(x: mx.array) -> mx.array:
    return cast(mx.array, _silu(x))
