"""What `chat` and `serve` share for --notes: opening them, and showing sources."""

from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from mlxgpt.cli.progress import Display
from mlxgpt.cli.terminal import place_of
from mlxgpt.messages import Notify
from mlxgpt.records import Json

if TYPE_CHECKING:
    from mlxgpt.api.notes import Notes

READING = ("encoding", "encoding_of", "include", "exclude", "verbatim")


def notes_in(settings: dict[str, Any]) -> "Notes | None":
    """Takes --notes, and the options that say how they are read, out of the settings."""
    from mlxgpt.api.notes import Notes

    paths, reading = settings.pop("notes"), {name: settings.pop(name) for name in READING}
    for name in () if paths else READING:
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} needs --notes.")
    if not paths:
        return None
    with Display() as display:
        return Notes(
            *paths,
            **reading,
            note=display.line,
            progress=lambda done: display.status(done, "of the notes indexed"),
        )


def show_sources(sources: list[Json], answer: str, show: Notify) -> None:
    from mlxgpt.retrieval.passages import on_one_line
    from mlxgpt.retrieval.prompt import SAYS_NOT_IN_NOTES

    if sources:
        show("\nThe nearest passages:" if SAYS_NOT_IN_NOTES.search(answer) else "\nSources:")
    for number, source in enumerate(sources, 1):
        where = place_of(source)
        show(f"[{number}] {where}{f' ({heading})' if (heading := source['heading']) else ''}")
        show(f"    {on_one_line(source['text'])}")
