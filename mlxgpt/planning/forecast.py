"""What training will need, by arithmetic. MLX never refuses memory: a Mac swaps instead.

The constants were fitted on the CPU. benchmarks/memory.py holds them against real runs.
"""

import math
from dataclasses import dataclass
from functools import partial

from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import counted, size_in_words
from mlxgpt.presets import PRESETS
from mlxgpt.sizes import (
    count_parameters,
    count_sublayers,
    count_trainable,
    most_logits,
    parameters_by_part,
    training_flops_per_token,
    weight_bytes,
)

GB = 1e9
FLOAT = 4
PROGRAM = 100e6  # Python, MLX, the tokenizer and the compiled step
TOKEN_BYTES, BLOCK_BYTES = 2200, 2e6  # of an open model's tokenizer, and of a compiled step
LARGE_MODEL, PASS_TOKENS = 50e6, 512
SLACK = 1.1  # what the allocator holds, for each byte of live arrays
# A step is faster when freed memory is kept for the next, which takes up to this many times the
# peak. That is worth more than a larger micro-batch, but less than a second forward pass.
ROOM = 1.3
# The update's working room, in copies of the weights. MLX allocates many operations ahead of the
# one that is running, unless a memory limit holds it back.
UPDATE_COPIES = {"muon": 5.5, "normuon": 5.5, "adamw": 4}
HELD_BACK_COPIES = 3
MORE_CHECKPOINTS = (
    3  # besides the newest: the best, the last that was scored, and one being written
)
# What `mlxgpt train` offers. The rest are for `mlxgpt translate`.
TEXT_PRESETS = [name for name, preset in PRESETS.items() if preset.model.family != "transformer"]


@dataclass(frozen=True)
class MemoryPlan:
    """How a batch is fitted into memory. Neither choice changes the result beyond rounding."""

    micro_batch: int  # rows taken at once
    recompute: bool  # activation checkpointing
    peak: float  # bytes, for the whole process
    longest: int = 0  # If it is set, a batch of shorter rows than these takes more at once.
    arrays: float = math.inf  # the bytes to which MLX is held, if that is less than the budget


def shape_in_words(config: ModelConfig) -> str:
    shared = f" over {config.kv_heads} of keys and values" if config.kv_heads else ""
    sight = f"{counted(config.heads, 'head')}{shared}, context {config.context:,}"
    if config.window:
        sight = f"window {config.window}"
    layers = counted(config.layers, "layer")
    return f"{layers}, width {config.width:,}, {sight}, vocabulary {config.vocab_size:,}"


def muon_parameters(config: ModelConfig, training: TrainConfig) -> int:
    parts = parameters_by_part(config)
    matrices = min(parts.get("attention", 0) + parts.get("MLP", 0), count_trainable(config))
    return matrices * (training.optimizer != "adamw")


def checkpoint_bytes(config: ModelConfig, training: TrainConfig) -> int:
    """For each weight that it trains, AdamW remembers two numbers and Muon one."""
    return FLOAT * (3 * count_trainable(config) - muon_parameters(config, training))


def disk_bytes(config: ModelConfig, training: TrainConfig) -> int:
    return (training.keep + MORE_CHECKPOINTS) * checkpoint_bytes(config, training)


def passes_per_step(config: ModelConfig, recompute: bool) -> int:
    """A step's work, in forward passes. Frozen weights halve that of the backward pass."""
    return (2 if config.lora else 3) + recompute


def step_flops(config: ModelConfig, training: TrainConfig, rows: int, recompute: bool) -> float:
    """Of the matrix products in a step on this many rows."""
    # Muon multiplies by each matrix twice, at 2 × width for each weight, since the width is
    # every matrix's shorter side. Its 17 products of the small squares add over twice as much.
    update = 14 * (config.lora or config.width) * muon_parameters(config, training)
    passes = passes_per_step(config, recompute) / passes_per_step(config, False)
    return rows * config.context * training_flops_per_token(config) * passes + update


def float_bytes(training: TrainConfig) -> int:
    return 2 if training.precision == "bfloat16" else FLOAT


def activation_bytes(config: ModelConfig, training: TrainConfig, recompute: bool) -> float:
    """What the forward pass of one row keeps for the backward pass."""
    attentions, mlps = count_sublayers(config)
    size = float_bytes(training)
    # A GPU's fused attention keeps no scores, so there this errs on the safe side.
    attention = size * 10 * config.width + FLOAT * config.heads * config.context
    mlp = size * 4 * (config.width + config.mlp_width)
    blocks: float = attentions * attention + mlps * mlp
    if config.mixing:
        blocks = FLOAT * sum(kept_by_block(config, kind) for kind in config.mixers)
    if recompute:  # each block's input, and the inside of one block at a time
        blocks = blocks / config.layers + mlps * size * config.width
    return config.context * blocks


def logit_bytes(config: ModelConfig, positions: int) -> float:
    """With their exponentials and their gradient."""
    return 3 * FLOAT * min(positions * config.vocab_size, most_logits(config))


