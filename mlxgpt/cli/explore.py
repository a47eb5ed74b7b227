"""`mlxgpt explore`."""

from contextlib import suppress
from pathlib import Path

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import note, show
from mlxgpt.messages import size_in_words


@click.command("explore")
@options.model
@options.bits
@click.option("--prompt", help="The text to begin with.  [default: the training text's opening]")
@click.option(
    "--save",
    metavar="FILE.html",
    type=options.UserPath(path_type=Path),
    help="Write a page for this prompt that works without mlxgpt, and serve nothing.",
)
@click.option(
    "--port", type=click.IntRange(0, 65_535), help="Where to listen.  [default: any that is free]"
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def command(
    model: str | None,
    bits: int | None,
    prompt: str | None,
    save: Path | None,
    port: int | None,
    no_browser: bool,
) -> None:
    """Follow a prompt through a model, in the browser."""
    from mlxgpt.explorer.page import require_replaceable, save_page
    from mlxgpt.explorer.questions import checked_text
    from mlxgpt.explorer.server import Server
    from mlxgpt.explorer.source import Explored

    checked_text(prompt or "")
    if save:
        require_replaceable(save)
        save_page(Explored(model, prompt, note, bits), save)
        show(f"Saved {save} ({size_in_words(save.stat().st_size)}). Any browser can open it.")
        return
    with (
        Server(Explored(model, prompt, note, bits), port or 0) as server,
        suppress(KeyboardInterrupt),
    ):
        show(server.url)
        note("The explorer is running, for this machine only. Ctrl-C ends it.")
        if not no_browser:
            click.launch(server.url)
        server.serve_forever()
