"""`mlxgpt info`."""

import textwrap
from dataclasses import asdict, replace
from typing import Any

import click

from mlxgpt.bounds import require
from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples, note, show, show_json, show_table
from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.families import DECODERS
from mlxgpt.messages import first_few, settings_in_words, size_in_words, time_in_words
from mlxgpt.planning.forecast import least_memory, shape_in_words
from mlxgpt.presets import PRESETS, find_preset, scaled_to_width
from mlxgpt.sizes import (
    count_parameters,
    count_trainable,
    parameters_by_part,
    training_flops_per_token,
    weight_bytes,
)


@click.command("info", epilog=examples("mlxgpt info --preset gpt3 --tokens 300e9"))
@options.model
@click.option("--preset", metavar="NAME", help=f"Describe a preset: {', '.join(PRESETS)}.")
@options.sizes
@click.option("--tokens", type=float, help="Say how long this many take to train, such as 300e9.")
@click.option(
    "--tokens-per-second",
    "speed",
    type=float,
    help="The speed to assume.  [default: estimated from this machine's matmul peak]",
)
@options.as_json
def command(
    model: str | None,
    preset: str | None,
    tokens: float | None,
    speed: float | None,
    as_json: bool,
    **sizes: int | None,
) -> None:
    """Calculate a model's parameters, memory and training cost."""
    if model and preset:
        raise click.UsageError("Give --model or --preset, not both.")
    if tokens is None and speed is not None:
        raise click.UsageError("Say how many with --tokens, such as --tokens 300e9.")
    settings: dict[str, Any] = {}
    if preset:
        found = find_preset(preset)
        config, training = replace(found.model, **scaled_to_width(found, sizes)), found.training
        settings = vars(training) | {"split": found.split}
    elif any(size is not None for size in sizes.values()):
        raise click.UsageError("Sizes are for a --preset. A trained model has its own.")
    else:
        from mlxgpt.loading import find_checkpoints, load_config
        from mlxgpt.store.run import Run

        config, training = load_config(model, note=note), TrainConfig()
        runs = (Run(folder.resolve().parent.parent) for folder in find_checkpoints(model)[:1])
        settings = next((run.record().settings for run in runs if run.exists()), {})
    total = count_parameters(config)
    report = asdict(config) | {
        "parameters": total,
        "parts": parameters_by_part(config),
        "trainable_parameters": count_trainable(config),
        "memory_to_hold": weight_bytes(config),
        "memory_to_train": int(least_memory(config, training)),
        "flops_per_token": training_flops_per_token(config),
    }
    if not preset and config.family in DECODERS and config.width % 32 == 0:
        report["finetuning"] = finetuning_memory(config)
    report |= {"settings": settings} if settings else {}
    if tokens is not None:
        report |= duration(config, tokens, speed)
    if as_json:
        show_json(report)
    else:
        describe(config, report, estimated=speed is None)


def finetuning_memory(config: ModelConfig) -> dict[str, int]:
    """The least, on plain text in float32, by the options that `finetune` is given."""
    short, training = (
        replace(config.plain(), context=min(config.context, 256)),
        TrainConfig(optimizer="adamw"),
    )
    ways = {"in full": short, "--lora 8": replace(short, lora=8, bits=config.bits)}
    if not config.bits:
        ways["--lora 8 --bits 4"] = replace(short, lora=8, bits=4)
    return {name: int(least_memory(way, training)) for name, way in ways.items()}


def duration(config: ModelConfig, tokens: float, speed: float | None) -> dict[str, float]:
    require("tokens", tokens, 1, 1e30, kind=float)
    if speed is None:
        from mlxgpt.planning.speed import usable_flops

        speed = usable_flops() / training_flops_per_token(config)
    require("tokens_per_second", speed, 1e-9, kind=float)
    return {"tokens": int(tokens), "tokens_per_second": speed, "seconds": tokens / speed}


def describe(config: ModelConfig, report: dict[str, Any], estimated: bool) -> None:
    show(f"The {config.family} family: {shape_in_words(config)}\n")
    counts = report["parts"] | {"total": report["parameters"]}
    rows = [(part, f"{n:,}", f"{n / counts['total']:.1%}") for part, n in counts.items()]
    show_table(("part", "parameters", "share"), rows, "<>>")
    if config.lora:
        show(f"\nAdapter: rank {config.lora}, {report['trainable_parameters']:,} parameters")
    held = f"{config.bits} bits" if config.bits else "float32"
    show(f"\nMemory to hold, in {held}: {size_in_words(report['memory_to_hold'])}")
    show(f"Memory to train, at least: {size_in_words(report['memory_to_train'])}")
    if ways := report.get("finetuning"):
        sizes = ", ".join(
            f"{size_in_words(size)} {'with ' if way[0] == '-' else ''}{way}"
            for way, size in ways.items()
        )
        show(f"Memory to fine-tune, at least: {sizes}")
    show(f"Operations for each token trained on: {report['flops_per_token']:,}")
    if settings := report.get("settings"):
        from mlxgpt.tools.listing import INCIDENTAL

        shown_above = vars(config).keys() - {"context"}
        own = {k: v for k, v in settings.items() if k not in INCIDENTAL | shown_above}
        show(
            "\n"
            + textwrap.fill(
                f"Settings: {settings_in_words(own)}",
                100,
                subsequent_indent="  ",
                break_on_hyphens=False,
            )
        )
        if files := settings.get("files"):
            show(f"Data: {first_few(files)}")
    if "seconds" not in report:
        note("For the time that training takes, add --tokens, such as --tokens 300e9.")
        return
    speed, time = report["tokens_per_second"], time_in_words(report["seconds"])
    shown = f"{speed:,.0f}" if speed >= 100 else f"{speed:.3g}"
    show(f"{report['tokens']:,} tokens at {shown} a second take {time}.")
    if estimated:
        note("That speed is estimated from this machine's matmul peak. `mlxgpt bench` times steps.")
