"""How a model ranks pairs of replies."""

from functools import partial

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from mlxgpt.backend.kernels import compiled
from mlxgpt.model.gpt import GPT
from mlxgpt.model.preference import reply_log_probs
from mlxgpt.tokens.batches import scoring_groups
from mlxgpt.tokens.preferences import Preferences

TIE = 1e-3  # nats; a smaller difference may be rounding


class ReplyScorer:
    """Keeps one compiled function, however often the model is asked as it trains."""

    def __init__(self, model: GPT) -> None:
        self.log_probs = compiled(partial(reply_log_probs, model), inputs=[model.state])

    def __call__(self, pairs: Preferences, rows: int) -> np.ndarray:
        """(pairs, 2): ln P of each chosen reply and of its rejected one."""
        found = np.zeros((len(pairs.lengths), 2), np.float32)
        for group in scoring_groups(pairs.lengths, rows):
            found[group] = self.log_probs(tree_map(mx.array, pairs.batch_of(group)))
        return found


def share_ahead(scores: np.ndarray) -> float:
    """Of the pairs whose first score is the higher. A tie counts as half."""
    margins = scores[:, 0] - scores[:, 1]
    return float(np.where(np.abs(margins) < TIE, 0.5, margins > 0).mean())


def ranking_scores(log_probs: np.ndarray) -> dict[str, float]:
    chosen, rejected = log_probs.mean(axis=0).tolist()
    return {
        "ranked_right": share_ahead(log_probs),
        "chosen_log_prob": chosen,
        "rejected_log_prob": rejected,
        "rows": len(log_probs),
    }


def chosen_loss_rise(log_prob: float, before: float) -> float:
    """The share by which the chosen replies' loss has risen, or 0 if it has not.

    A share means the same for short and long replies. It is of one nat at least, because a loss
    that is nearly 0 can double and do no harm.
    """
    return max(before - log_prob, 0) / max(-before, 1)


def dpo_scores(log_probs: np.ndarray, reference: np.ndarray, beta: float) -> dict[str, float]:
    """`reward_accuracy` ranks by how much likelier each reply has become, and starts at a half.

    DPO's own loss falls even while both replies become unlikely. So `loss`, which picks the best
    checkpoint, adds the rise in the chosen replies' loss.
    """
    gains, scores = log_probs - reference, ranking_scores(log_probs)
    loss = float(np.logaddexp(0, beta * (gains[:, 1] - gains[:, 0])).mean())
    rise = chosen_loss_rise(scores["chosen_log_prob"], float(reference[:, 0].mean()))
    return {"loss": loss + rise, "dpo_loss": loss, "reward_accuracy": share_ahead(gains)} | scores
