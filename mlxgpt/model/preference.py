"""DPO: prefer one reply to another, by more than the model did before it was tuned."""

import mlx.core as mx

from mlxgpt.model.base import Arrays
from mlxgpt.model.completion import completion_nats
from mlxgpt.model.gpt import GPT
from mlxgpt.model.tap import Tap, no_tap


def reply_log_probs(model: GPT, batch: Arrays, tap: Tap = no_tap) -> mx.array:  # (B, 2)
    """ln P of each chosen reply, in the first half of its row, and of the rejected one."""
    names = ("inputs", "places", "targets", "weights")
    sides = zip(*(mx.split(batch[name], 2, axis=1) for name in names), strict=True)
    nats = [completion_nats(model, dict(zip(names, side, strict=True)), tap) for side in sides]
    return -mx.stack(nats, axis=1)


def dpo_loss(
    model: GPT, batch: Arrays, tap: Tap = no_tap, beta: float = 0.1, lm_weight: float = 0.0
) -> tuple[mx.array, mx.array]:
    """-ln sigmoid(the chosen reply's reward - the rejected one's), which starts at ln 2.

    A reward is beta ln(P / P_reference), where the reference is the model as it began. A lower
    beta lets the model move further. `lm_weight` adds the mean loss of the chosen reply's tokens.
    """
    log_probs = reply_log_probs(model, batch, tap)
    rewards = beta * (log_probs - batch["reference"])  # (B, 2)
    losses = mx.logaddexp(0, rewards[:, 1] - rewards[:, 0])
    if lm_weight:
        losses -= lm_weight * log_probs[:, 0] / mx.split(batch["weights"], 2, axis=1)[0].sum(axis=1)
    return losses.sum(), mx.array(float(len(losses)))
