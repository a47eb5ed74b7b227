"""Label texts with a model that was fine-tuned on labels."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np

from mlxgpt.api.overlap import warn_if_learned
from mlxgpt.arguments import checked
from mlxgpt.data.collector import Wanted
from mlxgpt.data.dataset import read_table
from mlxgpt.data.examples import Kind, Row, Table
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.labels import Labeller, label_scores
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded
from mlxgpt.messages import Notify, ignore
from mlxgpt.model.classifier import Classifier
from mlxgpt.tokens.labels import EncodedTexts, label_numbers


class Prediction(NamedTuple):
    text: str
    label: str
    probability: float


@checked
def classify(
    model: LanguageModel | Name, texts: str | Iterable[str], *, note: Notify = ignore
) -> list[Prediction]:
    """The likeliest label of each text."""
    model = loaded(model, note, made_by="finetune")
    return predict(model, [texts] if isinstance(texts, str) else [*texts], note)[0]


def classify_rows(
    model: LanguageModel, rows: Sequence[Row], note: Notify
) -> tuple[list[Prediction], dict[str, float]]:
    """Predictions and, if the rows have labels, the scores that they earn."""
    warn_if_learned(model, Table([*rows]), note)
    labels = label_numbers(rows, labels_of(model)) if "label" in rows[0].cells else None
    predictions, found = predict(model, [row["text"] for row in rows], note)
    return predictions, label_scores(found, labels, labels_of(model)) if labels else {}


def predict(
    model: LanguageModel, texts: Sequence[str], note: Notify
) -> tuple[list[Prediction], np.ndarray]:
    names = labels_of(model)
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise MlxgptError("A text to classify is blank, or is not a string. Give it some words.")
    encoded = EncodedTexts.encode(texts, model.tokenizer, model.context, note)
    found = Labeller(cast(Classifier, model.network))(encoded)
    best = zip(texts, found.argmax(axis=1), found.max(axis=1), strict=True)
    return [Prediction(text, names[label], math.exp(top)) for text, label, top in best], found


def labels_of(model: LanguageModel) -> list[str]:
    if model.is_reward_model:
        raise MlxgptError(
            f"{model.name} is a reward model, and has no labels. Score preferences with it, or use "
            "`mlxgpt classify` or `mlxgpt.rewards` on replies."
        )
    if not model.gpt.config.classes:
        raise MlxgptError(
            f"{model.name} has not learned any labels. Teach it with `mlxgpt finetune` on a file "
            "of text and label, or prompt it with `mlxgpt eval --task`."
        )
    return list(model.details.labels or ())


def read_texts(path: str, encoding: str, note: Notify, columns: str = "") -> Table:
    """A table with `text` and perhaps `label`, or else a text on each line."""
    wanted = Wanted((Kind.LABEL, Kind.TEXT), Kind.LABEL, lines=True)
    return read_table([path], Reading(encoding, columns=columns), wanted, note)
