"""The model's equations as MLX's fused ops, each of which is one kernel on a GPU."""

from typing import cast

import mlx.core as mx

# Up to this many queries, Metal picks an attention kernel that is made for sampling.
VECTOR_KERNEL_QUERIES = 8


def layer_norm(x: mx.array, gain: mx.array, bias: mx.array, epsilon: float) -> mx.array:
    return mx.fast.layer_norm(x, gain, bias, epsilon)


def rms_norm(x: mx.array, gain: mx.array, epsilon: float) -> mx.array:
    return mx.fast.rms_norm(x, gain, epsilon)


def rope(x: mx.array, start: int | mx.array, frequencies: mx.array) -> mx.array:
    inverse = 1 / frequencies  # which is what MLX means by `freqs`
    return mx.fast.rope(
        x, x.shape[-1], traditional=False, base=None, scale=1, offset=start, freqs=inverse
    )


def attend(q: mx.array, k: mx.array, v: mx.array, mask: mx.array | None, tap: object) -> mx.array:
    queries, keys = q.shape[-2], k.shape[-2]
    either: mx.array | str = "causal" if mask is None else mask
    # That kernel cannot give gradients, and an array mask makes MLX avoid it when it needs them.
    # With more keys than queries there is a cache, so this is not training.
    if mask is None and keys == queries <= VECTOR_KERNEL_QUERIES:
        either = mx.tri(queries, keys, 0, mx.bool_)
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5, mask=either)


def halves(x: mx.array) -> tuple[mx.array, mx.array]:
    """As slices, because with mx.split, mx.compile fails on SwiGLU's gradient after a bias."""
    return x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]


@mx.custom_function
def _swiglu(x: mx.array) -> mx.array:
    gate, value = halves(x)
    return gate * mx.sigmoid(gate) * value


@_swiglu.vjp
def _swiglu_gradient(x: mx.array, grad: mx.array, output: mx.array) -> mx.array:
    """One kernel writes both halves. It computes the sigmoid again, so that none is kept."""
    gate, value, grad = (a[..., None, :] for a in (*halves(x), grad))
    first = mx.array([[1], [0]], x.dtype)  # Numbers, because g++ does not vectorise a choice.
    gate, value, grad, first = mx.broadcast_arrays(gate, value, grad, first)
    opening = mx.sigmoid(gate)
    slopes = first * value * (1 + gate * (1 - opening)) + (1 - first) * gate
    return (grad * opening * slopes).flatten(-2)


def swiglu(x: mx.array) -> mx.array:
    """MLX has no such op, but mx.compile makes one kernel of this, and one of its gradient."""
    return cast(mx.array, _swiglu(x))


def cross_entropy(logits: mx.array, targets: mx.array) -> mx.array:
    # A GPU's kernel adds up in float32 whatever it is given. The CPU's fallback does not.
    on_gpu = mx.default_device() == mx.gpu
    return mx.fast.cross_entropy(logits if on_gpu else logits.astype(mx.float32), targets)


def project_quantized(
    x: mx.array, weights: tuple[mx.array, ...], group_size: int, bits: int, joined: object
) -> mx.array:
    packed, scales, biases = weights
    return mx.quantized_matmul(x, packed, scales, biases, True, group_size, bits).astype(x.dtype)
