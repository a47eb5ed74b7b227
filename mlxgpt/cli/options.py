"""Options that mean the same in every command that has them."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from mlxgpt.config import SampleConfig
from mlxgpt.paths import path_of

Command = TypeVar("Command", bound=Callable[..., Any])


class UserPath(click.Path):
    """A shell leaves the ~ of `--out=~/name` as it is."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(path_of(value), param, ctx)


def use_written_equations(ctx: click.Context, option: click.Parameter, given: bool) -> None:
    if given:
        from mlxgpt.backend import forms

        ctx.with_resource(forms.as_written())


def with_line_ends(context: click.Context, option: click.Parameter, given: Any) -> Any:
    """A line end is hard to type in a shell."""
    if isinstance(given, tuple):
        return tuple(with_line_ends(context, option, text) for text in given)
    return given.replace("\\n", "\n")


as_written = click.option(
    "--as-written",
    is_flag=True,
    expose_value=False,
    callback=use_written_equations,
    help="Run the equations in model/ as they are written, not their faster forms.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
encoding = click.option(
    "--encoding", default="utf-8", help="How the files are encoded, such as cp932 or utf-16."
)
model = click.option(
    "--model",
    metavar="MODEL",
    help="A run, a checkpoint, a Hugging Face folder or a hub name.  [default: the newest run]",
)
bits = click.option(
    "--bits", type=click.Choice([8, 4]), help="Quantise the weights as they are loaded."
)
optimizer = click.option(
    "--optimizer",
    type=click.Choice(["muon", "adamw"], case_sensitive=False),
    help="muon uses AdamW for all but the blocks' matrices.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16"], case_sensitive=False),
    help="Of the arithmetic. Weights that train stay in float32.",
)
text_field = click.option(
    "--text-field", default="text", help="The field or column that holds the text."
)
columns = click.option(
    "--columns",
    metavar="NAMES",
    help="Which column is which: all in order, as in _,label,text, or some, as in label=stars.",
)
label_folders = click.option(
    "--label-folders", is_flag=True, default=None, help="Take the folders in a folder for labels."
)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


finding = together(
    click.option("--include", metavar="GLOB", multiple=True, help="Read only files that match."),
    click.option("--exclude", metavar="GLOB", multiple=True, help="Leave out files that match."),
    click.option(
        "--encoding-of", metavar="GLOB=NAME", multiple=True, help="The encoding of some files."
    ),
    click.option(
        "--verbatim",
        is_flag=True,
        default=None,
        help="Keep markup, <|endoftext|> and licences as text, and generated and ignored files.",
    ),
)
sampling = together(
    click.option(
        "--temperature", default=SampleConfig.temperature, help="0 is greedy; more is wilder."
    ),
    click.option("--top-k", type=int, help="Choose among the K likeliest tokens only."),
    click.option("--top-p", default=1.0, help="Choose among the likeliest that add up to P only."),
    click.option(
        "--min-p", default=0.0, help="Drop tokens less than P times as likely as the likeliest."
    ),
    click.option(
        "--repetition-penalty", default=1.0, help="Above 1, used tokens become less likely."
    ),
    click.option("--seed", type=int, help="Makes the text repeatable."),
    click.option(
        "--stop",
        multiple=True,
        callback=with_line_ends,
        help="End just before this text, in which \\n is a line end. May be repeated.",
    ),
)
splitting = together(
    click.option("--mix", metavar="W,W", help="Draw from the texts by these weights, not by size."),
    click.option(
        "--held-out-from",
        type=click.Choice(["end", "spread"], case_sensitive=False),
        help="Where to hold out.  [default: spread, or the end of a lone document]",
    ),
)


def training(command: Command) -> Command:
    """The options of every command that trains. Left out, they are None: the recipe decides."""
    return together(
        click.option(
            "--out", metavar="RUN", help="The run's folder.  [default: a new one in runs/]"
        ),
        click.option("--resume", is_flag=True, help="Go on with the run in --out, or the newest."),
        click.option("--steps", type=int, help="How many updates to make, in all."),
        click.option("--minutes", type=float, help="How long to take, in all."),
        click.option("--batch-size", type=int, help="Rows in each update."),
        click.option("--learning-rate", type=float, help="The peak learning rate."),
        optimizer,
        click.option("--weight-decay", type=float, help="How fast weights shrink towards 0."),
        click.option("--dropout", type=float, help="The fraction of activations to zero."),
        precision,
        click.option("--held-out", type=float, help="The fraction kept for scoring; 0 keeps none."),
        click.option("--seed", type=int, help="Decides weights, batches and dropout."),
        click.option("--save-every", type=int, metavar="STEPS", help="Save this often, too."),
        click.option("--memory", type=float, metavar="GB", help="The memory to stay within."),
        click.option("--encoding", help="How the files are encoded.  [default: utf-8]"),
        click.option("--dry-run", is_flag=True, help="Forecast memory, disk and time, and stop."),
        click.option("--workers", default=1, metavar="N", help="Processes that share each batch."),
        as_written,
        as_json,
    )(command)
