"""Count a model's parameters by arithmetic, without building it."""

from mlxgpt.config import ModelConfig


def parameters_by_part(config: ModelConfig) -> dict[str, int]:
    """The parts that this model has, in the order that a token meets them."""
    if config.family == "mlp":
        return window_parameters(config)
    parts, width, table = config.parts, config.width, config.vocab_size * config.width
    attentions, mlps = count_sublayers(config)
    norm = width * (2 if parts.norm == "layer" else 1)
    counts = {
        "token embedding": table,
        "position embedding": config.context * width * (parts.positions == "learned"),
        "attention": attentions * attention_parameters(config),
        "MLP": mlps * mlp_parameters(config),
        "block norms": (attentions + mlps) * norm,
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


def attention_parameters(config: ModelConfig) -> int:
    """Of one block: queries, keys, values and perhaps an output projection."""
    parts, width, widths = config.parts, config.width, config.qkv_widths
    output = width * (widths[0] + (parts.attention_bias and parts.output_bias))
    projections = sum(widths) * (width + parts.attention_bias) + output * parts.attention_output
    return projections + 2 * config.head_width * parts.qk_norm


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
    qkv = config.qkv_widths if apart else (sum(config.qkv_widths),)
    return {"attention.qkv": qkv, "mlp.up": (config.mlp_width,) * halves}


def count_trainable(config: ModelConfig) -> int:
    """With LoRA: the adapters, the embeddings of a few tokens, and a label head."""
    if not config.lora:
        return count_parameters(config)
    parts, width = config.parts, config.width
    sides = sum(width + outputs for widths in fused_widths(config).values() for outputs in widths)
    sides += config.mlp_width + width + (config.qkv_widths[0] + width) * parts.attention_output
    rows = len(config.lora_tokens or ()) * (1 if parts.tied_head else 2)
    return config.lora * sides * config.layers + rows * width + config.classes * (width + 1)


def weight_bytes(config: ModelConfig, float_bytes: int = 4) -> int:
    """Every 64 quantised weights share a scale and an offset, which are floats."""
    each = config.bits / 8 + 2 * float_bytes / 64 if config.bits else float_bytes
    return int(each * count_parameters(config))


def training_flops_per_token(config: ModelConfig) -> int:
    """A weight in a matrix product costs 2 operations forwards and 4 backwards.

    A frozen one costs 2 backwards, because it needs no gradient of its own.
    For a translator this is the cost of a target token together with one of the source.
    """
    counts = parameters_by_part(config)
    looked_up = counts.get("position embedding", 0)
    if not config.parts.tied_head:
        looked_up += counts["token embedding"]
    attending = 2 * count_sublayers(config)[0] * config.context * config.qkv_widths[0]
    multiplied = sum(counts.values()) - looked_up
    if config.lora:
        return 4 * multiplied + 6 * (count_trainable(config) + attending)
    return 6 * (multiplied + attending)
