"""`mlxgpt serve`."""

from contextlib import suppress
from typing import Any

import click

from mlxgpt.cli import options
from mlxgpt.cli.notes import notes_in
from mlxgpt.cli.terminal import examples, note, show


@click.command(
    "serve",
    epilog=examples("mlxgpt serve --model HuggingFaceTB/SmolLM2-135M-Instruct --port 8000"),
)
@options.model
@options.bits
@options.notes_and_reading
@click.option("--host", default="127.0.0.1", help="The address. Any but loopback needs --api-key.")
@click.option(
    "--port", type=click.IntRange(0, 65_535), default=8000, help="The port. 0 picks a free one."
)
@click.option(
    "--api-key",
    envvar="MLXGPT_API_KEY",
    show_envvar=True,
    help="What clients must send as their key.",
)
@click.option(
    "--allow-origin",
    metavar="ORIGIN",
    multiple=True,
    help="Answer this web page or desktop app too, such as http://localhost:3000. Repeatable.",
)
def command(model: str | None, **settings: Any) -> None:
    """Serve a model through OpenAI's API for completions, chat and embeddings."""
    from mlxgpt.api.serve import serve

    def ready(url: str) -> None:
        show(url)
        note("Give that as the base URL of an OpenAI client. Ctrl-C ends the server.")

    with suppress(KeyboardInterrupt):
        notes = notes_in(settings)
        serve(model, on_ready=ready, note=note, notes=notes, **settings)
