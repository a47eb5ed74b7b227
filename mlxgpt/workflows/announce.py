"""The plan of a run, in words."""

from mlxgpt.backend.device import device_name, on_gpu, speed_warnings
from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.forecast import KEPT_CHECKPOINTS, MemoryPlan, checkpoint_bytes, shape_in_words
from mlxgpt.sizes import count_parameters
from mlxgpt.units import size_in_words, time_in_words
from mlxgpt.workflows.job import Machine


def plan_lines(
    model: ModelConfig, longest: int, training: TrainConfig, plan: MemoryPlan, machine: Machine
) -> list[str]:
    """`longest` is the most tokens in a row of a batch."""
    ranks = f", rank 0 of {machine.team.size}" if machine.team.size > 1 else ""
    lengths = []
    if training.steps:
        lengths.append(f"{training.steps:,} step{'s' * (training.steps > 1)}")
    if training.minutes:
        lengths.append(time_in_words(60 * training.minutes))
    savings = []
    if plan.micro_batch < machine.rows(training):
        savings.append(f", in micro-batches of {plan.micro_batch}")
    if plan.recompute:
        savings.append(", with activation checkpointing")
    lines = [
        f"Device    {device_name()}{ranks}",
        f"Model     {model.family}, {count_parameters(model):,} parameters: "
        + shape_in_words(model),
        f"Training  {' or '.join(lengths)}, batch {training.batch_size} × {longest:,} tokens, "
        f"{training.optimizer}, {training.precision}",
        f"Memory    about {size_in_words(plan.peak)} of {size_in_words(machine.budget)}"
        f"{''.join(savings)}{' (calculated, not measured on a GPU)' * on_gpu()}",
        f"Disk      up to {size_in_words(KEPT_CHECKPOINTS * checkpoint_bytes(model, training))} "
        "of checkpoints",
    ]
    return lines + speed_warnings(training.precision)
