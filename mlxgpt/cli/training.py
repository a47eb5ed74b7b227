"""What the commands that train share: --workers, --dry-run and the summary."""

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from mlxgpt.bounds import require
from mlxgpt.cli.progress import Display, summary
from mlxgpt.cli.terminal import note, show, show_json
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import size_in_words, time_in_words
from mlxgpt.trainer.events import TrainResult

MOST_WORKERS = 64
FLAGS = ("json", "dry_run", "as_written", "resume")
COMMAND_ONLY = {**dict.fromkeys(FLAGS, bool), "workers": int}  # keys of a config file
INTERRUPTED = 130  # the status that shells expect after Ctrl-C


def run_command(
    command: str, files: tuple[str, ...], options: dict[str, Any], use: Callable[[Path], str]
) -> None:
    """`use` gives the command to try next on the run, with {} where its folder goes."""
    from mlxgpt.api.training import config_types, recipe_for
    from mlxgpt.backend.forms import as_written, as_written_flag
    from mlxgpt.distributed.world import RankFailed
    from mlxgpt.tools.dry_run import Forecast, forecast_run
    from mlxgpt.trainer.advice import resume_command
    from mlxgpt.trainer.config_files import with_config
    from mlxgpt.trainer.driver import run_training

    context = click.get_current_context()
    typed = {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    options = {name.replace("as_json", "json"): value for name, value in typed.items()}
    names, options = with_config(files, options, config_types(command) | COMMAND_ONLY)
    as_json, dry_run, written, resume = (options.pop(name, False) for name in FLAGS)
    require("workers", workers := options.pop("workers", 1), 1, MOST_WORKERS)
    if dry_run and resume:
        raise click.UsageError("--dry-run is for a new run. --resume shows its plan as it starts.")
    if written:
        context.with_resource(as_written())
    if workers > 1:
        from mlxgpt.cli.workers import run_ranks

        if "MLX_RANK" in os.environ:
            raise MlxgptError("mlx.launch has started the ranks already. Leave out --workers.")
        words = (command + as_written_flag()).split()
        sys.exit(run_ranks([*words, *as_typed(typed | {"workers": 1}), "--", *files], workers))
    out, memory = options.pop("out", None), options.pop("memory", None)
    recipe = recipe_for(command, options, typed.get("reward"))
    work: Callable[..., Forecast | TrainResult]
    work = forecast_run if dry_run else partial(run_training, out=out, resume=resume)
    if os.environ.get("MLX_RANK", "0") != "0":  # Rank 0 prints for all.
        try:
            work(recipe, names, options, memory=memory)
        except RankFailed:
            sys.exit(1)
        return
    with Display() as display:
        result = work(recipe, names, options, memory=memory, on_event=display)
    if as_json:
        report = asdict(result)
        show_json(report.pop("scores", {}) | report)
    elif isinstance(result, Forecast):
        show(
            f"This run would take about {time_in_words(result.seconds)}: {result.steps:,} steps "
            f"at {result.tokens_per_second:,.0f} tokens a second, with preparing and evaluating.\n"
            f"It would need about {size_in_words(result.forecast_memory)} of memory and up to "
            f"{size_in_words(result.disk)} of disk. Leave out --dry-run to start it."
        )
    elif result.finished:
        show("\n".join(summary(result)))
    if isinstance(result, Forecast):
        return
    if not result.finished:
        note(f"Stopped and saved at step {result.step:,}. Continue with:")
        note(f"  {resume_command(command, result.run)}")
        sys.exit(INTERRUPTED)
    folder = shlex.quote(str(result.run)) + as_written_flag()
    note(f"\nNext: mlxgpt {use(result.run).format(folder)}")


def as_typed(options: dict[str, Any]) -> list[str]:
    """The options that were given, as they would be typed."""
    words = []
    for option in click.get_current_context().command.params:
        value = options.get(option.name or "")
        if isinstance(value, bool):
            words += option.opts[:1] if value else option.secondary_opts
        elif value is not None:
            values = value if isinstance(value, tuple) else [value]
            words += [f"{option.opts[0]}={one}" for one in values]
    return words
