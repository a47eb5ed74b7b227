"""Count a model's parameters by arithmetic, without building it."""

from collections import Counter

from mlxgpt.config import ModelConfig
from mlxgpt.mixing import ATTENDING

MOST_LOGITS = 1 << 25
Matrices = dict[str, tuple[int, tuple[int, ...]]]  # by name: the inputs, and each part's outputs


def parameters_by_part(config: ModelConfig) -> dict[str, int]:
    """The parts that this model has, in the order that a token meets them."""
    if config.family == "mlp":
        return window_parameters(config)
    parts, width, table = config.parts, config.width, config.vocab_size * config.width
    attentions, mlps = count_sublayers(config)
    norm = width * (2 if parts.norm == "layer" else 1)
    mixers = sum(n * mixer_parameters(config, kind) for kind, n in Counter(config.mixers).items())
    counts = {
        "token embedding": table,
        "position embedding": config.context * width * (parts.positions == "learned"),
        "attention": attentions // config.layers * mixers,
        "MLP": mlps * mlp_parameters(config),
        "block norms": (attentions + mlps) * norm * (2 if parts.gemma else 1),
        "final norm": norm * (parts.residual == "pre"),
        "output head": table * (not parts.tied_head),
        "label head": config.classes * (width + 1),
    }
    return {part: count for part, count in counts.items() if count}


def count_sublayers(config: ModelConfig) -> tuple[int, int]:
    """Attentions and MLPs. A translator has two stacks, and its decoder attends twice."""
    attentions, mlps = {"mlp": (0, 1), "transformer": (3, 2)}.get(config.family, (1, 1))
    return attentions * config.layers, mlps * config.layers


def window_parameters(config: ModelConfig) -> dict[str, int]:
    inputs = [config.window * config.width] + [config.mlp_width] * (config.layers - 1)
    return {
        "token embedding": config.vocab_size * config.width,
        "MLP": sum(config.mlp_width * (count + 1) for count in inputs),
        "output head": config.vocab_size * (config.mlp_width + 1),
    }


def block_matrices(config: ModelConfig, kind: str) -> Matrices:
    """Those of a block that has this kind of mixer."""
    width, sizes, fused = config.width, config.mixed, fused_widths(config)
    mixer: Matrices = {"qkv": (width, fused["attention.qkv"])}
    if config.parts.attention_output:
        mixer["output"] = (config.qkv_widths[0], (width,))
    if kind == "convolution":
        mixer = {"mix_in": (width, (3 * width,)), "mix_out": (width, (width,))}
    elif kind == "delta":
        values, heads = sizes.delta_widths[2], (width, (sizes.value_heads,))
        mixer = {"mix_in": (width, (sum(sizes.delta_widths),)), "beta": heads, "fading": heads}
        mixer |= {"gate": (width, (values,)), "mix_out": (values, (width,))}
    mlp = {"mlp.up": (width, fused["mlp.up"]), "mlp.down": (config.mlp_width, (width,))}
    return {f"attention.{name}": matrix for name, matrix in mixer.items()} | mlp


def matrix_sizes(config: ModelConfig) -> dict[str, int]:
    """The weights in the token tables and in each matrix of the blocks."""
    sizes = {
        f"blocks.{layer}.{name}": inputs * sum(outputs)
        for layer, kind in enumerate(config.mixers)
        for name, (inputs, outputs) in block_matrices(config, kind).items()
    }
    tables = ["tokens"] if config.parts.tied_head else ["tokens", "head"]
    return dict.fromkeys(tables, config.vocab_size * config.width) | sizes


