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
    return {"ranked_right": share_ahead(log_probs), "rows": len(log_probs)}


def dpo_scores(log_probs: np.ndarray, reference: np.ndarray, beta: float) -> dict[str, float]:
    """`reward_accuracy` ranks by how much likelier each reply has become, and starts at a half."""
    gains = log_probs - reference
    loss = float(np.logaddexp(0, beta * (gains[:, 1] - gains[:, 0])).mean())
    return {"loss": loss, "reward_accuracy": share_ahead(gains)} | ranking_scores(log_probs)
