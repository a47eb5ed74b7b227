"""Training and sampling speed against a PyTorch GPT of the same shape.

    python benchmarks/against_torch.py [--rounds 5] [--seconds 3] [WORK...]

PyTorch's training is compiled, with its loss, and has the fused AdamW.
The two take turns in one process, so that a machine that drifts slows both alike.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace

import torch
import torch_gpt

from mlxgpt.backend.device import device_name
from mlxgpt.config import ModelConfig
from mlxgpt.presets import PRESETS
from mlxgpt.tools.bench import SAMPLED_TOKENS, sampling_speed, trainer

Speed = Callable[[float], float]  # seconds to run for -> tokens a second


def torch_model(config: ModelConfig) -> torch_gpt.GPT:
    names = ("family", "vocab_size", "context", "width", "layers", "heads", "mlp_width")
    return torch_gpt.GPT(*(asdict(config)[name] for name in names)).to(torch_gpt.DEVICE)


@contextmanager
def training(preset: str, batch_size: int) -> Iterator[tuple[Speed, Speed]]:
    config = PRESETS[preset].model
    model = torch_model(config)
    optimizer, loss_of = torch_gpt.adamw(model), torch.compile(torch_gpt.loss_of, dynamic=False)

    def theirs(seconds: float) -> float:
        started, steps = time.perf_counter(), 0
        while steps == 0 or time.perf_counter() - started < seconds:
            windows = torch.randint(config.vocab_size, (batch_size, config.context + 1))
            loss = torch_gpt.update(model, optimizer, windows.to(torch_gpt.DEVICE), loss_of)
            steps += 1
        loss.item()  # waits for the device
        return steps * batch_size * config.context / (time.perf_counter() - started)

    recipe = replace(PRESETS[preset].training, batch_size=batch_size, optimizer="adamw", dropout=0)
    with trainer(config, recipe) as ours:
        yield ours, theirs


def sampling(preset: str) -> tuple[Speed, Speed]:
    config = PRESETS[preset].model
    model = torch_model(config)

    def theirs(seconds: float) -> float:
        started, prompt = time.perf_counter(), torch.zeros((1, 1), dtype=torch.long)
        torch_gpt.sample(model, prompt.to(torch_gpt.DEVICE), SAMPLED_TOKENS).tolist()
        return SAMPLED_TOKENS / (time.perf_counter() - started)

    return lambda seconds: sampling_speed(config), theirs


WORK = {
    "train-mini": lambda: training("mini", 16),
    "train-10m": lambda: training("modern-10m", 8),
    "sample-mini": lambda: nullcontext(sampling("mini")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=list(WORK), help=", ".join(WORK))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    arguments = parser.parse_args()
    print(f"{device_name()}; PyTorch {torch.__version__} on {torch_gpt.DEVICE}")
    for name in arguments.work:
        with WORK[name]() as sides:
            for side in sides:
                side(0)
            rounds = [[side(arguments.seconds) for side in sides] for _ in range(arguments.rounds)]
        ours, theirs = (statistics.median(speeds) for speeds in zip(*rounds, strict=True))
        ratios = [first / second for first, second in rounds]
        print(
            f"{name}: mlxgpt {ours:,.0f} tokens/s, PyTorch {theirs:,.0f}; ratio "
            f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
