"""Training on the tuned path against MLX's Linux wheel as it ships.

    python benchmarks/plain_wheel.py [ROUNDS]

Both sides run the same compiled step, on `mini` with AdamW. They take turns.
"""

import os
import statistics
import subprocess
import sys

MEASURE = """
from dataclasses import replace
from mlxgpt.presets import PRESETS
from mlxgpt.tools.bench import trainer
mini = PRESETS["mini"]
with trainer(mini.model, replace(mini.training, optimizer="adamw")) as speed:
    print(speed(4))
"""


def speed(**environment: str) -> float:
    command = [sys.executable, "-c", MEASURE]
    return float(subprocess.check_output(command, env=os.environ | environment))


def main(rounds: str = "3") -> None:
    pairs = [(speed(), speed(MLXGPT_PLAIN="1")) for _ in range(int(rounds))]
    tuned, plain = (statistics.median(speeds) for speeds in zip(*pairs, strict=True))
    ratios = [first / second for first, second in pairs]
    print(
        f"tuned {tuned:,.0f} tokens/s, plain {plain:,.0f}; ratio "
        f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
