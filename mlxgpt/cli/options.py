"""Options that mean the same in every command that has them."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from mlxgpt.config import OPTIMIZERS, SCHEDULES, SampleConfig
from mlxgpt.paths import path_of

Command = TypeVar("Command", bound=Callable[..., Any])


class UserPath(click.Path):
    """A shell leaves the ~ of `--out=~/name` as it is."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(path_of(value), param, ctx)


def only_one(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> str | None:
    """click would keep the last, and drop the others without a word."""
    if len(set(given)) > 1:
        raise click.BadParameter(f"it is given {len(given)} times. Give one.")
    return given[0] if given else None


def use_written_equations(ctx: click.Context, option: click.Parameter, given: bool) -> None:
    if given:
        from mlxgpt.backend import forms

        ctx.with_resource(forms.as_written())


def check_sampling(settings: Mapping[str, Any]) -> None:
    """Refuse a bad value before the model is loaded."""
    SampleConfig(**{name: value for name, value in settings.items() if value is not None})


def read_schema(context: click.Context, option: click.Parameter, path: str | None) -> Any:
    if path is None:
        return None
    from mlxgpt.cli.terminal import read_text

    try:
        schema = json.loads(read_text(path, "utf-8"))
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"{path} is not JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise click.BadParameter(
            f'{path} is not a JSON schema. Give one such as {{"type": "object"}}.'
        )
    return schema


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
    help="Run the equations as they are written, not their faster forms.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
