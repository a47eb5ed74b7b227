"""Start compiled graphs. On Linux, MLX is set up for speed during the launch, and only then."""

import os
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from mlxgpt.backend.linux import tune


def launch(*arrays: Any) -> None:
    """Start computing these arrays without waiting for them. Missing kernels are built first."""
    if not tune().variables:
        mx.async_eval(*arrays)
        return
    # MLX queues a graph breadth first, up to this width. At its own 20 it may queue all of one
    # lane's work before the next lane's, which leaves a core idle.
    # mx.config would not do here: after any earlier evaluation, it answers with that 20.
    width = int(os.environ.get("MLX_BFS_MAX_WIDTH", 1000))
    with tune().building_kernels(), mx.config.scoped_update(MLX_BFS_MAX_WIDTH=width):
        mx.async_eval(*arrays)


def compiled(function: Callable[..., Any], **state: Any) -> Callable[..., Any]:
    """`mx.compile`, with each call launched at once."""
    traced = mx.compile(function, **state)

    def run(*arguments: Any) -> Any:
        launch(outputs := traced(*arguments))
        return outputs

    return run
