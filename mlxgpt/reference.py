"""The models in float64 NumPy, as a reference for those in model/.

It shares no maths with them, and is written to be plain, not fast: it takes one sequence, and
attends one position and one head at a time. Weights are a dictionary with a checkpoint's names.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from mlxgpt import reference_mixed
from mlxgpt.config import ModelConfig, RopeScaling

Weights = Mapping[str, np.ndarray]
Ids = Sequence[int] | np.ndarray
LLAMA_LIKE = ("modern", "llama", "qwen2")


def softmax(scores: np.ndarray) -> np.ndarray:
    probs = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(probs / probs.sum(axis=-1, keepdims=True))


def linear(weights: Weights, name: str, x: np.ndarray) -> np.ndarray:
    return np.asarray(x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0))


def layer_norm(weights: Weights, name: str, x: np.ndarray, epsilon: float = 1e-5) -> np.ndarray:
    mean, variance = x.mean(axis=-1, keepdims=True), x.var(axis=-1, keepdims=True)
    standard = (x - mean) / np.sqrt(variance + epsilon)
    return np.asarray(standard * weights[f"{name}.weight"] + weights[f"{name}.bias"])


def rms_norm(weights: Weights, name: str, x: np.ndarray, epsilon: float = 1e-6) -> np.ndarray:
    size = np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + epsilon)
    return np.asarray(x / size * weights[f"{name}.weight"])


def norm(weights: Weights, name: str, x: np.ndarray, config: ModelConfig) -> np.ndarray:
    if config.family in LLAMA_LIKE or config.mixing:
        return rms_norm(weights, name, x, config.norm_epsilon or 1e-6)
    return layer_norm(weights, name, x, config.norm_epsilon or 1e-5)


def gelu(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))


def relu(x: np.ndarray) -> np.ndarray:
    return np.where(x > 0, x, 0)


def swiglu(x: np.ndarray) -> np.ndarray:
    gate, value = np.split(x, 2, axis=-1)
    return np.asarray(gate / (1 + np.exp(-gate)) * value)


def slowed(frequency: float, scaling: RopeScaling) -> float:
    """Llama 3's scaling, by how many of a pair's wavelengths the original context holds."""
    waves = scaling.original_max_position_embeddings / (2 * np.pi / frequency)
    if waves > scaling.high_freq_factor:
        return frequency
    if waves < scaling.low_freq_factor:
        return frequency / scaling.factor
    blend = (waves - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor)
    return blend * frequency + (1 - blend) * frequency / scaling.factor


def rope(x: np.ndarray, config: ModelConfig) -> np.ndarray:  # (T, H, D)
    """Read each head's two halves as complex numbers, and turn them by their position."""
    real, imaginary = np.split(x, 2, axis=-1)
    frequencies = (config.rope_base or 10_000.0) ** (-2 * np.arange(real.shape[-1]) / x.shape[-1])
    if config.rope_scaling:
        frequencies = np.array([slowed(each, config.rope_scaling) for each in frequencies])
    turned = (real + 1j * imaginary) * np.exp(1j * np.arange(len(x))[:, None, None] * frequencies)
    return np.concatenate([turned.real, turned.imag], axis=-1)


def attend(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, causal: bool
) -> tuple[np.ndarray, np.ndarray]:
    """From (T, H, D) and twice (S, H, D): the result (T, C) and the weights (H, T, S)."""
    length, heads, head_width = q.shape
    result, probs = np.zeros(q.shape), np.zeros((heads, length, len(k)))
    for position in range(length):
        seen = position + 1 if causal else len(k)
        for head in range(heads):
            shared = head * k.shape[1] // heads  # There may be fewer heads of keys and values.
            row = softmax(k[:seen, shared] @ q[position, head] / np.sqrt(head_width))
            probs[head, position, :seen], result[position, head] = row, row @ v[:seen, shared]
    return result.reshape(length, -1), probs


