"""Use every CPU core. A lane is an MLX stream, which has one thread and so uses one core."""

import functools
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import mlx.core as mx

from mlxgpt.backend.device import on_gpu
from mlxgpt.backend.linux import tune
from mlxgpt.config import ModelConfig
from mlxgpt.sizes import count_parameters

MOST_LANES = 8
# Each lane holds gradients of its own. Larger models spend their time in matrix products,
# which OpenBLAS spreads over the cores at no cost in memory.
MOST_PARAMETERS = 50_000_000
SMALL_MODEL = 5_000_000


def count_lanes(config: ModelConfig, rows: int) -> int:
    """Into how many pieces to cut a batch, so that they run side by side."""
    if on_gpu() or count_parameters(config) > MOST_PARAMETERS:
        return 1
    return min(tune().cores, MOST_LANES, rows)


def share_cores(lanes: int) -> None:
    """Give the cores to the lanes, or to OpenBLAS when there is only one lane."""
    tune().set_blas_threads(1 if lanes > 1 else tune().cores)


@contextmanager
def sharing_cores(lanes: int) -> Iterator[None]:
    """Afterwards OpenBLAS has all the cores again."""
    share_cores(lanes)
    try:
        yield
    finally:
        share_cores(1)


def sampling_cores(config: ModelConfig) -> AbstractContextManager[None]:
    """A small model is bound by handing out work, which OpenBLAS's waiting threads would slow."""
    return sharing_cores(2 if count_parameters(config) < SMALL_MODEL else 1)


@functools.cache
def _extra_stream(thread: threading.Thread, lane: int) -> mx.Stream:
    """Streams belong to the thread that made them, and are never freed."""
    return mx.new_stream(mx.cpu)


def on_lane(lane: int) -> AbstractContextManager[Any]:
    """Operations made within this block run on this lane. Lane 0 is the current stream."""
    return mx.stream(_extra_stream(threading.current_thread(), lane)) if lane else nullcontext()
