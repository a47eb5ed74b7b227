"""Taps: functions that see, and may replace, each named activation of a forward pass."""

from collections.abc import Callable

import mlx.core as mx

# Looking inside a model is a tap that records. Dropout is a tap that zeroes.
# The names: "tokens", "embedded", and in each block "attention" (its probabilities), "gathered"
# (its output) and "mlp". Do not rename them: they seed dropout, also in runs that are resumed.
Tap = Callable[[str, mx.array], mx.array]


def no_tap(name: str, activation: mx.array) -> mx.array:
    return activation


def within(scope: str, tap: Tap) -> Tap:
    """The same tap, told where it is: "attention" becomes "blocks.2.attention"."""
    return lambda name, activation: tap(f"{scope}.{name}", activation)
