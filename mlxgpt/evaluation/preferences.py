"""How a model ranks pairs of replies."""

from collections.abc import Sequence

import numpy as np

from mlxgpt.data.examples import Row
from mlxgpt.generation.engine import Engine
from mlxgpt.generation.request import scoring
from mlxgpt.tokens.preferences import Preferences

TIE = 1e-3  # nats; a smaller difference may be rounding


def score_pairs(engine: Engine, pairs: Preferences) -> np.ndarray:
    """(pairs, 2): ln P of each chosen reply and of its rejected one."""
    requests = [scoring(reply.ids, reply.scored) for reply in pairs.replies.rows]
    engine.finish(requests)
    sums = [sum(score.log_prob for score in request.target_scores) for request in requests]
    return np.array(sums, np.float32).reshape(-1, 2)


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


def reward_scores(rewards: np.ndarray, rows: Sequence[Row]) -> dict[str, float]:
    """`rewards` is (pairs, 2). People often prefer the longer reply, so that is the baseline."""
    lengths = np.array([(len(row["chosen"]), len(row["rejected"])) for row in rows])
    return {
        "loss": float(np.logaddexp(0, rewards[:, 1] - rewards[:, 0]).mean()),
        "ranked_right": share_ahead(rewards),
        "longer_right": share_ahead(lengths),
        "rows": len(rows),
    }
