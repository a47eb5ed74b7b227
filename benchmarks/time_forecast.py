"""The forecast time against the real time of whole `mlxgpt train` runs on Shakespeare.

    python benchmarks/time_forecast.py [CASE...]

Each case is a dry run and then the run itself, which forecasts its time again after a few steps.
The real time is that of the whole process, from its start to its exit. Keep the machine idle.
"""

import json
import re
import subprocess
import sys
import tempfile
import time

CASES = {
    "mini": "--preset mini --steps 150",
    "10m": "--preset modern-10m --steps 6",
    "auto": "--preset auto --minutes 0.4",
}


def train(flags: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "mlxgpt", "train", *flags.split(), "--json"]
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)


def measure(flags: str) -> str:
    dry = json.loads(train(f"{flags} --dry-run").stdout)["seconds"]
    started = time.perf_counter()
    notes = train(flags).stderr
    real = time.perf_counter() - started
    [(number, unit)] = re.findall(r"should take about ([\d.]+) (\w+)", notes)
    early = float(number) * {"seconds": 1, "minutes": 60}[unit]
    cells = [f"{seconds:.0f} ({seconds / real - 1:+.0%})" for seconds in (dry, early)]
    return f"| `{flags}` | {real:.0f} | {' | '.join(cells)} |"


def main() -> None:
    print("| Options | Real, s | Dry run, s | Early in the run, s |\n|---|---|---|---|")
    for case in sys.argv[1:] or CASES:
        print(measure(CASES[case]), flush=True)


if __name__ == "__main__":
    main()
