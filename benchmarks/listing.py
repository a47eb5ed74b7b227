"""How long `mlxgpt runs` takes over 1,000 copies of a run, one of them damaged.

python benchmarks/listing.py RUN
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for number in range(1000):
            shutil.copytree(sys.argv[1], Path(folder, f"run-{number}"), copy_function=os.link)
        Path(folder, "run-500/run.json").unlink()
        for _ in range(3):
            started, command = time.perf_counter(), [sys.executable, "-m", "mlxgpt", "runs", folder]
            lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            counts = (lines.count(state) for state in ("finished", "damaged"))
            print(
                "{:.2f} s: {} finished, {} damaged".format(time.perf_counter() - started, *counts)
            )
