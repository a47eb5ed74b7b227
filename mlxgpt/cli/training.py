"""What `train`, `finetune` and `translate train` share: --workers, --dry-run and the summary."""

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

from mlxgpt.cli.progress import Display, summary
from mlxgpt.cli.terminal import note, show, show_json
from mlxgpt.config import require
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import size_in_words, time_in_words
from mlxgpt.paths import path_of
from mlxgpt.trainer.events import TrainResult

MOST_WORKERS = 64
INTERRUPTED = 130  # the status that shells expect after Ctrl-C


def run_command(
    command: str, files: tuple[str, ...], options: dict[str, Any], use: Callable[[Path], str]
) -> None:
    """`use` gives the command to try next on the run, with {} where its folder goes."""
    files = take_config(files, options)
    require("workers", workers := options.pop("workers"), 1, MOST_WORKERS)
    if options["dry_run"] and options["resume"]:
        raise click.UsageError("--dry-run is for a new run. --resume shows its plan as it starts.")
    from mlxgpt.api.training import recipe_for
    from mlxgpt.backend.forms import as_written_flag
    from mlxgpt.distributed.world import RankFailed
    from mlxgpt.tools.dry_run import Forecast, forecast_run
    from mlxgpt.trainer.advice import resume_command
    from mlxgpt.trainer.driver import run_training

    if workers > 1:
        from mlxgpt.cli.workers import run_ranks

        if "MLX_RANK" in os.environ:
            raise MlxgptError("mlx.launch has started the ranks already. Leave out --workers.")
        words = (command + as_written_flag()).split()
        sys.exit(run_ranks([*words, *as_typed(options), "--", *files], workers))
    names = ("as_json", "dry_run", "out", "resume", "memory")
    as_json, dry_run, out, resume, memory = map(options.pop, names)
    recipe = recipe_for(command, options)
    work: Callable[..., Forecast | TrainResult]
    work = forecast_run if dry_run else partial(run_training, out=out, resume=resume)
    if os.environ.get("MLX_RANK", "0") != "0":  # Rank 0 prints for all.
        try:
            work(recipe, files, options, memory=memory)
        except RankFailed:
            sys.exit(1)
        return
    with Display() as display:
        result = work(recipe, files, options, memory=memory, on_event=display)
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
        note(f"Stopped and saved at step {result.step:,}. Go on with:")
        note(f"  {resume_command(command, result.run)}")
        sys.exit(INTERRUPTED)
    folder = shlex.quote(str(result.run)) + as_written_flag()
    note(f"\nNext: mlxgpt {use(result.run).format(folder)}")


def take_config(files: tuple[str, ...], options: dict[str, Any]) -> tuple[str, ...]:
    """Fill in what a TOML file gives and the command line does not. A run is left to the driver."""
    if options["config"] is None or (path_of(options["config"]) / "run.json").is_file():
        return files
    from mlxgpt.trainer.config_files import overridden, read_options

    context, path = click.get_current_context(), path_of(options.pop("config"))
    known = {
        (option.name or "").replace("as_json", "json"): option
        for option in context.command.params
        if isinstance(option, click.Option) and option.name != "config"
    }
    typed = {
        key: True
        for key, option in known.items()
        if context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
    }
    stored = overridden(read_options(path, known), typed)
    named = stored.pop("files", ())
    for key in stored.keys() - typed.keys():
        option, values = known[key], stored[key] if isinstance(stored[key], list) else [stored[key]]
        try:
            # As text, so that click converts and checks each as it would on the command line.
            words = list(map(str, values))
            value = option.process_value(context, words if option.multiple else ",".join(words))
        except click.BadParameter as error:
            raise MlxgptError(f"In {path}, {key.replace('_', '-')}: {error.message}") from error
        if option.expose_value:
            options[option.name or key] = value
    return files or tuple(named)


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
