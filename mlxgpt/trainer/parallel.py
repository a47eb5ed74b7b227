"""Run the step and the scoring compiled, and spread over ranks, micro-batches and CPU cores.

A batch is cut among the ranks, then into micro-batches that fit the memory, then among a CPU's
lanes. The pieces' sums are added up, so the cuts change nothing but the rounding.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import cycle, islice, pairwise
from typing import Any, TypeVar

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from mlxgpt.backend.kernels import compiled, launch
from mlxgpt.backend.lanes import count_lanes, on_lane, share_cores, sharing_cores
from mlxgpt.config import TrainConfig
from mlxgpt.distributed.world import World
from mlxgpt.evaluation.held_out import Scorer
from mlxgpt.model.base import Arrays, Loss, Model
from mlxgpt.model.build import trainable_weights
from mlxgpt.tokens.windows import Batch
from mlxgpt.training.dropout import with_dropout
from mlxgpt.training.optimizer import Optimizer
from mlxgpt.training.step import Sums, loss_and_grads, train_step

Rows = TypeVar("Rows", mx.array, np.ndarray)


def split_rows(batch: Mapping[str, Rows], pieces: int) -> list[dict[str, Rows]]:
    """Cut every array of a batch into pieces, as even as can be and none of them empty."""
    cuts = sorted({len(batch["inputs"]) * piece // pieces for piece in range(pieces + 1)})
    return [{name: array[a:b] for name, array in batch.items()} for a, b in pairwise(cuts)]


def sum_over_lanes(work: Callable[[Arrays], Any], batch: Arrays, lanes: int, *earlier: Any) -> Any:
    results = []
    for lane, rows in enumerate(split_rows(batch, lanes)):
        with on_lane(lane):
            results.append(work(rows))
    turns = cycle(range(lanes))

    def add(first: mx.array, *rest: mx.array) -> mx.array:
        with on_lane(next(turns)):
            return sum(rest, first)

    return tree_map(add, *results, *earlier)


class LanedOptimizer(Optimizer):
    """Updates its groups on the lanes in turn."""

    lanes = 1

    def each(self, function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
        results = []
        for group, arguments in enumerate(zip(*columns, strict=True)):
            with on_lane(group % self.lanes):
                results.append(function(*arguments))
        return results

    def muon_directions(self, groups: list[int], grads: list[mx.array]) -> dict[int, mx.array]:
        directions: dict[int, mx.array] = {}
        for lane in range(min(self.lanes, len(groups))):
            with on_lane(lane):
                directions |= super().muon_directions(groups[lane :: self.lanes], grads)
        return directions


class CompiledStep:
    """`train_step` for a whole batch of NumPy arrays. It returns before the device has finished."""

    def __init__(
        self,
        model: Model,
        loss_fn: Loss,
        config: TrainConfig,
        micro_batch: int,
        world: World,
        longest: int = 0,
    ) -> None:
        """With `longest`, a micro-batch has as many tokens as `micro_batch` rows of that length."""
        self.model, self.loss_fn = model, with_dropout(loss_fn, config.dropout)
        self.micro_batch, self.world, self.longest = micro_batch, world, longest
        model.precision = getattr(mx, config.precision)
        self.optimizer = LanedOptimizer(trainable_weights(model), config)
        self.lanes = self.optimizer.lanes = count_lanes(model.config, micro_batch)
        self.state = [model.state, self.optimizer.state]
        self.compiled_sums: Callable[..., Sums] = compiled(self.sums, inputs=[model.state])
        self.compiled_update: Callable[..., tuple[mx.array, mx.array]] = mx.compile(
            self.update, inputs=self.state, outputs=self.state
        )

    def __call__(self, batch: Batch, lr: float) -> tuple[mx.array, mx.array]:
        share_cores(self.lanes)
        mine = split_rows(batch, self.world.size)[self.world.rank]
        rows = max(self.micro_batch, self.micro_batch * self.longest // batch["inputs"].shape[1])
        pieces = split_rows(mine, math.ceil(len(mine["inputs"]) / rows))
        pieces = tree_map(mx.array, pieces)
        # The last piece is compiled with the update, unless ranks have to average between the two.
        last = pieces.pop() if self.world.size == 1 else None
        sums = None
        for piece in pieces:
            sums = self.compiled_sums(piece, sums)
            mx.eval(sums)  # Otherwise MLX would hold every piece's activations at once.
        sums = self.world.all_mean(sums)
        # An array, because mx.compile would trace again for every new Python float.
        loss, norm = self.compiled_update(last, sums, mx.array(lr))
        del sums  # so that the update can reuse its memory
        launch(loss, norm, self.state)
        return loss, norm

    def update(self, last: Arrays, earlier: Sums, lr: mx.array) -> tuple[mx.array, mx.array]:
        def backward(model: Model, loss_fn: Loss, batch: Arrays) -> Sums:
            return self.sums(batch, earlier) if batch else earlier

        return train_step(self.model, self.optimizer, self.loss_fn, last, lr, backward)

    def sums(self, batch: Arrays, earlier: Sums | None = None) -> Sums:
        """This micro-batch's loss and gradients, added to the earlier ones."""
        weights, work = self.model.parameters(), partial(loss_and_grads, self.model, self.loss_fn)
        sums: Sums = sum_over_lanes(work, batch, self.lanes, *filter(None, [earlier]))
        self.model.update(weights)  # Taking gradients left tracers in their place.
        return sums


def scorer(model: Model, loss_fn: Loss, world: World) -> Scorer:
    """The ranks take the batches in turn, and every rank gets the total."""
    sums = compiled(partial(sum_over_lanes, partial(loss_fn, model)), inputs=[model.state])

    def score(batches: Iterable[Batch]) -> tuple[float, float]:
        totals = np.zeros(2)
        for batch in islice(batches, world.rank, None, world.size):
            lanes = count_lanes(model.config, len(batch["inputs"]))
            with sharing_cores(lanes):
                totals += list(map(float, sums(tree_map(mx.array, batch), lanes)))
        loss, count = np.sum(world.all_gather(totals.tolist()), axis=0).tolist()
        return loss, count

    return score