def self_attention(
    weights: Weights, name: str, x: np.ndarray, config: ModelConfig, causal: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    count = config.heads + 2 * (config.kv_heads or config.heads)
    together = linear(weights, f"{name}.qkv", x).reshape(len(x), count, -1)
    q, (k, v) = together[:, : config.heads], np.split(together[:, config.heads :], 2, axis=1)
    if config.family == "modern":
        q, k = (
            norm(weights, f"{name}.q_norm", q, config),
            norm(weights, f"{name}.k_norm", k, config),
        )
    if config.family in LLAMA_LIKE:
        q, k = rope(q, config), rope(k, config)
    result, probs = attend(q, k, v, causal)
    return result if config.family == "mini" else linear(weights, f"{name}.output", result), probs


def mlp(weights: Weights, name: str, x: np.ndarray, config: ModelConfig) -> np.ndarray:
    activation = (dict.fromkeys(LLAMA_LIKE, swiglu) | {"transformer": relu}).get(
        config.family, gelu
    )
    return linear(weights, f"{name}.down", activation(linear(weights, f"{name}.up", x)))


def activations(weights: Weights, config: ModelConfig, ids: Ids) -> dict[str, np.ndarray]:
    """A GPT's forward pass: "embedded", "blocks.N.attention", "blocks.N" and "logits"."""
    if config.mixing:
        found = reference_mixed.activations(weights, config, np.asarray(ids))
        return found | {"logits": lm_head(weights, config, found[f"blocks.{config.layers - 1}"])}
    x = weights["tokens.weight"][np.asarray(ids)]
    if config.family not in LLAMA_LIKE:
        x = x + weights["positions.weight"][: len(ids)]
    found = {"embedded": x}
    for layer in range(config.layers):
        name = f"blocks.{layer}"
        first, second = f"{name}.attention_norm", f"{name}.mlp_norm"
        if config.family == "gpt1":
            attended, probs = self_attention(weights, f"{name}.attention", x, config)
            x = norm(weights, first, x + attended, config)
            x = norm(weights, second, x + mlp(weights, f"{name}.mlp", x, config), config)
        else:
            read = norm(weights, first, x, config)
            attended, probs = self_attention(weights, f"{name}.attention", read, config)
            x = x + attended
            x = x + mlp(weights, f"{name}.mlp", norm(weights, second, x, config), config)
        found |= {f"{name}.attention": probs, name: x}
    return found | {"logits": lm_head(weights, config, x)}


def lm_head(weights: Weights, config: ModelConfig, x: np.ndarray) -> np.ndarray:
    if config.family != "gpt1":
        x = norm(weights, "norm", x, config)
    return linear(weights, "head" if "head.weight" in weights else "tokens", x)


def logits(weights: Weights, config: ModelConfig, ids: Ids) -> np.ndarray:  # (T,) -> (T, V)
    if config.family == "mlp":
        return np.array([window_logits(weights, config, ids[: at + 1]) for at in range(len(ids))])
    return activations(weights, config, ids)["logits"]


def loss(weights: Weights, config: ModelConfig, ids: Ids) -> float:
    """The mean surprise, in nats, of each token but the first."""
    probs = softmax(logits(weights, config, ids[:-1]))
    return float(np.mean([-np.log(probs[at, token]) for at, token in enumerate(ids[1:])]))


def log_probability(weights: Weights, config: ModelConfig, prompt: Ids, reply: Ids) -> float:
    probs = softmax(logits(weights, config, [*prompt, *reply[:-1]]))[len(prompt) - 1 :]
    return float(sum(np.log(row[token]) for row, token in zip(probs, reply, strict=True)))


def dpo_loss(
    weights: Weights,
    before: Weights,
    config: ModelConfig,
    prompt: Ids,
    replies: Sequence[Ids],
    beta: float,
) -> float:
    """Of one pair, the chosen reply first. `before` are the reference model's weights."""
    chosen, rejected = (
        log_probability(weights, config, prompt, reply)
        - log_probability(before, config, prompt, reply)
        for reply in replies
    )
    return float(-np.log(1 / (1 + np.exp(-beta * (chosen - rejected)))))


def derivative(
    weights: Weights, config: ModelConfig, ids: Ids, name: str, direction: np.ndarray
) -> float:
    """How fast the loss changes as one weight array moves this direction, by finite differences."""
    epsilon = 1e-6
    up, down = ({**weights, name: weights[name] + side * direction} for side in (epsilon, -epsilon))
    return (loss(up, config, ids) - loss(down, config, ids)) / (2 * epsilon)


def unpacked(weights: Weights, bits: int) -> dict[str, np.ndarray]:
    """Quantised matrices as floats. Their whole numbers lie end to end, lowest bit first."""
    floats = dict(weights)
    for name in [name.removesuffix(".scales") for name in weights if name.endswith(".scales")]:
        scales, biases = floats.pop(f"{name}.scales"), floats.pop(f"{name}.biases")
        stream = np.unpackbits(
            weights[f"{name}.weight"].astype("<u4").view(np.uint8), 1, None, "little"
        )
        numbers = stream.reshape(*scales.shape, -1, bits) @ 2 ** np.arange(bits)
        groups = numbers * scales[..., None] + biases[..., None]
        floats[f"{name}.weight"] = groups.reshape(len(scales), -1)
    return floats


def with_lora(weights: Weights, config: ModelConfig) -> dict[str, np.ndarray]:
    """Plain weights with 32 / rank × B A added, row by row, and the corrections of tokens' rows."""
    plain = {name.replace(".frozen", ""): array.copy() for name, array in weights.items()}
    rank = config.lora or 1
    for name in [name.removesuffix(".lora_a") for name in weights if name.endswith(".lora_a")]:
        a, b = plain.pop(f"{name}.lora_a"), plain.pop(f"{name}.lora_b")
        # The queries' rows come first, or the gate's. Any other parts are equally long.
        queries = len(b) - 2 * config.qkv_widths[1]
        parts, first = len(a) // rank, config.mlp_width if "mlp" in name else queries
        for row in range(len(b)):
            part = (
                0
                if parts == 1 or row < first
                else 1 + (row - first) * (parts - 1) // (len(b) - first)
            )
            plain[f"{name}.weight"][row] += 32 / rank * b[row] @ a[part * rank : (part + 1) * rank]
    for name in [name.removesuffix(".rows") for name in weights if name.endswith(".rows")]:
        plain[f"{name}.weight"][list(config.lora_tokens or ())] += plain.pop(f"{name}.rows")
    return plain


def window_logits(weights: Weights, config: ModelConfig, ids: Ids) -> np.ndarray:  # (T,) -> (V,)
    """The fixed-window model's scores for the token after these."""
    recent = weights["tokens.weight"][np.asarray(ids)[-config.window :]].ravel()
    x = np.pad(recent, (config.window * config.width - len(recent), 0))
    for layer in range(config.layers):
        x = gelu(linear(weights, f"hidden.{layer}", x))
    return linear(weights, "head", x)


def embed_with_sinusoids(weights: Weights, config: ModelConfig, ids: Ids) -> np.ndarray:
    x = weights["tokens.weight"][np.asarray(ids)] * np.sqrt(config.width)
    for position, column in np.ndindex(x.shape):
        wave = np.cos if column % 2 else np.sin
        x[position, column] += wave(position / 10_000 ** (2 * (column // 2) / config.width))
    return np.asarray(x)


def cross_attention(
    weights: Weights, name: str, x: np.ndarray, encoded: np.ndarray, config: ModelConfig
) -> tuple[np.ndarray, np.ndarray]:
    q = linear(weights, f"{name}.q", x).reshape(len(x), config.heads, -1)
    together = linear(weights, f"{name}.kv", encoded).reshape(len(encoded), 2, config.heads, -1)
    result, probs = attend(q, together[:, 0], together[:, 1], causal=False)
    return linear(weights, f"{name}.output", result), probs


def translator_activations(
    weights: Weights, config: ModelConfig, source: Ids, inputs: Ids
) -> dict[str, np.ndarray]:
    """The 2017 Transformer on one pair, unpadded: "decoder.N.cross.attention" and "logits"."""
    found, encoded = {}, None
    for stack, ids in (("encoder", source), ("decoder", inputs)):
        x = embed_with_sinusoids(weights, config, ids)
        for name in (f"{stack}.{layer}" for layer in range(config.layers)):
            causal = stack == "decoder"
            attended, _ = self_attention(weights, f"{name}.attention", x, config, causal)
            x = layer_norm(weights, f"{name}.attention_norm", x + attended)
            if encoded is not None:
                attended, probs = cross_attention(weights, f"{name}.cross", x, encoded, config)
                x = layer_norm(weights, f"{name}.cross_norm", x + attended)
                found[f"{name}.cross.attention"] = probs
            x = layer_norm(weights, f"{name}.mlp_norm", x + mlp(weights, f"{name}.mlp", x, config))
        encoded = x
    return found | {"logits": linear(weights, "tokens", x)}


def translation_loss(
    weights: Weights, config: ModelConfig, source: Ids, target: Ids, smoothing: float = 0.1
) -> float:
    """The summed cross-entropy of each target token but the first, against smoothed labels."""
    probs = softmax(translator_activations(weights, config, source, target[:-1])["logits"])
    labels = np.full(probs.shape, smoothing / config.vocab_size)
    labels[np.arange(len(labels)), target[1:]] += 1 - smoothing
    return float(-(labels * np.log(probs)).sum())