def mixer_parameters(config: ModelConfig, kind: str) -> int:
    """Of one block's attention, or of what it has in place of that."""
    parts, sizes, matrices = config.parts, config.mixed, block_matrices(config, kind).items()
    count = sum(inputs * sum(outputs) for n, (inputs, outputs) in matrices if "attention" in n)
    if kind == "convolution":
        return count + sizes.kernel * config.width
    if kind == "delta":
        convolution = sizes.kernel * sum(sizes.delta_widths)
        return count + convolution + 2 * sizes.value_heads + sizes.value_dim
    biases = sum(config.qkv_widths) + config.width * (parts.attention_output and parts.output_bias)
    return count + biases * parts.attention_bias + 2 * config.head_width * parts.qk_norm


def mlp_parameters(config: ModelConfig) -> int:
    """Of one block."""
    bias = config.parts.mlp_bias
    up = config.mlp_width * (2 if config.parts.activation == "swiglu" else 1)
    return up * (config.width + bias) + config.width * (config.mlp_width + bias)


def count_parameters(config: ModelConfig) -> int:
    return sum(parameters_by_part(config).values())


def fused_widths(config: ModelConfig) -> dict[str, tuple[int, ...]]:
    """A block's matrices that are several side by side, and the outputs of each of those."""
    halves = 2 if config.parts.activation == "swiglu" else 1
    # GPT-2's own files, and adapters for them, have one matrix for queries, keys and values.
    apart = config.parts.positions == "rotary"
    qkv: tuple[int, ...] = config.qkv_widths if apart else (sum(config.qkv_widths),)
    if config.parts.gated_attention:
        qkv = (2 * qkv[0], *qkv[1:])
    return {"attention.qkv": qkv, "mlp.up": (config.mlp_width,) * halves}


def count_trainable(config: ModelConfig) -> int:
    """With LoRA: the adapters, the embeddings of a few tokens, and a label head."""
    if not config.lora:
        return count_parameters(config)
    parts, width = config.parts, config.width
    matrices = (m for kind in config.mixers for m in block_matrices(config, kind).values())
    sides = sum(inputs + part for inputs, outputs in matrices for part in outputs)
    rows = len(config.lora_tokens or ()) * (1 if parts.tied_head else 2)
    return config.lora * sides + rows * width + config.classes * (width + 1)


def weight_bytes(config: ModelConfig, float_bytes: int = 4) -> int:
    """Every 64 quantised weights share a scale and an offset, which are floats.

    Where layers differ in their bits, they may in that too, and the smallest groups are assumed.
    """
    group = 32 if config.layer_bits else 64
    each = config.bits / 8 + 2 * float_bytes / group if config.bits else float_bytes
    sizes = matrix_sizes(config) if config.layer_bits else {}
    more = sum(size * (config.bits_of(name) - (config.bits or 0)) for name, size in sizes.items())
    return int(each * count_parameters(config) + more / 8)


def most_logits(config: ModelConfig) -> int:
    """Those that a loss takes in one piece. Without LoRA, each piece costs a head's gradient."""
    return MOST_LOGITS if config.lora else 2 * MOST_LOGITS


def positions_at_once(config: ModelConfig, positions: int) -> int:
    """How many positions have their logits computed together. One piece overlaps the next."""
    if positions * config.vocab_size <= most_logits(config):
        return positions
    return max(most_logits(config) // 2 // config.vocab_size, 1)


def training_flops_per_token(config: ModelConfig) -> int:
    """A weight in a matrix product costs 2 operations forwards and 4 backwards.

    A frozen one costs 2 backwards, because it needs no gradient of its own.
    For a translator this is the cost of a target token together with one of the source.
    """
    counts = parameters_by_part(config)
    looked_up = counts.get("position embedding", 0)
    if not config.parts.tied_head:
        looked_up += counts["token embedding"]
    attentions = count_sublayers(config)[0] - sum(kind not in ATTENDING for kind in config.mixers)
    attending = 2 * attentions * config.context * config.qkv_widths[0]
    multiplied = sum(counts.values()) - looked_up
    if config.lora:
        return 4 * multiplied + 6 * (count_trainable(config) + attending)
    return 6 * (multiplied + attending)
