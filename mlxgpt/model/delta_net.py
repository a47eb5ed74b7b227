"""Qwen3.5's gated DeltaNet (Yang et al., 2024): a matrix of a fixed size in place of a KV cache.

Each head has a state S that maps keys to values. At every position it fades, is corrected towards
the new value, and is read by the query:

    S = decay * S
    S = S + k^T beta (v - k S)
    output = q S

`delta_step` is that. `delta_chunks` gives the same for many positions in a few matrix products.
K and D are the widths of a key and of a value, and L is the length of a chunk.
"""

from itertools import accumulate
from typing import cast

import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module

from mlxgpt.backend import cpu_mixers
from mlxgpt.backend.forms import faster_forms
from mlxgpt.config import ModelConfig
from mlxgpt.model.attention import join_heads, split_heads
from mlxgpt.model.cache import LayerCache
from mlxgpt.model.convolution import CausalConvolution
from mlxgpt.model.layers import Linear, RMSNorm, rms_norm
from mlxgpt.model.tap import Tap, no_tap

CHUNK = 64
UNIT_EPSILON = 1e-6


def delta_step(
    q: mx.array,  # (B, H, 1, K)
    k: mx.array,  # (B, H, 1, K)
    v: mx.array,  # (B, H, 1, D)
    log_decay: mx.array,  # (B, H, 1, 1)
    beta: mx.array,  # (B, H, 1, 1)
    state: mx.array,  # (B, H, K, D)
) -> tuple[mx.array, mx.array]:
    decay = mx.exp(log_decay)
    correction = beta * (v - decay * (k @ state))
    state = decay * state + k.swapaxes(-1, -2) * correction
    return q @ state, state


def delta_chunks(
    q: mx.array, k: mx.array, v: mx.array, log_decay: mx.array, beta: mx.array, state: mx.array
) -> tuple[mx.array, mx.array]:
    """As `delta_step`, for T positions.

    Within a chunk, each correction depends on the earlier ones through the products of their keys.
    That is a triangular system of equations, and all chunks' systems are solved at once.
    """
    length, size = q.shape[2], min(q.shape[2], CHUNK)
    padding = [(0, 0), (0, 0), (0, -length % size), (0, 0)]  # With beta 0, it changes nothing.
    q, k, v, log_decay, beta = (
        mx.unflatten(mx.pad(x, padding) if length % size else x, 2, (-1, size))
        for x in (q, k, v, log_decay, beta)
    )  # each (B, H, chunks, L, ...)
    so_far = mx.cumsum(log_decay, axis=-2)
    causal = mx.tri(size, size, 0)
    between = mx.exp((so_far - so_far.swapaxes(-1, -2)) * causal) * causal  # the decay from j to i
    solver = unit_lower_inverse(k @ k.swapaxes(-1, -2) * beta * between) * beta.swapaxes(-1, -2)
    scores = q @ k.swapaxes(-1, -2) * between  # (B, H, chunks, L, L)
    total = log_decay.sum(axis=-2, keepdims=True)
    decays = mx.exp(so_far), mx.exp(total - so_far), mx.exp(total)

    outputs, state = [], state[:, :, None]
    chunks = (mx.split(x, x.shape[2], axis=2) for x in (q, k, v, solver, scores, *decays))
    for q, k, v, solver, scores, from_start, to_end, whole in zip(*chunks, strict=True):
        corrections = solver @ (v - from_start * (k @ state))  # (B, H, 1, L, D)
        outputs.append(from_start * (q @ state) + scores @ corrections)
        state = whole * state + k.swapaxes(-1, -2) @ (to_end * corrections)
    output = mx.concatenate(outputs, axis=2).flatten(2, 3)
    return output[:, :, :length] if length % size else output, state.squeeze(2)


