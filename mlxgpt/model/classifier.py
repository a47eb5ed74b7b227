"""A GPT with a second head, which gives a whole text a label."""

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.model.base import Arrays
from mlxgpt.model.gpt import GPT
from mlxgpt.model.layers import Linear, project
from mlxgpt.model.loss import cross_entropy
from mlxgpt.model.pieces import token_losses
from mlxgpt.model.tap import Tap, no_tap


class Classifier(GPT):
    """As in GPT-1, the label is read from the last position, which alone has seen the rest."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.label_head = Linear(config.width, config.classes, bias=True, scale=0)

    def read_label(self, x: mx.array, last: mx.array) -> mx.array:  # (B, T, C) -> (B, classes)
        """`last` is each row's last position before its padding."""
        x = x[mx.arange(len(x)), last]
        x, head = self.norm(x) if "norm" in self else x, self.label_head
        # transformers has no place for a bias, so one of zero stays zero. Older heads have one.
        bias = head.bias * mx.stop_gradient(head.bias).any()
        return project(x, head.weight.astype(x.dtype)) + bias.astype(x.dtype)


def label_loss(
    model: Classifier, batch: Arrays, tap: Tap = no_tap, lm_weight: float = 0.0
) -> tuple[mx.array, mx.array]:
    """For each text: the loss of its label, plus `lm_weight` times the mean loss of its tokens."""
    inputs, last = batch["inputs"], batch["last"]
    x = model.hidden_states(inputs, tap=tap)
    losses = cross_entropy(model.read_label(x, last), batch["labels"])  # (B,)
    if lm_weight:
        of_tokens = token_losses(model, x[:, :-1], inputs[:, 1:])  # (B, T - 1)
        scored = mx.arange(inputs.shape[1] - 1) < last[:, None]
        losses += lm_weight * (of_tokens * scored).sum(axis=1) / mx.maximum(last, 1)
    return losses.sum(), mx.array(float(len(losses)))
