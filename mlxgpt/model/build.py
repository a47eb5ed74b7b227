"""Make the model that a config describes, and move weights and ids in and out of it."""

from collections.abc import Mapping

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten
from numpy.typing import ArrayLike

from mlxgpt.backend.forms import held_as
from mlxgpt.config import ModelConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.model.base import Arrays, Model
from mlxgpt.model.classifier import Classifier
from mlxgpt.model.gpt import GPT
from mlxgpt.model.lora import add_adapters, merge, with_adapter, without_adapter
from mlxgpt.model.mixed import MixedClassifier, MixedGPT
from mlxgpt.model.quantized import Quantized, dequantize, quantize, use_quantized_layers
from mlxgpt.model.translator import Translator
from mlxgpt.model.window import WindowModel

TOKEN_TABLES = ("tokens.weight", "head.weight", "head.bias")  # with a row for each token
ANCESTORS: dict[str, type[Model]] = {"mlp": WindowModel, "transformer": Translator}


def new_model(config: ModelConfig, seed: int = 0) -> Model:
    """An untrained model. MLX is lazy, so its weights cost nothing if they are replaced."""
    if config.classes and config.family in ANCESTORS:
        raise MlxgptError(f"The {config.family} family cannot learn labels. Start from a GPT.")
    high, low = mx.random.state[0].tolist()  # type: ignore[index]
    mx.random.seed(seed)
    try:
        plain, labelling = (MixedGPT, MixedClassifier) if config.mixing else (GPT, Classifier)
        model = ANCESTORS.get(config.family, labelling if config.classes else plain)(config)
        return add_adapters(model) if config.lora else model
    finally:
        mx.random.seed(high << 32 | low)  # The caller's random numbers go on as they would have.


def model_from(config: ModelConfig, weights: Mapping[str, mx.array]) -> Model:
    """A float32 model with these weights, which must be exactly the ones the config calls for."""
    return assemble(config, dict(weights), dtype=mx.float32)


def assemble(
    config: ModelConfig,
    weights: Arrays,
    adapter: Arrays | None = None,
    dtype: mx.Dtype | None = None,
) -> Model:
    """From a plain model's weights, quantised if the config says so, and perhaps an adapter's.

    Without a `dtype`, weights stay in their own precision if the device is fast in it.
    """
    model = new_model(config)
    model.precision = dtype or held_as(precision_of(weights))
    if config.parts.gemma and model.precision == mx.float16:  # Its activations would overflow.
        model.precision = mx.float32
    always_float32 = set(trainable_weights(model) if config.lora else ())
    if config.mixing:  # 16 bits would lose a gain's difference from 1, and a DeltaNet's decay.
        always_float32 |= {name for name, array in weights.items() if array.ndim == 1}
    weights = {
        name: array.astype(mx.float32 if name in always_float32 else model.precision)
        if array.dtype != mx.uint32 or not config.bits
        else array
        for name, array in weights.items()
    }
    if config.bits and not any(name.endswith(".scales") for name in weights):
        weights = quantize(weights, config.bits)
    weights = with_adapter(weights, adapter or {})
    try:
        use_quantized_layers(model, weights)
        model.load_weights(list(weights.items()))
    except ValueError as error:
        raise MlxgptError(f"The weights do not match the model's settings: {error}") from error
    while weights:
        mx.eval(
            weights.popitem()[1]
        )  # One by one, so that what each is made from is freed at once.
    for layer in model.modules():
        if isinstance(layer, Quantized):
            layer.join()
    return model


def precision_of(weights: Arrays) -> mx.Dtype:
    tables = (weights[name] for name in ("tokens.scales", "tokens.weight") if name in weights)
    return next((table.dtype for table in tables), mx.float32)


def with_rows(weights: Arrays, vocab_size: int) -> Arrays:
    """With rows of zeros for any tokens that the tables lack."""
    return {
        name: mx.pad(array, [(0, vocab_size - len(array))] + [(0, 0)] * (array.ndim - 1))
        if name.startswith(("tokens.", "head.")) and len(array) < vocab_size
        else array
        for name, array in weights.items()
    }


def weights_of(model: Model) -> dict[str, mx.array]:
    """Every weight, by a name such as "blocks.0.mlp.up.weight"."""
    return dict(tree_flatten(model.parameters()))


def trainable_weights(model: Model) -> dict[str, mx.array]:
    """Those that get gradients, and that a checkpoint holds: all, unless there are adapters."""
    return dict(tree_flatten(model.trainable_parameters()))


def float_weights(model: Model) -> dict[str, mx.array]:
    """Those of `config.plain()`: unpacked, and with the adapters merged in."""
    frozen, adapter = without_adapter(weights_of(model))
    return merge(model.config, dequantize(frozen, model.config), adapter)


def checked_ids(ids: ArrayLike, config: ModelConfig) -> mx.array:
    """Token ids for MLX, which would take an id beyond the vocabulary without complaint."""
    array = np.asarray(ids)
    if not array.size or array.dtype.kind not in "iu":
        raise MlxgptError("Give at least one token id, and only whole numbers.")
    if array.min() < 0 or array.max() >= config.vocab_size:
        raise MlxgptError(f"Token ids must lie between 0 and {config.vocab_size - 1}.")
    return mx.array(array.astype(np.int32))
