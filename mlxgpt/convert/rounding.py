"""Narrow a model's numbers without overflow, and without losing its adapter."""

from collections.abc import Callable

import mlx.core as mx

from mlxgpt.errors import MlxgptError
from mlxgpt.model.base import Arrays, Model
from mlxgpt.model.build import float_weights, weights_of
from mlxgpt.model.lora import without_adapter
from mlxgpt.model.quantized import dequantize
from mlxgpt.tokens.foreign import opening_ids
from tokenizer import Tokenizer

PROBE = 'The first word, and then: "What is 12 + 30?"\n\nIt is 42.\n'
FLOAT16_LIMIT = 65_504 / 8  # with room for texts that drive the activations higher
TOLERANCE = 0.2  # of an adapter's change to the weights


def half_precision(model: Model, tokenizer: Tokenizer) -> mx.Dtype:
    """bfloat16 if the model came in it or needs its range. Otherwise float16, which is finer."""
    frozen = without_adapter(weights_of(model))[0]
    # A label head was trained here, and a quantised matrix may have been packed here.
    floats = [
        array
        for name, array in frozen.items()
        if array.dtype != mx.uint32 and not name.endswith((".scales", ".biases"))
        if not name.startswith("label_head.")
    ]
    # A CPU widens weights as it loads them, so only their values show what they were.
    # Some families' gains have had 1 added since.
    stored = (
        [frozen.get("tokens.scales", frozen["tokens.weight"])] if model.config.mixing else floats
    )
    if all(mx.array_equal(array, array.astype(mx.bfloat16)) for array in stored):
        return mx.bfloat16
    peaks = [mx.abs(array).max() for array in floats]

    def tap(name: str, activation: mx.array) -> mx.array:
        peaks.append(mx.abs(activation).max())
        return activation

    ids = opening_ids(tokenizer, PROBE)[: model.config.context]
    tap("logits", model(mx.array([ids]), tap=tap))
    return mx.float16 if mx.stack(peaks).max() < FLOAT16_LIMIT else mx.bfloat16


def rounded_to(dtype: mx.Dtype, weights: Arrays) -> Arrays:
    return {name: array.astype(dtype).astype(mx.float32) for name, array in weights.items()}


def require_adapter_kept(model: Model, bits: int, rounded: Callable[[Arrays], Arrays]) -> None:
    """Rounding must keep the adapter's change on average, measured along that change.

    It does not where the base's weights lie on the grid already, or midway between its points.
    """
    if not model.config.lora or bits == 32:
        return
    base = dequantize(without_adapter(weights_of(model))[0], model.config)
    versions = [base, float_weights(model)]
    versions += [rounded(weights) for weights in versions]
    kept = whole = 0.0
    for name in [name for name in base if name.startswith("blocks.")]:
        # Popped, so that each matrix is freed once it has been counted.
        old, new, old_rounded, new_rounded = (weights.pop(name) for weights in versions)
        kept += float(((new_rounded - old_rounded) * (new - old)).sum())
        whole += float(mx.square(new - old).sum())
    if abs(kept - whole) > TOLERANCE * whole:
        raise MlxgptError(
            f"Rounding to {bits} bits would distort this adapter: its change to the weights would "
            f"be {kept / whole:.0%} of what it is. Give more --bits, or --format peft."
        )
