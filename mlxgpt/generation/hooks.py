"""Run a model with functions that read or replace its named activations."""

from collections.abc import Callable, Mapping
from typing import Any

import mlx.core as mx
import numpy as np

from mlxgpt.arguments import nearest
from mlxgpt.backend.forms import as_written
from mlxgpt.errors import MlxgptError
from mlxgpt.model.base import in_float32
from mlxgpt.model.gpt import GPT
from mlxgpt.model.tap import Tap

Hook = Callable[[np.ndarray], Any]


def tapped_logits(model: GPT, ids: list[int], tap: Tap) -> mx.array:
    with as_written(), in_float32(model):  # The faster forms hold no attention weights.
        return model(mx.array([ids]), tap=tap)[0]


def activation_names(model: GPT) -> list[str]:
    """In the order of the forward pass. MLX is lazy, so nothing is computed."""
    seen: dict[str, mx.array] = {}
    tapped_logits(model, [0], seen.setdefault)
    return list(seen)


def hooked_logits(model: GPT, ids: list[int], hooks: Mapping[str, Hook]) -> np.ndarray:
    names = activation_names(model)
    for name in (name for name in hooks if name not in names):
        raise MlxgptError(
            f"This model has no activation named {name}.{nearest(name, names)} "
            "Its activation_names lists them."
        )

    def tap(name: str, activation: mx.array) -> mx.array:
        if name not in hooks:
            return activation
        own = np.array(activation[0].astype(mx.float32))
        new = own if (returned := hooks[name](own)) is None else np.asarray(returned)
        if new.shape != own.shape or new.dtype.kind not in "fiub":
            raise MlxgptError(
                f"The hook on {name} must return None, or numbers of the shape {own.shape}."
            )
        return mx.array(new.astype(np.float32))[None]

    return np.array(tapped_logits(model, ids, tap))
