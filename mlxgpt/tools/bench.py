"""How fast this machine trains and samples."""

import importlib.metadata
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import mlx.core as mx
import numpy as np

from mlxgpt.backend.device import device_name, peak_memory
from mlxgpt.config import ModelConfig, SampleConfig, TrainConfig
from mlxgpt.generation.engine import generate
from mlxgpt.model.build import new_model
from mlxgpt.model.gpt import GPT
from mlxgpt.model.pieces import text_loss
from mlxgpt.planning.speed import matmul_peak
from mlxgpt.sizes import count_parameters, training_flops_per_token
from mlxgpt.tokens.windows import window_batches
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.stepping import run_steps
from mlxgpt.version import __version__

SAMPLED_TOKENS = 300


@contextmanager
def trainer(config: ModelConfig, training: TrainConfig) -> Iterator[Callable[[float], float]]:
    """A function that trains on random ids for some seconds, and gives the tokens a second."""
    machine = Machine()
    plan = machine.plan(config, training)
    update = machine.step_for(new_model(config), text_loss, training, plan)
    ids = np.random.default_rng(0).integers(config.vocab_size, size=1 << 18)
    batch_at = window_batches(ids, config.context, training.batch_size, seed=0)

    def speed(seconds: float) -> float:
        started = time.perf_counter()

        def schedule() -> Iterator[tuple[int, float]]:
            step = 0
            while step == 0 or time.perf_counter() - started < seconds:
                yield step, training.learning_rate / 10
                step += 1

        tokens = sum(done.tokens for done in run_steps(update, batch_at, schedule(), seed=0))
        mx.eval(update.state)
        return tokens / (time.perf_counter() - started)

    with machine.reserved(plan):
        speed(0)  # compiles the step
        yield speed


def sampling_speed(config: ModelConfig) -> float:
    model, how = cast(GPT, new_model(config)), SampleConfig(SAMPLED_TOKENS, seed=0)
    list(generate(model, [0], how))  # compiles the kernels
    started = time.perf_counter()
    tokens = list(generate(model, [0], how))
    return len(tokens) / (time.perf_counter() - started)


def bench(config: ModelConfig, training: TrainConfig, seconds: float) -> dict[str, Any]:
    with trainer(config, training) as timed:
        speed = timed(seconds)
    memory, peak = peak_memory(), matmul_peak()
    return {
        "device": device_name(),
        "system": platform.platform(terse=True),
        "versions": {"mlxgpt": __version__, "mlx": importlib.metadata.version("mlx")},
        "parameters": count_parameters(config),
        "tokens_per_second": speed,
        "sampled_tokens_per_second": sampling_speed(config),
        "peak_memory": memory,
        "matmul_flops": peak,
        "share_of_matmul": speed * training_flops_per_token(config) / peak,
    }