encoding = click.option(
    "--encoding", default="utf-8", help="How the files are encoded, such as cp932 or utf-16."
)
model = click.option(
    "--model",
    multiple=True,
    callback=only_one,
    metavar="MODEL",
    help="A run, a checkpoint, a Hugging Face folder or a hub name.  [default: the newest run]",
)
bits = click.option(
    "--bits", type=click.Choice([8, 4]), help="Quantise the weights as they are loaded."
)
schema = click.option(
    "--schema",
    metavar="FILE.json",
    callback=read_schema,
    help="Write only JSON that fits this JSON Schema.",
)
lora = click.option(
    "--lora", type=int, metavar="RANK", help="Freeze the model and train small adapters. Try 8."
)
optimizer = click.option(
    "--optimizer",
    type=click.Choice(OPTIMIZERS, case_sensitive=False),
    help="muon and normuon use AdamW for all but the blocks' matrices.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16"], case_sensitive=False),
    help="The precision of activations. Trained weights stay in float32.",
)
text_field = click.option(
    "--text-field", help="The field or column that holds the text.  [default: text]"
)
columns = click.option(
    "--columns",
    metavar="NAMES",
    help="Which column is which: all in order, as in _,label,text, or some, as in label=stars.",
)
label_folders = click.option(
    "--label-folders",
    is_flag=True,
    default=None,
    help="Use each subfolder's name as the label of its files.",
)
notes = click.option(
    "--notes",
    metavar="PATH",
    multiple=True,
    help="A file or folder that holds the answers. May be repeated.",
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
OWN_OR = "  [default: the model's own, or {}]".format
notes_and_reading = together(notes, encoding, finding)
sampling = together(
    click.option(
        "--temperature",
        type=float,
        help="0 is greedy. Higher is more random." + OWN_OR(SampleConfig.temperature),
    ),
    click.option("--top-k", type=int, help="Choose among the K likeliest tokens." + OWN_OR("all")),
    click.option(
        "--top-p", type=float, help="Choose among the likeliest that add up to P." + OWN_OR(1)
    ),
    click.option(
        "--min-p",
        type=float,
        help="Drop tokens less than P times as likely as the likeliest." + OWN_OR(0),
    ),
    click.option(
        "--repetition-penalty",
        type=float,
        help="Above 1, used tokens become less likely." + OWN_OR(1),
    ),
    click.option(
        "--frequency-penalty",
        default=0.0,
        help="Subtracted from a token's logit each time it is drawn.",
    ),
    click.option(
        "--presence-penalty",
        default=0.0,
        help="Subtracted once from the logit of a token that was drawn.",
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
    click.option(
        "--mix", metavar="W,W", help="Sample from each TEXT with these weights, not by its size."
    ),
    click.option(
        "--held-out-from",
        type=click.Choice(["end", "spread"], case_sensitive=False),
        help="Which part to hold out.  [default: spread, or the end of a lone document]",
    ),
)


sizes = together(
    click.option("--vocab-size", type=int, help="Tokens in the vocabulary."),
    click.option("--context", type=int, help="Tokens that the model sees at once."),
    click.option("--width", type=int, help="Numbers in each token's vector."),
    click.option("--mlp-width", type=int, help="Numbers inside each MLP. It follows --width."),
    click.option("--layers", type=int, help="The number of blocks."),
    click.option("--heads", type=int, help="Attention heads in each block."),
    click.option("--kv-heads", type=int, help="Key and value heads, for grouped-query attention."),
    click.option("--window", type=int, help="Tokens that the mlp preset looks back on."),
)


def stating(defaults: Mapping[str, object]) -> Callable[[click.Command], click.Command]:
    """Have --help show what a recipe takes for the options that are left out."""

    def add(command: click.Command) -> click.Command:
        for option in command.params:
            value = defaults.get(option.name or "")
            if isinstance(option, click.Option) and value is not None:
                option.help = f"{option.help}  [default: {value}]"
        return command

    return add


def training(command: Command) -> Command:
    """The options of every command that trains. Left out, they are None: the recipe decides."""
    return together(
        click.option(
            "--out", metavar="RUN", help="The run's folder.  [default: a new one in runs/]"
        ),
        click.option(
            "--resume", is_flag=True, help="Continue the run in --out, or else the newest run."
        ),
        click.option(
            "--config", metavar="FILE.toml|RUN", help="Take options from a file, or repeat a run."
        ),
        click.option(
            "--from",
            "branch_from",
            metavar="CHECKPOINT",
            help="Start a new run from this checkpoint.",
        ),
        click.option("--steps", type=int, help="The total number of updates."),
        click.option("--epochs", type=float, help="The total number of passes over the data."),
        click.option("--minutes", type=float, help="The total time to take."),
        click.option("--batch-size", type=int, help="Rows in each update."),
        click.option("--learning-rate", type=float, help="The peak learning rate."),
        click.option(
            "--warmup",
            type=int,
            metavar="STEPS",
            help="The steps over which the learning rate rises.",
        ),
        click.option(
            "--schedule",
            type=click.Choice(SCHEDULES, case_sensitive=False),
            help="How the rate decays. wsd holds it until the last 60% of the run.",
        ),
        optimizer,
        click.option("--weight-decay", type=float, help="How fast weights shrink towards 0."),
        click.option("--dropout", type=float, help="The fraction of activations to zero."),
        precision,
        click.option(
            "--held-out", type=float, help="The fraction kept for validation. 0 keeps none."
        ),
        click.option("--seed", type=int, help="The random seed for weights, batches and dropout."),
        click.option(
            "--save-every",
            type=int,
            metavar="STEPS",
            help="Also save a checkpoint at this interval.",
        ),
        click.option(
            "--eval-every", type=int, metavar="STEPS", help="Evaluate and save at this interval."
        ),
        click.option(
            "--keep", type=int, metavar="N", help="How many of the newest checkpoints to keep."
        ),
        click.option(
            "--log",
            type=click.Choice(["tensorboard"], case_sensitive=False),
            help="Also write event files in the run's folder.",
        ),
        click.option("--memory", type=float, metavar="GB", help="The memory to stay within."),
        click.option("--encoding", help="How the files are encoded.  [default: utf-8]"),
        click.option("--dry-run", is_flag=True, help="Forecast memory, disk and time, and stop."),
        click.option("--workers", default=1, metavar="N", help="Processes that share each batch."),
        as_written,
        as_json,
    )(command)
