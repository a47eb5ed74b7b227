"""A reward model: a classifier with one output, which learns to be higher for the better reply."""

import mlx.core as mx

from mlxgpt.model.base import Arrays
from mlxgpt.model.classifier import Classifier
from mlxgpt.model.tap import Tap, no_tap


def reward_loss(model: Classifier, batch: Arrays, tap: Tap = no_tap) -> tuple[mx.array, mx.array]:
    """-ln sigmoid(the chosen reply's reward - the rejected one's), which starts at ln 2.

    A row of `inputs` has the chosen reply in its first half, and the rejected one in its second.
    """
    chosen, rejected = (
        model.read_label(model.hidden_states(inputs, tap=tap), batch["last"][:, side])[:, 0]
        for side, inputs in enumerate(mx.split(batch["inputs"], 2, axis=1))
    )
    losses = mx.logaddexp(0, (rejected - chosen).astype(mx.float32))
    return losses.sum(), mx.array(float(len(losses)))
