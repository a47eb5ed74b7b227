"""Gemma 3, LFM2, Qwen3.5 and SmolLM3 in float64 NumPy, a position and a head at a time.

Like reference.py, which calls it, it shares no maths with the MLX models.
"""

from collections.abc import Mapping

import numpy as np

from mlxgpt.config import ModelConfig

LayerWeights = Mapping[str, np.ndarray]


def sigmoid(x: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (1 + np.exp(-x)))


def normalised(x: np.ndarray, gain: np.ndarray, config: ModelConfig) -> np.ndarray:
    mean_square = np.mean(x**2, axis=-1, keepdims=True)
    return np.asarray(x / np.sqrt(mean_square + (config.norm_epsilon or 1e-6)) * gain)


def linear(weights: LayerWeights, name: str, x: np.ndarray) -> np.ndarray:
    return np.asarray(x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0))


def under(prefix: str, weights: LayerWeights) -> LayerWeights:
    return {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith(prefix)}


def turned(x: np.ndarray, config: ModelConfig, kind: str) -> np.ndarray:  # (T, H, D)
    sizes, base, slowing = config.mixed, config.rope_base or 10_000.0, config.mixed.rope_factor
    if kind == "window":
        base, slowing = sizes.window_rope_base, 1
    half, result = (sizes.rotary_dim or x.shape[-1]) // 2, x.copy()
    for position, pair in np.ndindex(len(x), 0 if kind == "no_positions" else half):
        angle = position / base ** (pair / half) / slowing
        number = (x[position, :, pair] + 1j * x[position, :, half + pair]) * np.exp(1j * angle)
        result[position, :, pair], result[position, :, half + pair] = number.real, number.imag
    return result


def attention(
    weights: LayerWeights, x: np.ndarray, config: ModelConfig, kind: str
) -> tuple[np.ndarray, np.ndarray]:
    length, shared = len(x), config.kv_heads or config.heads
    rows = linear(weights, "qkv", x).reshape(length, -1, config.head_width)
    q, k, v = np.split(rows, [-2 * shared, -shared], axis=1)
    gate = np.ones(q.shape)
    if config.family == "qwen3_5":
        q, gate = q[:, ::2], sigmoid(q[:, 1::2])
    if config.family != "smollm3":
        q = normalised(q, weights["q_norm.weight"], config)
        k = normalised(k, weights["k_norm.weight"], config)
    q, k = turned(q, config, kind), turned(k, config, kind)
    result, probs = np.zeros(q.shape), np.zeros((config.heads, length, length))
    for position, head in np.ndindex(length, config.heads):
        first = max(position + 1 - config.mixed.window, 0) if kind == "window" else 0
        seen, own = slice(first, position + 1), head * shared // config.heads
        odds = np.exp(k[seen, own] @ q[position, head] / np.sqrt(config.head_width))
        probs[head, position, seen] = odds / odds.sum()
        result[position, head] = odds @ v[seen, own] / odds.sum()
    return linear(weights, "output", (result * gate).reshape(length, -1)), probs


def convolved(x: np.ndarray, weight: np.ndarray) -> np.ndarray:  # (T, C), (K, 1, C)
    columns = [np.convolve(x[:, c], weight[::-1, 0, c])[: len(x)] for c in range(x.shape[1])]
    return np.stack(columns, axis=1)


def gated_convolution(weights: LayerWeights, x: np.ndarray) -> np.ndarray:
    in_gate, out_gate, values = np.split(linear(weights, "mix_in", x), 3, axis=1)
    mixed = convolved(in_gate * values, weights["conv.weight"])
    return linear(weights, "mix_out", out_gate * mixed)


def delta_rule(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, decay: np.ndarray, beta: np.ndarray
) -> np.ndarray:
    """Of one head: S = decay (I - beta k k^T) S + beta k v^T, read by q."""
    state, outputs = np.zeros((k.shape[1], v.shape[1])), []
    for at, key in enumerate(k):
        erase = np.eye(len(key)) - beta[at] * np.outer(key, key)
        state = decay[at] * erase @ state + beta[at] * np.outer(key, v[at])
        outputs.append(q[at] @ state)
    return np.array(outputs)


def delta_net(weights: LayerWeights, x: np.ndarray, config: ModelConfig) -> np.ndarray:
    sizes, length = config.mixed, len(x)
    mixed = convolved(linear(weights, "mix_in", x), weights["conv.weight"])
    both, v = np.split(mixed * sigmoid(mixed), [2 * sizes.key_heads * sizes.key_dim], axis=1)
    both, v = both.reshape(length, 2, sizes.key_heads, -1), v.reshape(length, sizes.value_heads, -1)
    both = both / np.sqrt((both**2).sum(axis=-1, keepdims=True) + 1e-6)
    beta = sigmoid(linear(weights, "beta", x))
    fading = 1 + np.exp(linear(weights, "fading", x) + weights["fading_bias"])
    decay, read = fading ** -np.exp(weights["fading_log_rate"]), np.zeros(v.shape)
    for head in range(sizes.value_heads):
        q, k = both[:, :, head * sizes.key_heads // sizes.value_heads].swapaxes(0, 1)
        q = q / np.sqrt(sizes.key_dim)
        read[:, head] = delta_rule(q, k, v[:, head], decay[:, head], beta[:, head])
    read, gate = normalised(read, weights["norm.weight"], config), linear(weights, "gate", x)
    return linear(weights, "mix_out", read.reshape(length, -1) * gate * sigmoid(gate))


def mlp(weights: LayerWeights, x: np.ndarray, config: ModelConfig) -> np.ndarray:
    gate, value = np.split(linear(weights, "up", x), 2, axis=1)
    opening = sigmoid(gate)
    if config.family == "gemma3":
        opening = (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))) / 2
    return linear(weights, "down", gate * opening * value)


def activations(
    weights: LayerWeights, config: ModelConfig, ids: np.ndarray
) -> dict[str, np.ndarray]:
    is_gemma = config.family == "gemma3"
    x = weights["tokens.weight"][ids] * (np.sqrt(config.width) if is_gemma else 1)
    found = {"embedded": x}
    for layer, kind in enumerate(config.mixers):
        block = under(f"blocks.{layer}.", weights)
        for part in ("attention", "mlp"):
            own, read = (
                under(f"{part}.", block),
                normalised(x, block[f"{part}_norm.weight"], config),
            )
            if part == "mlp":
                change = mlp(own, read, config)
            elif kind == "convolution":
                change = gated_convolution(own, read)
            elif kind == "delta":
                change = delta_net(own, read, config)
            else:
                change, found[f"blocks.{layer}.attention"] = attention(own, read, config, kind)
            if is_gemma:
                change = normalised(change, block[f"{part}_norm.after.weight"], config)
            x = x + change
        found[f"blocks.{layer}"] = x
    return found
