"""Tokens a second for 16 samples in one batch, against one at a time.

python benchmarks/batched_sampling.py RUN
"""

import statistics
import sys
import time
from itertools import starmap

import mlxgpt
from mlxgpt.config import SampleConfig

SAMPLES, ROUNDS = 16, 5


def speed(model: mlxgpt.LanguageModel, at_once: int) -> float:
    requests = [("First Citizen:", SampleConfig(seed=seed)) for seed in range(SAMPLES)]
    started, tokens = time.perf_counter(), 0
    for first in range(0, SAMPLES, at_once):
        batch = starmap(model.request, requests[first : first + at_once])
        tokens += sum(len(request.ids) for request in model.engine().run(batch))
    return tokens / (time.perf_counter() - started)


def main() -> None:
    model = mlxgpt.load(sys.argv[1])
    _, *rounds = [(speed(model, SAMPLES), speed(model, 1)) for _ in range(ROUNDS + 1)]
    together, alone = map(statistics.median, zip(*rounds, strict=True))
    ratios = [first / second for first, second in rounds]
    print(
        f"{together:,.0f} tokens/s in one batch, {alone:,.0f} one at a time; ratio "
        f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
    )


if __name__ == "__main__":
    main()
