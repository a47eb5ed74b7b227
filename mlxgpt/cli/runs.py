"""`mlxgpt runs`."""

from typing import TYPE_CHECKING

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples, note, show_json, show_table
from mlxgpt.messages import settings_in_words

if TYPE_CHECKING:
    from mlxgpt.tools.listing import RunSummary


@click.command("runs", epilog=examples("mlxgpt runs"))
@click.argument("folder", default="runs")
@options.as_json
def command(folder: str, as_json: bool) -> None:
    """List the runs in ./runs, or in FOLDER, with the settings that differ among them."""
    from mlxgpt.api.runs import runs
    from mlxgpt.tools.listing import data_in_words, differing

    found = runs(folder)
    names = differing(found)
    if as_json:
        show_json({"runs": [vars(run) for run in found], "differing": names})
        return
    if not found:
        note(f"There is no run in {folder} yet. `mlxgpt train` makes one.")
        return
    rows = [
        (
            run.run,
            (run.date or "")[:16],
            run.command or "",
            data_in_words(run),
            run.state,
            "" if run.step is None else f"{run.step:,}",
            score_in_words(run),
            settings_in_words({name: run.settings.get(name) for name in names}),
        )
        for run in found
    ]
    header = (
        "run",
        "date",
        "command",
        "data",
        "state",
        "step",
        "best",
        "settings" if names else "",
    )
    show_table(header, rows, "<<<<<>><")
    for run in found:
        if run.problem:
            note(run.problem)


def score_in_words(run: "RunSummary") -> str:
    forms = {
        "{:.3f} bits/byte": run.bits_per_byte,
        "{:.1%} right": run.accuracy,
        "{:.3f} loss": run.loss,
        "{:.3f} reward": run.reward,
    }
    return next((form.format(score) for form, score in forms.items() if score is not None), "")
