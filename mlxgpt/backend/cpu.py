"""The model's equations, arranged for a CPU.

MLX's softmax, logsumexp and row sums are scalar loops there, while matrix products and fused
elementwise kernels are vectorised. So sums become products with ones, and hand-written
gradients reuse what the forward pass found instead of keeping each of its intermediates.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from mlxgpt.backend import fused
from mlxgpt.backend.joined import Joined

ArrayTuple = tuple[mx.array, ...]
MASKED = -1e30  # added to a score, it leaves no weight, and it stays finite
UNPACKED_AT_ONCE = 1 << 22  # quantised weights
QUERY_BLOCK = 256


def row_sum(x: mx.array) -> mx.array:
    return x @ mx.ones((x.shape[-1], 1), x.dtype)


def row_mean(x: mx.array) -> mx.array:
    return x @ mx.full((x.shape[-1], 1), 1 / x.shape[-1], x.dtype)


def column_sum(x: mx.array) -> mx.array:
    rows = x.reshape(-1, x.shape[-1])
    return mx.ones(len(rows), x.dtype) @ rows


def exponentials(x: mx.array) -> ArrayTuple:
    """exp(x - largest), and each row's largest, which is subtracted to avoid overflow."""
    largest = x.max(axis=-1, keepdims=True)
    return mx.exp(x - largest), largest


# A custom function hands its gradient only its inputs and outputs, so each of these returns
# what the gradient needs after the result itself.


def result_of(function: Callable[..., Any], *inputs: mx.array) -> mx.array:
    outputs: ArrayTuple = function(*inputs)
    return outputs[0]


@functools.cache
def normaliser(epsilon: float, centre: bool) -> Callable[..., Any]:
    @mx.custom_function
    def normalise(x: mx.array, gain: mx.array) -> ArrayTuple:
        x = x - row_mean(x) if centre else x
        scale = mx.rsqrt(row_mean(x * x) + epsilon)
        return x * scale * gain, x, scale

    @normalise.vjp
    def gradient(inputs: ArrayTuple, grads: ArrayTuple, outputs: ArrayTuple) -> ArrayTuple:
        gain, grad, (_, x, scale) = inputs[1], grads[0], outputs
        along = grad * x * scale
        mean_gain = gain[:, None] / len(gain)
        drift = grad @ mean_gain if centre else 0
        return (grad * gain - drift - x * scale * (along @ mean_gain)) * scale, column_sum(along)

    return normalise


def layer_norm(x: mx.array, gain: mx.array, bias: mx.array, epsilon: float) -> mx.array:
    return result_of(normaliser(epsilon, centre=True), *in_float32(x, gain)).astype(x.dtype) + bias


def rms_norm(x: mx.array, gain: mx.array, epsilon: float) -> mx.array:
    return result_of(normaliser(epsilon, centre=False), *in_float32(x, gain)).astype(x.dtype)


def sigmoid(x: mx.array) -> mx.array:
    """Written out, because MLX leaves a lone sigmoid to its scalar loop instead of fusing it."""
    return 1 / (1 + mx.exp(-x))


GELU_SCALE, GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


@mx.custom_function
def _gelu(x: mx.array) -> ArrayTuple:
    return x * (opening := sigmoid(x * (GELU_SCALE + GELU_SCALE * GELU_CUBIC * x * x))), opening


@_gelu.vjp
def _gelu_gradient(x: mx.array, grads: ArrayTuple, outputs: ArrayTuple) -> mx.array:
    inner, opening = GELU_SCALE + 3 * GELU_SCALE * GELU_CUBIC * x * x, outputs[1]
    return grads[0] * opening * (1 + x * (1 - opening) * inner)


def gelu(x: mx.array) -> mx.array:
    return result_of(_gelu, x)


def scaled_by_position(x: mx.array, scale: mx.array) -> mx.array:  # (B, H, T, D)
    """x * scale, laid out so that joining the heads needs no copy. MLX's copies are slow."""
    return (x.swapaxes(1, 2) * scale.swapaxes(1, 2)).swapaxes(1, 2)


@mx.custom_function
def _attend(q: mx.array, k: mx.array, v: mx.array, bias: mx.array) -> ArrayTuple:
    exps, _ = exponentials(q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5 + bias)
    scale = 1 / row_sum(exps)
    return scaled_by_position(exps @ v, scale), exps, scale


@_attend.vjp
def _attend_gradient(inputs: ArrayTuple, grads: ArrayTuple, outputs: ArrayTuple) -> ArrayTuple:
    (q, k, v, bias), (result, exps, scale) = inputs, outputs
    grad = grads[0] * scale
    scores = exps * (grad @ v.swapaxes(-1, -2) - row_sum(grad * result))
    root = mx.full((1, 1, 1, 1), q.shape[-1] ** -0.5)
    return (
        scaled_by_position(scores @ k, root),
        scaled_by_position(scores.swapaxes(-1, -2) @ q, root),
        exps.swapaxes(-1, -2) @ grad,
        mx.zeros_like(bias),
    )


