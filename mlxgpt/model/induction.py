"""Start a `modern` model with an induction head, which continues "A B ... A" with "B".

A small model on a short text memorises it before it learns to copy from its context, and then
cannot repeat a new name that it has just read. So the circuit of Elhage et al., "A Mathematical
Framework for Transformer Circuits" (2021), is written into the first weights. It trains as they do.
"""

import mlx.core as mx
import numpy as np

from mlxgpt.config import ModelConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.families import ROTARY_BASE
from mlxgpt.model.base import Model
from mlxgpt.model.build import model_from, weights_of
from mlxgpt.model.layers import NEAR_ZERO

EMBEDDING = 0.5  # the length of a token's vector, which must not be lost among the blocks' outputs
READ, WRITE = 4.0, 0.5  # large beside an update, so that the first steps do not erase the circuit


def require_room(config: ModelConfig) -> None:
    if not has_room(config):
        raise MlxgptError(
            "--induction-head needs a modern model with 2 or more layers, and 2 or more heads "
            "that are at least 16 wide and share no keys. Change the sizes, or leave it out."
        )


def has_room(config: ModelConfig) -> bool:
    sizes = config.layers >= 2 and config.heads >= 2 and config.head_width >= 16
    sizes &= config.kv_heads in (None, config.heads)
    return config.family == "modern" and sizes


def numbers_used(config: ModelConfig) -> int:
    """The circuit takes so many numbers at the start of the residual stream."""
    return 1 + 3 * config.head_width // 2


def with_induction_head(model: Model) -> Model:
    """A copy of an untrained model, with three of its heads set by hand."""
    config, weights = model.config, {name: np.array(w) for name, w in weights_of(model).items()}
    half = config.head_width // 2
    # Number 0 of the residual stream is a constant. Three runs of it follow: a token's code, which
    # is part of its embedding, and room for a copy of that code and of the one before.
    code, current, previous = 1 + np.arange(3 * half).reshape(3, half)
    tokens = weights["tokens.weight"]
    tokens *= EMBEDDING / NEAR_ZERO
    tokens[:, 0], tokens[:, current], tokens[:, previous] = EMBEDDING / 2, 0, 0

    def head(layer: int, number: int, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Have a head copy `source` to `target`. Returns its q and k matrices, cleared."""
        name = f"blocks.{layer}.attention"
        qkv = weights[f"{name}.qkv.weight"].reshape(3, config.heads, 2 * half, -1)[:, number]
        qkv[:2] = qkv[2, :half] = 0
        qkv[2, range(half), source] = READ
        output = weights[f"{name}.output.weight"]
        output[target, 2 * half * number + np.arange(half)] = WRITE * (1 + layer)
        return qkv[:2]

    # Layer 1: constant queries and keys, in the pairs that RoPE turns most, meet at one distance.
    fast = np.arange(half // 4)
    for number, (distance, target) in enumerate([(1, previous), (0, current)]):
        q, k = head(0, number, code, target)
        angles = distance * (config.rope_base or ROTARY_BASE) ** (-fast / half)
        q[fast, 0], q[half + fast, 0], k[fast, 0] = (
            READ * np.cos(angles),
            -READ * np.sin(angles),
            READ,
        )
    # Layer 2: in the pairs that hardly turn, this token's code meets the code before another's.
    slow = np.flatnonzero(np.arange(2 * half) % half >= half // 2)
    q, k = head(1, 0, current, code)
    q[slow, current] = k[slow, previous] = READ
    for norm in ("q_norm", "k_norm"):  # Larger gains make attention sharper.
        weights[f"blocks.0.attention.{norm}.weight"] *= 2
        weights[f"blocks.1.attention.{norm}.weight"][slow] = 1.5
    return model_from(config, {name: mx.array(weight) for name, weight in weights.items()})
