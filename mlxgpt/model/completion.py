"""The loss of a completion, given a prompt that the model reads but need not predict."""

import mlx.core as mx

from mlxgpt.model.gpt import GPT
from mlxgpt.model.loss import Arrays, cross_entropy
from mlxgpt.model.tap import Tap, no_tap


def completion_loss(model: GPT, batch: Arrays, tap: Tap = no_tap) -> tuple[mx.array, mx.array]:
    """`places` are the K positions whose next tokens are `targets`. Only they need logits."""
    x = model.hidden_states(batch["inputs"], tap=tap)
    x = x[mx.arange(len(x))[:, None], batch["places"]]  # (B, T, C) -> (B, K, C)
    losses = cross_entropy(model.lm_head(x), batch["targets"])  # (B, K)
    return (losses * batch["weights"]).sum(), batch["weights"].sum()
