"""The weights that a run from scratch begins with: random, and then perhaps given a head start."""

import numpy as np

from mlxgpt.config import ModelConfig
from mlxgpt.model.base import Model
from mlxgpt.model.build import new_model
from mlxgpt.model.induction import numbers_used, with_induction_head
from mlxgpt.model.word_vectors import with_word_vectors


def starting_model(
    config: ModelConfig, seed: int, induction_head: bool, counted: np.ndarray | None
) -> Model:
    """`counted` is the training text's ids, if the embedding is to start from word vectors."""
    model, reserved = new_model(config, seed), 0
    if induction_head:
        model, reserved = with_induction_head(model), numbers_used(config)
    return model if counted is None else with_word_vectors(model, counted, reserved)
