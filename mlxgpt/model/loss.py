"""The loss: the negative log-probability of the token that really came next."""

import mlx.core as mx

from mlxgpt.backend import cpu, fused
from mlxgpt.backend.forms import faster_forms
from mlxgpt.model.gpt import GPT
from mlxgpt.model.tap import Tap, no_tap


@faster_forms(fused=fused.cross_entropy, cpu=cpu.cross_entropy)
def cross_entropy(logits: mx.array, targets: mx.array) -> mx.array:  # (..., V), (...) -> (...)
    """-ln softmax(logits)[target], in nats. Guessing evenly among V tokens costs ln V."""
    logits = logits.astype(mx.float32)
    chosen = mx.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    return mx.logsumexp(logits, axis=-1) - chosen


def next_token_loss(
    model: GPT, batch: dict[str, mx.array], tap: Tap = no_tap
) -> tuple[mx.array, mx.array]:
    """The loss summed over a batch, and the number of tokens that were scored."""
    inputs = batch["inputs"]  # (B, T) token ids
    targets = batch["targets"]  # (B, T): the token that follows each input
    weights = batch["weights"]  # (B, T): 1 to score a position, and 0 to skip it
    losses = cross_entropy(model(inputs, tap=tap), targets)
    return (losses * weights).sum(), weights.sum()
