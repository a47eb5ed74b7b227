"""Forecast a run's memory, disk and time from a few steps, without writing anything."""

import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import cast

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from mlxgpt.backend.device import device_name
from mlxgpt.config import TrainConfig
from mlxgpt.data.corpus import Corpus
from mlxgpt.data.examples import Table
from mlxgpt.data.split import size_of
from mlxgpt.distributed.world import join_world
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, ignore
from mlxgpt.planning.forecast import MemoryPlan, disk_bytes, passes_per_step, step_flops
from mlxgpt.planning.speed import LARGE_MODEL_FRACTION, matmul_peak, usable_flops
from mlxgpt.sizes import count_parameters, count_trainable, training_flops_per_token
from mlxgpt.store.checkpoint import Progress
from mlxgpt.store.run import Run
from mlxgpt.tokens.folder import Tokens, id_type
from mlxgpt.tokens.prepare import BYTES_PER_PROCESS, TokenizerPlan, learn_tokenizer
from mlxgpt.tokens.windows import Batch
from mlxgpt.tokens.workers import core_count
from mlxgpt.trainer.beginning import Paths, begin
from mlxgpt.trainer.clock import Clock
from mlxgpt.trainer.data import store_data
from mlxgpt.trainer.events import OnEvent, notes_to
from mlxgpt.trainer.job import Job, Recipe, Setup, with_steps
from mlxgpt.trainer.machine import Machine, seconds_each
from mlxgpt.trainer.parallel import split_rows
from mlxgpt.trainer.settings import Options, S
from tokenizer import Tokenizer

ENCODED_BYTES = 200_000  # of the text, from which the rest is estimated
TRIAL_TOKENS = 1 << 21  # more than any context
TRIAL_BATCHES = 20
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
    trainable_parameters: int = 0


