"""The loss: the negative log-probability of the token that really came next."""

from collections.abc import Callable

import mlx.core as mx

from mlxgpt.backend import cpu, fused
from mlxgpt.backend.forms import faster_forms
from mlxgpt.model.gpt import GPT
from mlxgpt.model.tap import Tap, no_tap

Arrays = dict[str, mx.array]
# (model, batch, tap=no_tap) -> (summed loss, count). The step divides one by the other.
Loss = Callable[..., tuple[mx.array, mx.array]]


@faster_forms(fused=fused.cross_entropy, cpu=cpu.cross_entropy)
def cross_entropy(logits: mx.array, targets: mx.array) -> mx.array:  # (..., V), (...) -> (...)
    """-ln softmax(logits)[target], in nats. Guessing evenly among V tokens costs ln V."""
    logits = logits.astype(mx.float32)
    chosen = mx.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    return mx.logsumexp(logits, axis=-1) - chosen


def next_token_loss(model: GPT, batch: Arrays, tap: Tap = no_tap) -> tuple[mx.array, mx.array]:
    """`targets` are `inputs` shifted by one token. `weights` are 1 to score a position, else 0."""
    losses = cross_entropy(model(batch["inputs"], tap=tap), batch["targets"])  # (B, T)
    return (losses * batch["weights"]).sum(), batch["weights"].sum()
