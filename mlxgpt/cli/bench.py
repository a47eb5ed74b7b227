"""`mlxgpt bench`."""

from dataclasses import replace
from typing import Any

import click

from mlxgpt.bounds import require, require_choice
from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples, note, show, show_json
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.messages import size_in_words
from mlxgpt.presets import PRESETS

GPT_PRESETS = tuple(name for name, found in PRESETS.items() if found.model.family in GPT_FAMILIES)


@click.command("bench", epilog=examples("mlxgpt bench --preset modern-10m --seconds 20"))
@click.option("--preset", metavar="NAME", default="mini", help=f"{', '.join(GPT_PRESETS)}.")
@click.option("--seconds", default=5.0, help="How long to train for; at least one step is taken.")
@click.option("--batch-size", type=int, help="Rows in each update.  [default: the preset's]")
@options.optimizer
@options.precision
@options.as_json
def command(preset: str, seconds: float, as_json: bool, **changes: Any) -> None:
    """Measure this machine's speed."""
    require_choice("preset", preset.lower(), GPT_PRESETS)
    require("seconds", seconds, 0, kind=float)
    config, training = PRESETS[preset.lower()].model, PRESETS[preset.lower()].training
    training = replace(training, **{k: v for k, v in changes.items() if v is not None})
    from mlxgpt.backend.device import speed_warnings
    from mlxgpt.tools.bench import bench

    for line in speed_warnings(training.precision):
        note(line)
    note(f"Compiling the step of {preset}, then timing it.")
    report = bench(config, training, seconds)
    if as_json:
        show_json({"preset": preset} | report)
        return
    rows = {
        "Device": report["device"],
        "System": report["system"],
        "Versions": ", ".join(" ".join(pair) for pair in report["versions"].items()),
        "Preset": f"{preset}, {report['parameters']:,} parameters",
        "Step": f"{training.batch_size} × {config.context} tokens, "
        f"{training.optimizer}, {training.precision}",
        "Training": f"{report['tokens_per_second']:,.0f} tokens/s",
        "Sampling": f"{report['sampled_tokens_per_second']:,.0f} tokens/s",
        "Peak memory": size_in_words(report["peak_memory"]),
        "Matmul peak": f"{report['matmul_flops'] / 1e9:,.0f} GFLOP/s in float32",
        "Share of it": f"{report['share_of_matmul']:.0%} while training",
    }
    show("| mlxgpt bench | |\n|---|---|")  # Markdown, to paste into a report
    for name, value in rows.items():
        show(f"| {name:11} | {value} |")
