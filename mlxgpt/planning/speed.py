"""Measure this machine."""

import timeit

import mlx.core as mx

from mlxgpt.backend.device import on_gpu

# Of the matmul peak, what small models reach while training. A GPU's is a guess.
USABLE_FRACTION = {"cpu": 0.45, "gpu": 0.15}
LARGE_MODEL_FRACTION = 0.8  # what models of 30M parameters and more reach on a CPU
LONG_ENOUGH = 0.01  # seconds for one product, beside which starting it costs nothing


def matmul_peak(precision: str = "float32") -> float:
    """Floating-point operations a second, in the best of a few large products."""
    peak = 0.0
    for size in (128, 256, 512, 1024, 2048):
        matrix = (mx.full((size, size), 0.5) + mx.eye(size)).astype(getattr(mx, precision))
        best = min(timeit.repeat(lambda x=matrix: mx.eval(x @ x), number=1, repeat=6))  # type: ignore[misc]
        before, peak = peak, max(peak, 2 * size**3 / best)
        # On a busy machine even a tiny product takes long, because its threads wait for a core.
        # So go on for as long as a larger product is much faster.
        if best > LONG_ENOUGH and peak < 2 * before:
            break
    return peak


def usable_flops() -> float:
    return matmul_peak() * USABLE_FRACTION["gpu" if on_gpu() else "cpu"]
