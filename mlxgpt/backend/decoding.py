"""The model's equations on a CPU, for one new position of each text and no gradient.

Handing an op to MLX takes about as long as most of these ops do. So each is as few as can be.
The rest is as in cpu.py.
"""

import functools

import mlx.core as mx
import numpy as np

from mlxgpt.backend import cpu, fused, one_token
from mlxgpt.backend.joined import Joined


def project(x: mx.array, weight: mx.array) -> mx.array:
    return one_token.project(x, weight) if len(x) == 1 else x @ weight.T


def project_quantized(
    x: mx.array, weights: cpu.ArrayTuple, group_size: int, bits: int, joined: Joined | None
) -> mx.array:
    if joined and joined.takes(x):
        return joined.product(x)
    return cpu.project_quantized(x, weights, group_size, bits, None)


def mean(x: mx.array) -> mx.array:
    return x.sum(axis=-1, keepdims=True) * (1 / x.shape[-1])


def rms_norm(x: mx.array, gain: mx.array, epsilon: float) -> mx.array:
    wide = x.astype(mx.float32)
    return (wide * mx.rsqrt(mean(wide * wide) + epsilon)).astype(x.dtype) * gain


def layer_norm(x: mx.array, gain: mx.array, bias: mx.array, epsilon: float) -> mx.array:
    wide = x.astype(mx.float32)
    return rms_norm(wide - mean(wide), gain, epsilon).astype(x.dtype) + bias


def gelu(x: mx.array) -> mx.array:
    return x * cpu.sigmoid(x * (cpu.GELU_SCALE + cpu.GELU_SCALE * cpu.GELU_CUBIC * x * x))


def swiglu(x: mx.array) -> mx.array:
    gate, value = mx.split(x, 2, axis=-1)
    return gate * cpu.sigmoid(gate) * value


def rope(x: mx.array, start: int | mx.array, frequencies: mx.array) -> mx.array:
    """A product with a rotation matrix, which mx.compile works out once for all layers."""
    if x.shape[-2] > 1 or isinstance(start, int):
        return fused.rope(x, start, frequencies)
    straight, across = rotation_parts(x.shape[-1])
    angles = start.reshape(-1, 1, 1, 1) * mx.concatenate([frequencies, frequencies])
    return x @ (mx.cos(angles) * straight + mx.sin(angles) * across).astype(x.dtype)


@functools.cache
def rotation_parts(width: int) -> tuple[mx.array, mx.array]:
    """Where the cosines stand in a rotation matrix, and where the sines, with their signs."""
    straight, above, below = (
        np.eye(width, k=k, dtype=np.float32) for k in (0, width // 2, -width // 2)
    )
    return mx.array(straight), mx.array(above - below)


def attend(q: mx.array, k: mx.array, v: mx.array, mask: mx.array | None, tap: object) -> mx.array:
    if q.shape[-2] > 1 or mask is None:
        return cpu.attend(q, k, v, mask, tap)
    grouped, k, v = cpu.in_float32(q.reshape(*k.shape[:2], -1, q.shape[-1]), k, v)
    scores = grouped @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5 + mx.where(mask, 0.0, cpu.MASKED)
    exps, _ = cpu.exponentials(scores)
    return (exps @ v / exps.sum(axis=-1, keepdims=True)).reshape(q.shape).astype(q.dtype)
