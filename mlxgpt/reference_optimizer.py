"""The optimisers in float64 NumPy, as a reference for those in training/."""

import numpy as np

from mlxgpt.config import TrainConfig
from mlxgpt.reference import Weights


def newton_schulz(matrix: np.ndarray) -> np.ndarray:
    """What Muon's iteration should do, by its effect on each singular value."""
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return np.asarray(left * values @ right)


class Optimizer:
    """Clipping, then Muon or AdamW, for one weight array at a time."""

    def __init__(self, config: TrainConfig) -> None:
        self.config, self.steps = config, 0
        self.first: dict[str, np.ndarray] = {}
        self.second: dict[str, np.ndarray] = {}
        self.rows: dict[str, np.ndarray] = {}

    def changes(self, weights: Weights, grads: Weights, lr: float) -> dict[str, np.ndarray]:
        """What one step adds to each weight, given the gradients of the mean loss."""
        self.steps += 1
        norm, changes = np.sqrt(sum((grad**2).sum() for grad in grads.values())), {}
        for name, weight in weights.items():
            grad = grads[name] / max(norm, 1)
            first = self.first[name] = 0.9 * self.first.get(name, 0) + 0.1 * grad
            second = self.second[name] = 0.99 * self.second.get(name, 0) + 0.01 * grad**2
            decay = self.config.weight_decay * weight * (weight.ndim == 2)
            if self.config.optimizer != "adamw" and weight.ndim == 2 and name.startswith("blocks."):
                stretch = np.sqrt(max(1, weight.shape[0] / weight.shape[1]))
                direction = newton_schulz(0.9 * first + 0.1 * grad) * stretch
                if self.config.optimizer == "normuon":
                    squares = (direction**2).sum(axis=1, keepdims=True)
                    rows = self.rows[name] = 0.95 * self.rows.get(name, 0) + 0.05 * squares
                    evened = direction / np.sqrt(rows)
                    direction = evened * np.linalg.norm(direction) / np.linalg.norm(evened)
                changes[name] = -2.5 * lr * (direction + decay)
            else:
                spread = np.sqrt(second / (1 - 0.99**self.steps)) + 1e-8
                changes[name] = -lr * (first / (1 - 0.9**self.steps) / spread + decay)
        return changes
