"""Make the model that a config describes, and move weights and ids in and out of it."""

from collections.abc import Mapping

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten
from numpy.typing import ArrayLike

from mlxgpt.config import ModelConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.model.classifier import Classifier
from mlxgpt.model.gpt import GPT, Model
from mlxgpt.model.translator import Translator
from mlxgpt.model.window import WindowModel

ANCESTORS: dict[str, type[Model]] = {"mlp": WindowModel, "transformer": Translator}


def new_model(config: ModelConfig, seed: int = 0) -> Model:
    """An untrained model. MLX is lazy, so its weights cost nothing if they are replaced."""
    if config.classes and config.family in ANCESTORS:
        raise MlxgptError(f"The {config.family} family cannot learn labels. Start from a GPT.")
    high, low = mx.random.state[0].tolist()  # type: ignore[index]
    mx.random.seed(seed)
    try:
        return ANCESTORS.get(config.family, Classifier if config.classes else GPT)(config)
    finally:
        mx.random.seed(high << 32 | low)  # The caller's random numbers go on as they would have.


def model_from(config: ModelConfig, weights: Mapping[str, mx.array]) -> Model:
    """A model with these weights, which must be exactly the ones that the config calls for."""
    model = new_model(config)
    try:
        model.load_weights([(name, array.astype(mx.float32)) for name, array in weights.items()])
    except ValueError as error:
        raise MlxgptError(f"The weights do not match the model's settings: {error}") from error
    mx.eval(model.parameters())
    return model


def weights_of(model: Model) -> dict[str, mx.array]:
    """Every weight, by a name such as "blocks.0.mlp.up.weight"."""
    return dict(tree_flatten(model.parameters()))


def checked_ids(ids: ArrayLike, config: ModelConfig) -> mx.array:
    """Token ids for MLX, which would take an id beyond the vocabulary without complaint."""
    array = np.asarray(ids)
    if not array.size or array.dtype.kind not in "iu":
        raise MlxgptError("Give at least one token id, and only whole numbers.")
    if array.min() < 0 or array.max() >= config.vocab_size:
        raise MlxgptError(f"Token ids must lie between 0 and {config.vocab_size - 1}.")
    return mx.array(array.astype(np.int32))