class TrialSetup(Setup[S]):
    """Encodes only a sample of a text, and estimates the rest from that.

    It still learns the tokenizer, because the vocabulary that a text fills sets the model's size.
    """

    disk = seconds = 0.0  # what encoding the whole text would take

    def tokens(self, tokenizer: Tokenizer | TokenizerPlan, context: int) -> Tokens:
        corpus, split = cast(Corpus, self.data), self.split_by_source()
        tokenizer = learn_tokenizer(corpus, split, tokenizer, self.note)
        started, encoded, counts = time.perf_counter(), 1, []
        for part in split:
            text = "".join(corpus.sample(part.train, ENCODED_BYTES)) if part.train else ""
            ids, size = np.array(tokenizer.encode(text), np.int32), max(len(text.encode()), 1)
            counts.append(
                [round(size_of(side) * len(ids) / size) for side in (part.train, part.valid)]
            )
            encoded += size
        total = sum(size_of(part.train + part.valid) for part in split)
        train, held_out = np.sum(counts, axis=0).tolist()
        processes = max(min(core_count(), total // BYTES_PER_PROCESS), 1)
        self.seconds = (time.perf_counter() - started) * (total / encoded - 1) / processes
        self.disk = (train + held_out) * np.dtype(id_type(tokenizer.vocab_size)).itemsize
        # A source has its true length, for its passes to be counted, and takes no memory.
        sources = [(np.broadcast_to(0, a), np.broadcast_to(0, b)) for a, b in counts]
        cut = sum(size_of(part.train) for part in split)
        trial = (np.resize(ids, min(count, TRIAL_TOKENS)) for count in (train, held_out))
        tokens = Tokens(next(trial), next(trial), cut, total - cut, tokenizer)
        tokens = replace(tokens, sources=tuple(sources)) if len(split) > 1 else tokens
        self.require_enough(tokens, context)
        self.train_tokens = train
        self.note(f"Tokens    about {train:,} to train on, {held_out:,} held out")
        return tokens


def forecast_run(
    recipe: Recipe[S],
    files: Paths,
    options: Options,
    memory: float | None = None,
    on_event: OnEvent = ignore,
) -> Forecast:
    with join_world() as world, tempfile.TemporaryDirectory() as folder:
        world.require_agreement({**options, "dry_run": True})
        machine, on_event = Machine.of(world, memory), ignore if world.rank else on_event
        if options.get("branch_from") is not None:
            raise MlxgptError("--dry-run is for a fresh run. A branch shows its plan as it starts.")
        settings, data, split = begin(recipe, files, options, machine, notes_to(on_event))
        setup = TrialSetup(settings, data, split, Run(Path(folder)), world, on_event)
        if isinstance(data, Table):
            store_data(setup.run, data, split)
            setup.disk = setup.run.examples.stat().st_size
        training = with_steps(settings, job := recipe.job(setup)).training
        preparing = time.monotonic() - machine.started + setup.seconds
        config = job.model.config
        plan = job.plan(machine, training)
        for line in machine.describe(config, job.batch_shapes(training), training, plan):
            setup.note(line)
        batches, making = trial_batches(job)
        tokens, each = average_step(job, batches, training, plan, machine, setup.note)
        each += making

    preparing += job.preparation_tokens * each / (passes_per_step(config, plan.recompute) * tokens)
    clock = Clock(training, 0, Progress(), time.monotonic() - preparing, job, plan)
    clock.count([(tokens, each)])
    left = clock.seconds_left() or 0
    # With --minutes, fewer steps than were asked for may fit, and their pauses take time too.
    fitting = max(int(1000 * (left - clock.closing_seconds()) / clock.seconds_for(1000)), 1)
    steps = min(training.steps or fitting, fitting) if training.minutes else training.steps or 0
    for line in job.passes(steps * tokens):
        setup.note(line)
    scored_first = clock.evaluation_seconds() * (job.pretrained and not training.minutes)
    return Forecast(
        device=device_name(),
        parameters=count_parameters(config),
        vocab_size=config.vocab_size,
        micro_batch=plan.micro_batch,
        recompute=plan.recompute,
        forecast_memory=int(plan.peak),
        memory_budget=int(machine.budget),
        disk=int(setup.disk + disk_bytes(config, training)),
        steps=steps,
        tokens_per_second=tokens / each,
        seconds=preparing + left + scored_first,
        trainable_parameters=count_trainable(config),
    )


def trial_batches(job: Job) -> tuple[list[Batch], float]:
    """Some of the run's batches, and the seconds that a step spends on making its own."""
    if not job.samples_itself:
        return [job.batch_at(step) for step in range(TRIAL_BATCHES)], 0.0
    job.batch_at(0)  # which compiles
    started, batch = time.perf_counter(), job.batch_at(0)
    return [batch], time.perf_counter() - started


def average_step(
    job: Job,
    batches: list[Batch],
    training: TrainConfig,
    plan: MemoryPlan,
    machine: Machine,
    note: Notify,
) -> tuple[int, float]:
    """Its tokens and its seconds. It times a step on a few rows, and adds the other rows."""
    world = machine.world
    length = fmean(batch["inputs"].shape[1] for batch in batches)  # Examples differ in length.
    length = job.shapes.mean_tokens / training.batch_size if job.shapes else length
    typical = min(batches, key=lambda batch: abs(batch["inputs"].shape[1] - length))
    config = replace(job.model.config, context=typical["inputs"].shape[1])
    tokens, all_rows = round(training.batch_size * length), machine.rows(training)
    peak = min(world.all_gather(matmul_peak(training.precision)))
    if step_flops(config, training, 1, plan.recompute) > TIMED_SECONDS * peak:
        note("A step is too slow to time here, so it is estimated from a matrix product.")
        flops = step_flops(config, training, all_rows, plan.recompute)
        return tokens, flops / (LARGE_MODEL_FRACTION * peak) * length / config.context
    note("Timing a few steps.")
    update = machine.step_for(job.model.network, job.loss_fn, training, plan)
    affordable = TIMED_SECONDS * usable_flops() / training_flops_per_token(config) / config.context
    rows = min(update.lanes * (int(affordable) // update.lanes or 1), plan.micro_batch)
    rows = min(world.all_gather(rows))
    batch = {name: array[: rows * world.size] for name, array in typical.items()}
    batch["seeds"] = np.arange(len(batch["inputs"]), dtype=np.uint32)
    with machine.reserved(plan):
        seconds = seconds_each(lambda: (update(batch, 1e-5), update.state), world, TIMED_SECONDS)
        if more := all_rows / rows - 1:
            piece = tree_map(mx.array, split_rows(batch, world.size)[0])
            seconds += more * seconds_each(
                lambda: update.compiled_sums(piece), world, TIMED_SECONDS
            )
    return tokens, seconds * length / config.context
