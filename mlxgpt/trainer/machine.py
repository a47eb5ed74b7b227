"""Where a run takes place: its ranks, its memory, and how a batch is fitted into those."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx
import numpy as np

from mlxgpt.backend.device import (
    device_name,
    kept_awake,
    memory_budget,
    memory_limits,
    on_gpu,
    speed_warnings,
)
from mlxgpt.backend.forms import as_written_flag
from mlxgpt.backend.lanes import sharing_cores
from mlxgpt.bounds import require
from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.distributed.world import World
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import counted, size_in_words, time_in_words
from mlxgpt.model.base import Loss, Model
from mlxgpt.model.build import new_model
from mlxgpt.model.pieces import text_loss
from mlxgpt.planning.forecast import (
    GB,
    PROGRAM,
    ROOM,
    SLACK,
    MemoryPlan,
    disk_bytes,
    plan_memory,
    shape_in_words,
)
from mlxgpt.sizes import count_parameters, count_trainable, training_flops_per_token
from mlxgpt.tokens.short_rows import Shapes
from mlxgpt.tokens.windows import window_batches
from mlxgpt.trainer.parallel import CompiledStep


@dataclass(frozen=True)
class Machine:
    """None of it is stored, so a resumed run may have another."""

    budget: float = field(default_factory=memory_budget)  # bytes for each rank
    world: World = field(default_factory=World)
    started: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, world: World, memory: float | None) -> "Machine":
        """Ranks on one machine divide its memory, and all plan for the least that any rank has.

        With one plan they cut held-out data into the same batches, and so can divide those.
        """
        if memory is not None:
            require("memory", memory, 0.01, 1e6, kind=float)
        whole = memory_budget() if memory is None else memory * GB
        return cls(min(world.all_gather(whole / world.local_size)), world)

    def rows(self, training: TrainConfig) -> int:
        """The most rows of a batch that any rank has."""
        return -(-training.batch_size // self.world.size)

    def plan(self, config: ModelConfig, training: TrainConfig) -> MemoryPlan:
        """How this rank takes its rows. It refuses a model that cannot fit."""
        if training.batch_size < self.world.size:
            raise MlxgptError(
                f"{self.world.size} ranks cannot share a batch of {training.batch_size}. "
                "Use fewer ranks, or start a run with a larger --batch-size."
            )
        return plan_memory(config, training, self.rows(training), self.budget)

    def step_for(
        self, model: Model, loss_fn: Loss, training: TrainConfig, plan: MemoryPlan
    ) -> CompiledStep:
        model.recompute = plan.recompute
        return CompiledStep(model, loss_fn, training, plan.micro_batch, self.world, plan.longest)

    @contextmanager
    def reserved(self, plan: MemoryPlan) -> Iterator[None]:
        """Set the machine up for training, and put it back as it was afterwards."""
        arrays, roomy = (self.budget - PROGRAM) / SLACK, ROOM * plan.peak <= self.budget
        with (
            memory_limits(min(arrays, plan.arrays), plan.peak, roomy),
            kept_awake(),
            sharing_cores(1),
        ):
            yield

    def measure_flops(self, model: ModelConfig, training: TrainConfig, seconds: float) -> float:
        """What all ranks together keep up in training this model, timed on random ids."""
        plan = self.plan(model, training)
        update = self.step_for(new_model(model), text_loss, training, plan)
        ids = np.random.default_rng(0).integers(model.vocab_size, size=1 << 16)
        batch = window_batches(ids, model.context, training.batch_size, seed=0)(0)
        batch["seeds"] = np.arange(training.batch_size, dtype=np.uint32)
        with self.reserved(plan):
            each = seconds_each(lambda: (update(batch, 1e-5), update.state), self.world, seconds)
        return batch["inputs"].size * training_flops_per_token(model) / each

    def describe(
        self, model: ModelConfig, shapes: Shapes, training: TrainConfig, plan: MemoryPlan
    ) -> list[str]:
        """The plan of a run, in words."""
        ranks = f", rank 0 of {self.world.size}" if self.world.size > 1 else ""
        lengths = [counted(training.steps, "step")] if training.steps else []
        lengths += [time_in_words(60 * training.minutes)] if training.minutes else []
        in_pieces = plan.micro_batch < self.rows(training)
        how = f", in micro-batches of {plan.micro_batch}" if in_pieces else ""
        how += ", with activation checkpointing" if plan.recompute else ""
        how += " (calculated, not measured on a GPU)" if on_gpu() else ""
        written = ", with the equations as written in model/" if as_written_flag() else ""
        disk = size_in_words(disk_bytes(model, training))
        return [
            f"Device    {device_name()}{ranks}{written}",
            f"Model     {model.family}, {count_parameters(model):,} parameters: "
            + shape_in_words(model),
            *([f"LoRA      {adapters_in_words(model, training)}"] if model.lora else []),
            f"Training  {' or '.join(lengths)}, batch {shapes}, "
            f"{training.optimizer}, {training.precision}",
            f"Rate      {training.learning_rate:g} at its peak, {training.schedule} schedule, "
            f"{counted(training.warmup, 'step')} of warm-up; seed {training.seed}",
            f"Memory    about {size_in_words(plan.peak)} of {size_in_words(self.budget)}{how}",
            f"Disk      up to {disk} of checkpoints",
            *speed_warnings(training.precision),
        ]


def adapters_in_words(model: ModelConfig, training: TrainConfig) -> str:
    held = f"{model.bits} bits" if model.bits else training.precision
    return f"rank {model.lora}, {count_trainable(model):,} parameters; the rest frozen in {held}"


def seconds_each(work: Callable[[], Any], world: World, seconds: float) -> float:
    """On the slowest rank, without the first call, which compiles. `work` returns its arrays."""

    def timed(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            arrays = work()
        mx.eval(arrays)
        return float(max(world.all_gather((time.perf_counter() - started) / calls)))

    timed(1)
    once = timed(1)
    return timed(int(seconds / once)) if once < seconds else once
