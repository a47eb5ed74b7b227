"""Draw quality against time, from what `quality.py --record` wrote for tinyshakespeare.

python benchmarks/plot_quality.py RECORD docs/quality.png
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

A100 = 1.4697 / np.log(2)  # nanoGPT's published loss for each character
PAQ8PX = 1.724
OURS, THEIRS = "#1f6fb2", "#b2491f"
LABELS = {
    "nanogpt": "nanoGPT's CPU recipe, in PyTorch",
    "quick": "modern, quick",
    "mini": "mini (the default)",
    "modern": "modern",
    "long": "modern, long",
    "auto-1": "auto, 1 minute",
    "auto-10": "auto, 10 minutes",
    "auto-40": "auto, 40 minutes",
}


def main(record: str, picture: str) -> None:
    runs = defaultdict(list)
    for line in Path(record).read_text().splitlines():
        run = json.loads(line)
        runs[run["recipe"]].append((run["seconds"], run["bits_per_byte"]))
    points = {recipe: np.mean(runs[recipe], axis=0) for recipe in LABELS if recipe in runs}

    _, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.axhline(A100, color=THEIRS, linestyle="--", linewidth=1)
    note = f"nanoGPT's published result:\n10.7M parameters on an A100, {A100:.3f}"
    axes.text(0.01, A100 + 0.015, note, color=THEIRS, transform=axes.get_yaxis_transform())
    axes.axhline(PAQ8PX, color=THEIRS, linestyle=":", linewidth=1)
    note = f"paq8px, a compressor, which also learns from the held-out text, {PAQ8PX}"
    axes.text(0.01, PAQ8PX + 0.015, note, color=THEIRS, transform=axes.get_yaxis_transform())
    for recipe, point in points.items():
        colour = THEIRS if recipe == "nanogpt" else OURS
        axes.plot(*point, "o", color=colour)
        label = f"{LABELS[recipe]}, {point[1]:.3f}"
        rise = 8 if recipe in ("long", "mini", "auto-40") else -15
        place = {"xytext": (0, rise), "textcoords": "offset points", "ha": "center"}
        if recipe in ("auto-1", "auto-10"):
            place |= {"xytext": (6, -15), "ha": "right"}
        axes.annotate(label, point, color=colour, **place)
    axes.set(xscale="log", xlim=(2, 9000), ylim=(1.68, 2.8), ylabel="held-out bits per byte")
    axes.set_xlabel("time for the whole command, on two CPU cores")
    axes.set_xticks([10, 30, 60, 300, 1800], ["10 s", "30 s", "1 min", "5 min", "30 min"])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    plt.savefig(picture, dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
