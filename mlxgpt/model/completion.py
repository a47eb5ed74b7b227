"""The loss of a completion, given a prompt that the model reads but need not predict."""

import mlx.core as mx

from mlxgpt.model.base import Arrays
from mlxgpt.model.gpt import GPT
from mlxgpt.model.pieces import likeliest_tokens, token_losses
from mlxgpt.model.tap import Tap, no_tap


def scored_states(model: GPT, batch: Arrays, tap: Tap = no_tap) -> mx.array:  # (B, K, C)
    """`places` are the K positions whose next tokens are `targets`. Only they need logits."""
    x = model.hidden_states(batch["inputs"], tap=tap)
    return x[mx.arange(len(x))[:, None], batch["places"]]


def completion_nats(model: GPT, batch: Arrays, tap: Tap = no_tap) -> mx.array:  # (B,)
    """-ln of the probability of each row's whole completion."""
    losses = token_losses(model, scored_states(model, batch, tap), batch["targets"])  # (B, K)
    return (losses * batch["weights"]).sum(axis=1)


def completion_loss(model: GPT, batch: Arrays, tap: Tap = no_tap) -> tuple[mx.array, mx.array]:
    return completion_nats(model, batch, tap).sum(), batch["weights"].sum()


def exact_matches(model: GPT, batch: Arrays) -> tuple[mx.array, mx.array]:
    """How many rows' completions greedy decoding would write exactly, and of how many."""
    wrong = likeliest_tokens(model, scored_states(model, batch)) != batch["targets"]
    return ((wrong * batch["weights"]).sum(axis=1) == 0).sum(), mx.array(len(wrong))
