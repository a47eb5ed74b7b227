"""Use every CPU core. MLX gives a stream one thread, so work is dealt out among streams."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import TypeVar

import mlx.core as mx
import numpy as np

from mlxgpt.backend.linux import tune
from mlxgpt.config import ModelConfig
from mlxgpt.sizes import count_parameters

Item = TypeVar("Item")
Result = TypeVar("Result")
Rows = TypeVar("Rows", mx.array, np.ndarray)

MOST_LANES = 8
# Each lane holds gradients of its own. Larger models spend their time in matrix products,
# which OpenBLAS spreads over the cores at no cost in memory.
MOST_PARAMETERS = 50_000_000
SMALL_MODEL = 5_000_000


def count_lanes(config: ModelConfig, rows: int) -> int:
    """Into how many pieces to cut a batch, so that they run side by side."""
    if mx.default_device() == mx.gpu or count_parameters(config) > MOST_PARAMETERS:
        return 1
    return min(tune().cores, MOST_LANES, rows)


def share_cores(lanes: int) -> None:
    """Give the cores to the lanes, or to OpenBLAS when there is only one."""
    tune().set_blas_threads(1 if lanes > 1 else tune().cores)


def share_cores_for_sampling(config: ModelConfig) -> None:
    """A small model is bound by handing out work, which OpenBLAS's waiting threads would slow."""
    tune().set_blas_threads(1 if count_parameters(config) < SMALL_MODEL else tune().cores)


@functools.cache
def _extra_stream(thread: threading.Thread, lane: int) -> mx.Stream:
    """Streams belong to the thread that made them, and are never freed."""
    return mx.new_stream(mx.cpu)


def in_lanes(work: Callable[[Item], Result], items: Sequence[Item], lanes: int) -> list[Result]:
    """`[work(item) for item in items]`, with the lanes taking turns."""
    results = []
    for index, item in enumerate(items):
        lane, thread = index % lanes, threading.current_thread()
        with mx.stream(_extra_stream(thread, lane)) if lane else nullcontext():
            results.append(work(item))
    return results


def split_rows(batch: Mapping[str, Rows], pieces: int) -> list[dict[str, Rows]]:
    """Cut every array of a batch into pieces, as even as can be and none of them empty."""
    rows = count_rows(batch)
    cuts = sorted({rows * piece // pieces for piece in range(pieces + 1)})
    return [{name: array[a:b] for name, array in batch.items()} for a, b in pairwise(cuts)]


def count_rows(batch: Mapping[str, Rows]) -> int:
    return len(next(iter(batch.values())))
