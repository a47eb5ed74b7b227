"""What one kind of training hands to `fit`, and the machine that it is fitted to."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import mlx.core as mx

from mlxgpt.backend.device import memory_budget, memory_limits
from mlxgpt.config import ModelConfig, TrainConfig, require
from mlxgpt.corpus import Batch
from mlxgpt.errors import MlxgptError
from mlxgpt.forecast import GB, PROGRAM, ROOM, SLACK, MemoryPlan, plan_memory
from mlxgpt.model.build import weights_of
from mlxgpt.model.gpt import Model
from mlxgpt.model.loss import Loss
from mlxgpt.training.optimizer import Optimizer
from mlxgpt.training.step import Step
from mlxgpt.training.team import Team
from tokenizer import Tokenizer


@dataclass(frozen=True)
class Job:
    model: Model  # as it is before the first step; a resumed run replaces its weights
    tokenizer: Tokenizer
    loss: Loss
    batch_at: Callable[[int], Batch]  # every array has a row for each example; one is "inputs"
    # Scores on held-out data, taken so many rows at a time. The lowest "loss" marks the best
    # checkpoint. The flag is set for the run's last evaluation.
    evaluate: Callable[[int, bool], dict[str, float]]
    evaluation_tokens: int  # how many tokens `evaluate` reads, which decides how often it runs
    sample: Callable[[], str] | None = None  # a short text for the log, at each evaluation
    details: dict[str, Any] = field(default_factory=dict)  # kept in every checkpoint
    usual_rate: float = math.inf  # the preset's learning rate, to advise if training diverges
    longest: int | None = None  # positions in the longest row, if fewer than the context


@dataclass(frozen=True)
class Machine:
    """Where a run takes place this time. None of it is stored, so a resume may change it."""

    memory: float | None = None  # GB for each rank
    team: Team = field(default_factory=Team.alone)
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if self.memory is not None:
            require("memory", self.memory, 0.01, 1e6, kind=float)

    @classmethod
    def shared(cls, memory: float | None, team: Team) -> "Machine":
        """Ranks on one host divide its memory, and all plan for the least that any rank has.

        With one plan they cut held-out text into the same batches, and so can share them out.
        """
        with team.together():
            whole = cls(memory, team)
            mine = whole.budget / team.on_this_host
        least = min(team.gather(mine))
        return replace(whole, memory=least / GB) if team.size > 1 else whole

    @property
    def budget(self) -> float:
        return memory_budget() if self.memory is None else self.memory * GB

    def plan(self, config: ModelConfig, training: TrainConfig) -> MemoryPlan:
        """How this machine takes its share of a batch. It refuses a model that cannot fit."""
        with self.team.together():
            if training.batch_size < self.team.size:
                raise MlxgptError(
                    f"{self.team.size} ranks cannot share a batch of {training.batch_size}. "
                    "Use fewer ranks, or start a run with a larger --batch-size."
                )
            return plan_memory(config, training, self.rows(training), self.budget)

    def rows(self, training: TrainConfig) -> int:
        """The largest share of a batch that any rank has."""
        return -(-training.batch_size // self.team.size)

    def limits(self, plan: MemoryPlan) -> AbstractContextManager[None]:
        roomy = ROOM * plan.peak <= self.budget
        return memory_limits((self.budget - PROGRAM) / SLACK, plan.peak, roomy)

    def step_for(self, model: Model, loss: Loss, training: TrainConfig, plan: MemoryPlan) -> Step:
        model.precision, model.recompute = getattr(mx, training.precision), plan.recompute
        optimizer = Optimizer(weights_of(model), training)
        return Step(model, optimizer, loss, training.dropout, plan.micro_batch, self.team)