def process_bytes(
    config: ModelConfig, training: TrainConfig, rows: int, size: int, recompute: bool, copies: float
) -> float:
    """For `rows` rows in micro-batches of `size`, with `copies` of the weights in the update."""
    weights = FLOAT * count_trainable(config)
    earlier_gradients = weights * (size < rows)
    narrowed_weights = weights / 2 * (training.precision == "bfloat16" and not recompute)
    kept = size * activation_bytes(config, training, recompute)
    kept += logit_bytes(config, size * config.context)
    # Activations are freed as gradients appear, so they and the update take turns.
    working = max(kept + earlier_gradients + narrowed_weights, copies * weights)
    program = program_bytes(config) if config.mixing else PROGRAM
    return program + SLACK * (checkpoint_bytes(config, training) + working)


def program_bytes(config: ModelConfig) -> float:
    return PROGRAM + TOKEN_BYTES * config.vocab_size + BLOCK_BYTES * config.layers


def kept_by_block(config: ModelConfig, kind: str) -> float:
    """The numbers that one position keeps in such a block."""
    sizes, parts = config.mixed, config.parts
    if kind == "delta":
        mixer = 3 * sum(sizes.delta_widths) + 12 * sizes.delta_widths[2] + 400 * sizes.value_heads
    elif kind == "convolution":
        mixer = 6 * config.width
    else:
        mixer = (2 + parts.qk_norm + 2 * parts.gated_attention) * sum(config.qkv_widths)
        mixer += config.heads * config.context  # which a GPU's fused attention does not keep
    return mixer + (4 + 2 * parts.gemma) * config.width + (4 + parts.gemma) * config.mlp_width


def adapter_arrays(config: ModelConfig, training: TrainConfig, rows: int, recompute: bool) -> float:
    blocks = [kept_by_block(config, kind) for kind in config.mixers]
    kept = config.layers * config.width + max(blocks) if recompute else sum(blocks)
    positions, frozen = rows * config.context, weight_bytes(config, float_bytes(training))
    working = max(0.8 * logit_bytes(config, positions), FLOAT * positions * max(blocks))
    trained = checkpoint_bytes(config, training) + HELD_BACK_COPIES * FLOAT * count_trainable(
        config
    )
    return frozen + trained + FLOAT * positions * kept + working


def adapter_plan(
    config: ModelConfig, training: TrainConfig, rows: int, budget: float
) -> MemoryPlan:
    """With frozen weights, a pass over more than a few hundred tokens only takes more memory."""
    most = rows if count_parameters(config) < LARGE_MODEL else max(PASS_TOKENS // config.context, 1)
    sizes = {-(-rows // pieces) for pieces in range(1, rows + 1)}
    for recompute in (False, True):
        for size in sorted((size for size in sizes if size <= most), reverse=True):
            arrays = adapter_arrays(config, training, size, recompute)
            # MLX may pass its limit by an array or two, such as pieces of the logits.
            peak = program_bytes(config) + SLACK * arrays + logit_bytes(config, config.context) / 3
            plan = MemoryPlan(size, recompute, peak, config.context, arrays)
            if peak <= budget:
                return plan
    return plan


def best_plan(config: ModelConfig, training: TrainConfig, rows: int, budget: float) -> MemoryPlan:
    """The fastest way to take `rows` rows within the budget, or else the smallest."""
    if config.lora:
        return adapter_plan(config, training, rows, budget)
    needs = partial(process_bytes, config, training, rows)
    sizes = {-(-rows // pieces) for pieces in range(1, rows + 1)}
    for recompute in (False, True):
        least = {size: needs(size, recompute, HELD_BACK_COPIES) for size in sizes}
        allowed = max(min(least.values()), budget / ROOM)
        size = max(size for size in sizes if least[size] <= allowed)
        if allowed <= budget:
            likely = needs(size, recompute, UPDATE_COPIES[training.optimizer])
            return MemoryPlan(size, recompute, min(likely, budget))
    return MemoryPlan(size, True, allowed)


def least_memory(config: ModelConfig, training: TrainConfig) -> float:
    return best_plan(config, training, training.batch_size, budget=0).peak


def plan_memory(config: ModelConfig, training: TrainConfig, rows: int, budget: float) -> MemoryPlan:
    """The best plan, or a refusal that says what would fit."""
    plan = best_plan(config, training, rows, budget)
    if plan.peak <= budget:
        return plan
    fitting = {
        name: count_parameters(PRESETS[name].model)
        for name in TEXT_PRESETS
        if least_memory(PRESETS[name].model, PRESETS[name].training) <= budget
    }
    remedy = "Allow more with --memory."
    if fitting and not config.lora:
        name = max(fitting, key=fitting.__getitem__)
        remedy = f"The largest preset that fits is {name}, with {fitting[name]:,} parameters."
    raise MlxgptError(f"{shortage(config, plan.peak, budget)} {remedy}")


def shortage(config: ModelConfig, needed: float, budget: float) -> str:
    return (
        f"Training {count_trainable(config):,} parameters at context {config.context:,} needs at "
        f"least {size_in_words(needed)} of memory, and the budget is {size_in_words(budget)}."
    )