def unit_lower_inverse(matrix: mx.array) -> mx.array:  # (..., L, L)
    """The inverse of I + A, where A is what the matrix has below its diagonal.

    It joins the inverses of blocks of 1, 2, 4, ... rows. A power series would need no more
    products, but its terms grow to 1e17 and cancel when a token is repeated.
    """
    size = matrix.shape[-1]
    rows, columns = np.indices((size, size))

    @mx.custom_function
    def invert(matrix: mx.array) -> mx.array:
        inverse = mx.eye(size)
        for level in range((size - 1).bit_length()):
            joins = (rows > columns) & ((rows ^ columns) >> level == 1)  # two blocks into one
            corner = matrix * mx.array(joins.astype(np.float32))
            inverse = inverse - (inverse @ corner @ inverse if level else corner)
        return inverse

    @invert.vjp
    def gradient(matrix: mx.array, grad: mx.array, inverse: mx.array) -> mx.array:
        turned = inverse.swapaxes(-1, -2)
        return turned @ grad @ turned * -mx.tri(size, size, -1)

    return cast(mx.array, invert(matrix))


@faster_forms(cpu=cpu_mixers.silu)
def silu(x: mx.array) -> mx.array:
    return x * mx.sigmoid(x)


def with_length(x: mx.array, length: float) -> mx.array:
    width = x.shape[-1]
    return rms_norm(x, mx.full(width, length * width**-0.5), UNIT_EPSILON / width)


class GatedDeltaNet(Module):
    """Its cache is the convolution's last inputs, and the state, which is always float32."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.sizes = sizes = config.mixed
        width, heads, values = config.width, sizes.value_heads, sizes.delta_widths[2]
        self.mix_in = Linear(width, sum(sizes.delta_widths), bias=False)
        self.conv = CausalConvolution(sum(sizes.delta_widths), sizes.kernel)
        self.beta, self.fading = (Linear(width, heads, bias=False) for _ in range(2))
        self.fading_bias, self.fading_log_rate = mx.zeros(heads), mx.zeros(heads)
        self.norm = RMSNorm(sizes.value_dim, config.epsilon)
        self.gate = Linear(width, values, bias=False)
        self.mix_out = Linear(values, width, bias=False, scale=0)

    def __call__(
        self,
        x: mx.array,  # (B, T, C)
        mask: None = None,
        cache: LayerCache | None = None,
        tap: Tap = no_tap,
    ) -> mx.array:
        sizes, length = self.sizes, x.shape[1]
        mixed = silu(self.conv(self.mix_in(x), cache)).astype(mx.float32)
        q, k, v = mx.split(mixed, list(accumulate(sizes.delta_widths[:2])), axis=-1)
        q = with_length(mx.unflatten(q, -1, (sizes.key_heads, -1)), sizes.key_dim**-0.5)
        k = with_length(mx.unflatten(k, -1, (sizes.key_heads, -1)), 1)
        sharing = sizes.value_heads // sizes.key_heads
        q, k = (mx.repeat(part.swapaxes(1, 2), sharing, axis=1) for part in (q, k))

        beta = mx.sigmoid(self.beta(x).astype(mx.float32))  # (B, T, H)
        fading = mx.logaddexp(0, self.fading(x).astype(mx.float32) + self.fading_bias)
        log_decay = -mx.exp(self.fading_log_rate) * fading
        if cache and length > 1:  # Padding must leave the state as it is.
            real = (mx.arange(length) < cache.span.counts[:, None])[..., None]
            log_decay, beta = log_decay * real, beta * real
        v, log_decay, beta = (split_heads(part, sizes.value_heads) for part in (v, log_decay, beta))

        state = cache.state[1] if cache else self.no_state(len(x))
        rule = delta_step if length == 1 else delta_chunks
        read, state = rule(q, k, v, log_decay, beta, state)
        if cache:
            cache.state = (cache.state[0], state)
        return self.mix_out(join_heads(self.norm(read)).astype(x.dtype) * silu(self.gate(x)))

    def no_state(self, rows: int) -> mx.array:
        return mx.zeros((rows, self.sizes.value_heads, self.sizes.key_dim, self.sizes.value_dim))

    def new_cache(self, rows: int, dtype: mx.Dtype) -> LayerCache:
        return LayerCache((self.conv.no_inputs(rows, dtype), self.no_state(rows)))
