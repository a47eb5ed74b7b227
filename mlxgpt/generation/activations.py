"""The hidden states and attention weights of one forward pass."""

from dataclasses import dataclass

import mlx.core as mx
import numpy as np

from mlxgpt.errors import MlxgptError
from mlxgpt.generation.hooks import tapped_logits
from mlxgpt.model.gpt import GPT


@dataclass(frozen=True, eq=False)
class Activations:
    ids: list[int]
    hidden_states: np.ndarray  # (layers + 1, T, C): the embeddings, and each block's output
    attention: np.ndarray  # (layers, H, T, T), with NaN for a layer that has another mixer


def activations_of(model: GPT, ids: list[int]) -> Activations:
    if model.config.window:
        raise MlxgptError(
            "This model reads a fixed window of tokens. It has no attention or blocks."
        )
    seen: dict[str, mx.array] = {}
    tapped_logits(model, ids, seen.setdefault)
    blocks = [f"blocks.{index}" for index in range(model.config.layers)]
    none = mx.full((1, model.config.heads, len(ids), len(ids)), mx.nan)
    seen = {f"{block}.attention": none for block in blocks} | seen
    wanted = (["embedded", *blocks], [f"{block}.attention" for block in blocks])
    states, attention = (mx.concatenate([seen[name] for name in names]) for names in wanted)
    seen.clear()
    return Activations(ids, np.array(states), np.array(attention))
