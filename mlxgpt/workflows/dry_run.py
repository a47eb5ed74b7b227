"""Foretell a run's memory, disk and time from a few steps, without writing anything."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from mlxgpt.backend.device import device_name
from mlxgpt.backend.lanes import split_rows
from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.corpus import Corpus, window_batches
from mlxgpt.corpus.prepare import BYTES_PER_PROCESS, learn, split_point
from mlxgpt.corpus.tokens import id_type
from mlxgpt.corpus.workers import core_count
from mlxgpt.forecast import KEPT_CHECKPOINTS, MemoryPlan, checkpoint_bytes, step_flops
from mlxgpt.model.build import new_model
from mlxgpt.model.loss import next_token_loss
from mlxgpt.sizes import count_parameters, training_flops_per_token
from mlxgpt.training.team import Team
from mlxgpt.workflows.announce import plan_lines
from mlxgpt.workflows.clock import Clock, Standing
from mlxgpt.workflows.events import Report, ignore, notes_to
from mlxgpt.workflows.job import Machine
from mlxgpt.workflows.pretrain_settings import begin, tokenizer_plan
from mlxgpt.workflows.runs import pick
from mlxgpt.workflows.speed import LARGE_MODEL_SHARE, matmul_peak, usable_flops
from mlxgpt.workflows.text_job import HELD_OUT_LIMIT, too_little_text
from tokenizer import Tokenizer

ENCODED_BYTES = 200_000  # of the text, from which the rest is judged
TRIAL_TOKENS = 1 << 21  # more than any context
TIMED_SECONDS = 2.0


@dataclass(frozen=True)
class Forecast:
    """What a run would need. Sizes are in bytes, and memory is that of each rank."""

    device: str
    parameters: int
    vocab_size: int
    micro_batch: int  # rows taken at once
    recompute: bool  # activation checkpointing
    forecast_memory: int
    memory_budget: int
    disk: int  # tokens and checkpoints, at the most
    steps: int
    tokens_per_second: float  # leaves out compiling, evaluating and saving
    seconds: float  # in all


def dry_run(
    *files: str | Path, memory: float | None = None, on_event: Report = ignore, **options: Any
) -> Forecast:
    """What `train` would need for these files and options.

    It learns the tokenizer, because the vocabulary that the text fills decides the model's size.
    """
    with Team.joined() as team:
        team.require_agreement(options | {"dry_run": True})
        machine, note = Machine.shared(memory, team), notes_to(on_event if team.leads else ignore)
        settings, corpus = begin(files, options, machine, note)
        cut = split_point(corpus, settings["held_out"])
        tokenizer = learn(corpus, cut, tokenizer_plan(settings), note)
        ids, tokens_per_byte, encoding = encode_some(corpus, cut, tokenizer)
        preparing = time.monotonic() - machine.started + encoding

        config = replace(pick(ModelConfig, settings), vocab_size=tokenizer.vocab_size)
        training = pick(TrainConfig, settings)
        plan = machine.plan(config, training)
        for line in plan_lines(config, config.context, training, plan, machine):
            note(line)
        ids = np.resize(ids, min(round(cut * tokens_per_byte), TRIAL_TOKENS))
        if len(ids) <= config.context:
            raise too_little_text(len(ids), settings)
        peak = min(team.gather(matmul_peak(training.precision)))
        if step_flops(config, training, 1, plan.recompute) > TIMED_SECONDS * peak:
            note("A step is too slow to time here, so it is estimated from a matrix product.")
            flops = step_flops(config, training, machine.rows(training), plan.recompute)
            each = flops / (LARGE_MODEL_SHARE * peak)
        else:
            note("Timing a few steps.")
            with machine.limits(plan):
                each = step_seconds(config, training, plan, machine, ids)

    held_out = min(round((corpus.byte_count - cut) * tokens_per_byte), HELD_OUT_LIMIT)
    tokens = training.batch_size * config.context
    clock = Clock(training, 0, Standing(), time.monotonic() - preparing, held_out)
    clock.count([(tokens, each)])
    left = clock.seconds_left() or 0
    # With --minutes, fewer steps than were asked for may fit, and their pauses take a share.
    fitting = max(int(1000 * (left - clock.closing()) / clock.seconds_for(1000)), 1)
    id_bytes = corpus.byte_count * tokens_per_byte * np.dtype(id_type(config.vocab_size)).itemsize
    return Forecast(
        device=device_name(),
        parameters=count_parameters(config),
        vocab_size=config.vocab_size,
        micro_batch=plan.micro_batch,
        recompute=plan.recompute,
        forecast_memory=int(plan.peak),
        memory_budget=int(machine.budget),
        disk=int(id_bytes + KEPT_CHECKPOINTS * checkpoint_bytes(config, training)),
        steps=min(training.steps or fitting, fitting) if training.minutes else training.steps or 0,
        tokens_per_second=tokens / each,
        seconds=preparing + left,
    )


def encode_some(corpus: Corpus, cut: int, tokenizer: Tokenizer) -> tuple[np.ndarray, float, float]:
    """Ids from all over the training text, tokens per byte, and seconds to encode the rest."""
    started, text = time.perf_counter(), "".join(corpus.sample(cut, ENCODED_BYTES))
    ids, size = np.array(tokenizer.encode(text), np.int32), max(len(text.encode()), 1)
    processes = max(min(core_count(), corpus.byte_count // BYTES_PER_PROCESS), 1)
    rest = (time.perf_counter() - started) * (corpus.byte_count / size - 1) / processes
    return ids, len(ids) / size, rest


def step_seconds(
    config: ModelConfig, training: TrainConfig, plan: MemoryPlan, machine: Machine, ids: np.ndarray
) -> float:
    """A large model's step takes minutes. So time one on a few rows, and add the other rows."""
    team, update = (
        machine.team,
        machine.step_for(new_model(config), next_token_loss, training, plan),
    )
    affordable = TIMED_SECONDS * usable_flops() / training_flops_per_token(config) / config.context
    rows = min(
        team.gather(min(update.lanes * (int(affordable) // update.lanes or 1), plan.micro_batch))
    )
    with team.together():
        batch = window_batches(ids, config.context, rows * team.size, seed=0)(0)
    batch["seeds"] = np.arange(rows * team.size, dtype=np.uint32)
    seconds = seconds_each(lambda: (update(batch, 1e-5), update.state), team)
    if more := machine.rows(training) / rows - 1:
        piece = tree_map(mx.array, split_rows(batch, team.size)[0])
        seconds += more * seconds_each(lambda: update.add(piece, None), team)
    return seconds


def seconds_each(work: Callable[[], Any], team: Team) -> float:
    """On the slowest rank, without the first call, which compiles. `work` returns its arrays."""

    def timed(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            arrays = work()
        mx.eval(arrays)
        return float(max(team.gather((time.perf_counter() - started) / calls)))

    timed(1)
    once = timed(1)
    return timed(int(TIMED_SECONDS / once)) if once < TIMED_SECONDS else once
