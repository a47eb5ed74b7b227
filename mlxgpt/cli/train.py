"""`mlxgpt train`."""

from typing import Any

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples
from mlxgpt.cli.training import run_command
from mlxgpt.planning.forecast import TEXT_PRESETS
from mlxgpt.presets import PRESETS

MINI = PRESETS["mini"]
DEFAULTS = vars(MINI) | vars(MINI.model) | vars(MINI.training) | {"held_out": 0.1, "window": None}


@options.stating(DEFAULTS | dict.fromkeys(["induction_head", "word_vectors"]))
@click.command(
    "train",
    epilog=examples("mlxgpt train", "mlxgpt train notes/ --preset auto --minutes 10"),
)
@click.argument("text", nargs=-1)
@click.option("--preset", metavar="NAME", help=f"auto, {', '.join(TEXT_PRESETS)}.  [default: mini]")
@options.training
@click.option("--text-field", help="The field or column with the text.  [default: text]")
@options.finding
@options.splitting
@options.sizes
@click.option("--tokenizer", metavar="FILE", help="Use a file from `mlxgpt tokenizer train`.")
@click.option("--bpe-dropout", type=float, help="The fraction of merges to undo at random.")
@click.option("--renaming", type=float, help="The fraction of names to respell at random.")
@click.option(
    "--token-noise", type=float, help="The fraction of input tokens to replace at random."
)
@click.option(
    "--induction-head/--no-induction-head",
    default=None,
    help="Start a modern model with heads that copy from the context.",
)
@click.option(
    "--word-vectors/--no-word-vectors",
    default=None,
    help="Start the embedding from counts of which tokens stand next to which.",
)
@click.option(
    "--short-context",
    type=int,
    metavar="TOKENS",
    help="Save time with rows this short in seven steps of eight. 0 turns it off.",
)
def command(text: tuple[str, ...], **settings: Any) -> None:
    """Train a GPT from scratch.

    TEXT is files, folders, archives, or - for standard input; `mlxgpt data` shows what is read
    from them. Without any, it trains on Shakespeare. The defaults shown are those of the mini
    preset; `mlxgpt info --preset NAME` shows another's.
    """
    prompt = "" if text or settings["resume"] else ' --prompt "First Citizen:"'
    run_command("train", text, settings, lambda run: "sample --model {}" + prompt)
