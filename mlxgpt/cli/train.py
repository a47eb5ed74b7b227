"""`mlxgpt train`."""

from typing import Any

import click

from mlxgpt.cli import options
from mlxgpt.cli.training import run_command
from mlxgpt.planning.forecast import TEXT_PRESETS


@click.command("train")
@click.argument("text", nargs=-1)
@click.option("--preset", metavar="NAME", help=f"auto, {', '.join(TEXT_PRESETS)}.  [default: mini]")
@options.training
@click.option("--text-field", help="The field or column with the text.  [default: text]")
@options.finding
@options.splitting
@click.option("--vocab-size", type=int, help="Tokens in the vocabulary.")
@click.option("--context", type=int, help="Tokens that the model sees at once.")
@click.option("--width", type=int, help="Numbers in each token's vector.")
@click.option("--layers", type=int, help="Blocks.")
@click.option("--heads", type=int, help="Attention heads in each block.")
@click.option("--kv-heads", type=int, help="Fewer heads of keys and values, which the heads share.")
@click.option("--window", type=int, help="Tokens that the mlp preset looks back on.")
@click.option("--bpe-dropout", type=float, help="The fraction of merges to undo, for many passes.")
@click.option("--renaming", type=float, help="The fraction of a row's names to respell, likewise.")
@click.option(
    "--induction-head/--no-induction-head",
    default=None,
    help="Start a modern model with heads that copy from the context.",
)
def command(text: tuple[str, ...], **settings: Any) -> None:
    """Train a GPT from scratch.

    TEXT is files, folders, archives, or - for standard input; `mlxgpt data` shows what is read
    from them. Without any, it trains on Shakespeare. Options that are left out follow the preset.
    """
    prompt = "" if text or settings["resume"] else ' --prompt "First Citizen:"'
    run_command("train", text, settings, lambda run: "sample --model {}" + prompt)
