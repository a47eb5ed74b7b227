"""Taps: functions that see, and may replace, each named activation of a forward pass."""

from collections.abc import Callable

import mlx.core as mx

# Looking inside a model is a tap that records. Dropout is a tap that zeroes.
# The names are "tokens" and "embedded", and in each block: "queries", "keys", "values", "attention"
# (its probabilities), "heads" (their results), "gathered" (attention's output), "neurons" and
# "mlp". Do not rename them: users' hooks rely on them, and they seed dropout.
Tap = Callable[[str, mx.array], mx.array]


def no_tap(name: str, activation: mx.array) -> mx.array:
    return activation


def within(scope: str, tap: Tap) -> Tap:
    """The same tap, told where it is: "attention" becomes "blocks.2.attention"."""
    return lambda name, activation: tap(f"{scope}.{name}", activation)
