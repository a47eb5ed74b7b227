"""A classifier's predictions, and how well they agree with their labels."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from mlxgpt.backend.kernels import compiled
from mlxgpt.evaluation.held_out import choice_scores
from mlxgpt.model.classifier import Classifier
from mlxgpt.tokens.batches import scoring_groups
from mlxgpt.tokens.labels import EncodedTexts

BATCH_TOKENS, MOST_ROWS = 4096, 32


class Labeller:
    """Keeps one compiled function, however often the model is asked as it trains."""

    def __init__(self, model: Classifier) -> None:
        def predict(inputs: mx.array, last: mx.array) -> mx.array:
            return model.read_label(model.hidden_states(inputs), last).astype(mx.float32)

        self.predict = compiled(predict, inputs=[model.state])
        self.classes = model.config.classes

    def __call__(self, texts: EncodedTexts, rows: int | None = None) -> np.ndarray:
        """(texts, classes): the logarithm of each label's probability."""
        logits = self.logits(texts, rows)
        return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))

    def logits(self, texts: EncodedTexts, rows: int | None = None) -> np.ndarray:
        rows = rows or min(max(BATCH_TOKENS // max(texts.lengths, default=1), 1), MOST_ROWS)
        found = np.zeros((len(texts.ids), self.classes))
        for group in scoring_groups(texts.lengths, rows):
            batch = texts.batch_of(group)
            found[group] = self.predict(mx.array(batch["inputs"]), mx.array(batch["last"]))
        return found


def label_scores(
    log_probabilities: np.ndarray, labels: Sequence[int], names: Sequence[str]
) -> dict[str, float]:
    loss = -log_probabilities[range(len(labels)), labels].mean()
    predicted = log_probabilities.argmax(axis=1).tolist()
    return {"loss": float(loss)} | choice_scores(predicted, labels, names)