def attend(q: mx.array, k: mx.array, v: mx.array, mask: mx.array | None, tap: object) -> mx.array:
    queries, keys = q.shape[-2], k.shape[-2]
    causal = mask is None
    if mask is None:
        mask = mx.tri(queries, keys, keys - queries, mx.bool_)
    bias = mx.stop_gradient(mx.where(mask, 0.0, MASKED))
    # Once, because each product would otherwise make its own copy of a head's strided rows.
    packed = [mx.contiguous(x) for x in in_float32(q, k, v)]
    if (group := q.shape[1] // k.shape[1]) > 1:  # Heads that share keys become one, with more rows.
        packed[0] = packed[0].reshape(*k.shape[:2], group * queries, -1)
        bias = mx.tile(bias, (group, 1))
    elif causal and queries == keys >= 2 * QUERY_BLOCK:
        return attend_in_blocks(packed, bias).astype(q.dtype)
    return result_of(_attend, *packed, bias).reshape(q.shape).astype(q.dtype)


def attend_in_blocks(qkv: list[mx.array], bias: mx.array) -> mx.array:
    """A block of queries reads only the keys up to its end, which saves nearly half the work."""
    q, k, v = qkv
    results, cuts = [], list(range(QUERY_BLOCK, q.shape[2], QUERY_BLOCK))
    for queries, end in zip(mx.split(q, cuts, axis=2), [*cuts, q.shape[2]], strict=True):
        own_bias = bias[end - queries.shape[2] : end, :end]
        results.append(result_of(_attend, queries, k[:, :, :end], v[:, :, :end], own_bias))
    return mx.concatenate(results, axis=2)


@mx.custom_function
def _log_sum_exp(logits: mx.array) -> ArrayTuple:
    exps, largest = exponentials(logits)
    total = row_sum(exps)
    return largest + mx.log(total), exps, total


@_log_sum_exp.vjp
def _log_sum_exp_gradient(logits: mx.array, grads: ArrayTuple, outputs: ArrayTuple) -> mx.array:
    _, exps, total = outputs
    return exps * (grads[0] / total)


def cross_entropy(logits: mx.array, targets: mx.array) -> mx.array:
    logits = logits.astype(mx.float32)
    chosen = mx.take_along_axis(logits, targets[..., None], -1)
    return (result_of(_log_sum_exp, logits) - chosen)[..., 0]


def unpacked_product(group_size: int, bits: int, joined: Joined | None) -> Callable[..., Any]:
    """Unpacks the matrix for each pass. Kept for the second, all layers' would fill the memory.

    A large one goes in slices, since an output head alone can take a gigabyte as floats.
    """

    def slices(x: mx.array, weights: ArrayTuple) -> list[slice]:
        rows = max(UNPACKED_AT_ONCE // x.shape[-1], 1)
        return [slice(start, start + rows) for start in range(0, len(weights[0]), rows)]

    def unpacked(weights: ArrayTuple, rows: slice, after: mx.array) -> mx.array:
        # The dependency keeps MLX from unpacking early, or from merging the two unpackings.
        packed, scales, biases = mx.depends([w[rows] for w in weights], [mx.stop_gradient(after)])
        return mx.dequantize(packed, scales, biases, group_size, bits).astype(after.dtype)

    @mx.custom_function
    def product(x: mx.array, *weights: mx.array) -> mx.array:
        if joined:
            return mx.contiguous(joined.product(x))  # a copy, which frees the larger output
        pieces = [x]
        for rows in slices(x, weights):
            pieces.append(x @ unpacked(weights, rows, after=pieces[-1]).T)
        return mx.concatenate(pieces[1:], axis=-1)

    @product.vjp
    def gradient(inputs: ArrayTuple, grad: mx.array, output: mx.array) -> ArrayTuple:
        x, weights = inputs[0], inputs[1:]
        first, *rest = slices(x, weights)
        total = grad[..., first] @ unpacked(weights, first, after=grad)
        for rows in rest:
            total = total + grad[..., rows] @ unpacked(weights, rows, after=total)
        return total, *map(mx.zeros_like, weights)

    return product


def project_quantized(
    x: mx.array, weights: ArrayTuple, group_size: int, bits: int, joined: Joined | None
) -> mx.array:
    """MLX's own product is a scalar loop here, which for a few rows is slower than unpacking."""
    fast = joined if joined and joined.takes(x) else None
    if not fast and x.size <= 2 * x.shape[-1]:
        return fused.project_quantized(x, weights, group_size, bits, None)
    result: mx.array = unpacked_product(group_size, bits, fast)(x, *weights)
    return result


def in_float32(*arrays: mx.array) -> list[mx.array]:
    return [array.astype(mx.float32) for array in arrays]
