"""Count the nodes of the compiled training step in the form that a GPU takes.

    python benchmarks/step_graph.py [PRESET...]

A small model on a GPU is bound by kernel launches, so the count matters there. Nothing is
evaluated. Without a GPU, MLX spells its fused ops out in plain ones, so the second count puts one
node in the place of each op that Metal fuses, and one in the place of its gradient.
"""

import io
import re
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import mlxgpt  # noqa: F401  (it has to come before MLX)
from mlxgpt.distributed.world import World
from mlxgpt.trainer.parallel import CompiledStep

# isort: split
import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten, tree_map

from mlxgpt.backend.forms import FORMS, use_form
from mlxgpt.backend.fused import VECTOR_KERNEL_QUERIES
from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.model.build import new_model
from mlxgpt.model.pieces import text_loss
from mlxgpt.presets import PRESETS
from mlxgpt.tokens.windows import window_batches

# These share their input's memory and launch nothing.
VIEWS = {"Broadcast", "CustomTransforms", "ExpandDims", "Flatten", "Reshape", "Slice", "Split"}
VIEWS |= {"Squeeze", "StopGradient", "Transpose", "Unflatten"}
FUSED_HEAD_WIDTHS = (64, 72, 80, 96, 128)  # Metal spells out attention for any other.


def one_step(
    config: ModelConfig, training: TrainConfig
) -> tuple[CompiledStep, dict[str, mx.array]]:
    """A step in one lane, as on a GPU, and a batch for it."""
    rows = training.batch_size
    step = CompiledStep(new_model(config), text_loss, training, rows, World())
    step.lanes = step.optimizer.lanes = 1
    mx.eval(step.state)
    batch = window_batches(np.zeros(4 * config.context, np.uint16), config.context, rows, 0)(0)
    return step, tree_map(mx.array, batch | {"seeds": np.arange(rows, dtype=np.uint32)})


def nodes_of(outputs: Any) -> list[tuple[str, int]]:
    """The name of each node that these arrays wait for, and how many arrays it reads and writes."""
    dot = io.StringIO()
    mx.export_to_dot(dot, *(array for _, array in tree_flatten(outputs)))
    ends = Counter(re.findall(r"(?:^|-> )(\d+)(?: ->|$)", dot.getvalue(), re.MULTILINE))
    labels = re.findall(r'(\d+) \[label ="([^"]+)"', dot.getvalue())
    return [(name, ends[node]) for node, name in labels]


def step_nodes(config: ModelConfig, training: TrainConfig) -> list[tuple[str, int]]:
    step, batch = one_step(config, training)
    with use_form(FORMS["fused"]):
        return nodes_of([step.compiled_update(batch, None, mx.array(0.1)), step.state])


def as_one_node(result: Callable[[mx.array], mx.array]) -> Callable[..., mx.array]:
    """Has a fused op's shapes, and costs a node each way. Its values mean nothing."""

    def after(inputs: Any, *dependencies: mx.array) -> Any:
        return mx.depends(list(inputs), list(dependencies))

    @mx.custom_function
    def node(*arrays: mx.array) -> mx.array:
        return after([result(arrays[0])], *arrays)[0]

    @node.vjp
    def gradient(inputs: Any, slope: mx.array, output: mx.array) -> Any:
        return tuple(after(inputs if isinstance(inputs, tuple) else [inputs], slope))

    def trained(value: Any) -> bool:
        return isinstance(value, mx.array) and mx.issubdtype(value.dtype, mx.floating)

    return lambda *arguments: node(*filter(trained, arguments))


def launches(config: ModelConfig, training: TrainConfig) -> int:
    return sum(name not in VIEWS for name, _ in step_nodes(config, training))


def metal_launches(config: ModelConfig, training: TrainConfig) -> int:
    stand_ins = {name: as_one_node(lambda x: x) for name in FORMS["fused"]}
    del stand_ins["swiglu"], stand_ins["orthogonalise"]  # They are plain ops, which are counted.
    stand_ins["cross_entropy"] = as_one_node(lambda logits: logits[..., 0])
    if config.head_width not in FUSED_HEAD_WIDTHS or config.context <= VECTOR_KERNEL_QUERIES:
        del stand_ins["attend"]
    with patch.dict(FORMS["fused"], stand_ins):
        return launches(config, training)


def main() -> None:
    mx.set_default_device(mx.cpu)  # so that the count is the same on every machine
    for name in sys.argv[1:] or ["mini", "modern"]:
        for optimizer in ("adamw", "muon"):
            config, training = PRESETS[name].model, TrainConfig(optimizer=optimizer)
            traced, metal = launches(config, training), metal_launches(config, training)
            print(f"{name}, {optimizer}: {traced} as traced here, {metal} as Metal fuses them")


if __name__ == "__main__":
    main()
