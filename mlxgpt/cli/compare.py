"""`mlxgpt compare`."""

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples, note, show_json, show_table
from mlxgpt.messages import first_few, settings_in_words

FORMS = {"bits_per_byte": "{:.3f}", "loss": "{:.3f}", "accuracy": "{:.1%}", "reward": "{:.3f}"}


@click.command(
    "compare", epilog=examples("mlxgpt compare runs/mini-1 runs/modern-1 --plot curves.png")
)
@click.argument("folders", metavar="RUN...", nargs=-1)
@click.option("--plot", metavar="FILE", help="Draw the curves in a .png, .svg or .pdf file.")
@click.option(
    "--against",
    type=click.Choice(["steps", "tokens", "time"], case_sensitive=False),
    default="steps",
    help="The plot's horizontal axis.",
)
@options.as_json
def command(folders: tuple[str, ...], plot: str | None, against: str, as_json: bool) -> None:
    """Compare runs' best held-out scores.

    Runs that differ only by seed become a mean ± a standard deviation. A folder of runs stands for
    all of them, and ./runs is the default.
    """
    from mlxgpt.api.runs import compared

    runs, groups = compared(folders, plot, against, note)
    if as_json:
        show_json({"runs": [vars(run) for run in runs], "groups": [vars(g) for g in groups]})
    else:
        scores = [name for name in FORMS if any(name in group.means for group in groups)]
        rows = [
            (
                first_few([run.name for run in group.runs]),
                ",".join(map(str, group.seeds)),
                *(
                    " ± ".join(
                        FORMS[name].format(by[name])
                        for by in (group.means, group.spreads)
                        if name in by
                    )
                    for name in scores
                ),
                settings_in_words(group.settings) or "-",  # last, as it can be long
            )
            for group in groups
        ]
        header = ("runs", "seeds", *(name.replace("_", " ") for name in scores), "settings")
        show_table(header, rows, "<" * len(header))
    if plot:
        note(f"Drew the curves in {plot}.")
