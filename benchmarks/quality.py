"""Held-out bits per byte, and the time of the whole command, for each recipe.

    python benchmarks/quality.py TEXT RECIPE... [--rounds N] [--record FILE]

Recipes take turns. Round N uses seed N - 1, and every run starts in an empty folder, so it learns
its tokenizer again. `--record` appends each run to a file that plot_quality.py can draw.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

QUICK = (
    "--preset modern --layers 1 --width 64 --context 64 --batch-size 16 --steps 130 "
    "--learning-rate 0.016"
)
RECIPES = {
    "nanogpt": "",  # its recipe for a CPU, in torch_gpt.py
    "quick": QUICK,
    "quick-cold": QUICK,  # with no compiled kernels to start from
    "mini": "",
    "modern": "--preset modern",
    "long": "--preset modern --width 192 --batch-size 8 --steps 2800 "
    "--dropout 0.1 --bpe-dropout 0.3 --weight-decay 0.5",
    **{f"auto-{minutes}": f"--preset auto --minutes {minutes}" for minutes in (1, 10, 40)},
}


def run(recipe: str, text: Path, seed: int) -> dict[str, float]:
    command = ["-m", "mlxgpt", "train", text, *RECIPES[recipe].split(), f"--seed={seed}", "--json"]
    if recipe == "nanogpt":
        command = [Path(__file__).resolve().with_name("torch_gpt.py"), text]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | ({"XDG_CACHE_HOME": folder} if "cold" in recipe else {})
        started = time.perf_counter()
        output = subprocess.check_output([sys.executable, *command], cwd=folder, env=environment)
        return json.loads(output) | {"seconds": time.perf_counter() - started}


def spread(values: list[float], digits: int) -> str:
    low, mean, high = (f"{f(values):.{digits}f}" for f in (min, statistics.fmean, max))
    return f"{mean} ({low} to {high})" if len(values) > 1 else mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("recipes", nargs="+", choices=RECIPES)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--record", type=Path, default=Path(os.devnull))
    arguments = parser.parse_args()
    runs: dict[str, list[dict[str, float]]] = {recipe: [] for recipe in arguments.recipes}
    for seed in range(arguments.rounds):
        for recipe, results in runs.items():
            results.append(run(recipe, arguments.text.resolve(), seed))
            with arguments.record.open("a") as record:
                print(json.dumps({"recipe": recipe} | results[-1]), file=record)
    for recipe, results in runs.items():
        quality, seconds = ([run[key] for run in results] for key in ("bits_per_byte", "seconds"))
        line = f"{recipe}: {spread(quality, 3)} bits per byte in {spread(seconds, 1)} s"
        if "nanogpt" in runs and recipe != "nanogpt":
            ratios = [a["seconds"] / b for a, b in zip(runs["nanogpt"], seconds, strict=True)]
            line += f", {spread(ratios, 1)} times sooner than nanogpt"
        print(line)


if __name__ == "__main__":
    main()
