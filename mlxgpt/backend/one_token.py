"""Shortcuts that hold for a single position of a single text. The rest is as in fused.py.

Sampling from a small model is bound by how many ops are handed to the device, and that includes
those that only change a shape. Each function here is one such op where the model has more.
An edited model may pass more positions even then, as one with extra keys does.
"""

import mlx.core as mx


def project(x: mx.array, weight: mx.array) -> mx.array:
    # The transpose, with a batch axis like x's. Without one, MLX flattens x and unflattens it.
    outputs, inputs = weight.shape
    batch = (1,) * (x.ndim - 2)
    return x @ mx.as_strided(weight, (*batch, inputs, outputs), (*batch, 1, inputs))


def split_heads(x: mx.array, heads: int) -> mx.array:
    if x.shape[1] > 1:
        return mx.unflatten(x, -1, (heads, -1)).swapaxes(1, 2)
    return x.reshape(len(x), heads, 1, -1)


def join_heads(x: mx.array) -> mx.array:
    if x.shape[2] > 1:
        return x.swapaxes(1, 2).flatten(2)
    return x.reshape(len(x), 1, -1)
