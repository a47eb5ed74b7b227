"""`mlxgpt explore`."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples, note, show
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import size_in_words


@click.command(
    "explore",
    epilog=examples("mlxgpt explore", 'mlxgpt explore --prompt "To be, or not" --save lesson.html'),
)
@options.model
@options.bits
@click.option(
    "--prompt", help="The text to begin with.  [default: when served, the training text's opening]"
)
@click.option(
    "--save",
    metavar="FILE.html",
    type=options.UserPath(path_type=Path),
    help="Write a page for this prompt that works without mlxgpt, and serve nothing.",
)
@click.option(
    "--with-text",
    is_flag=True,
    help="Let the saved page hold training text: its opening, samples and all of the vocabulary.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    help="The port to listen on.  [default: any that is free]",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def command(
    model: str | None,
    bits: int | None,
    prompt: str | None,
    save: Path | None,
    with_text: bool,
    port: int | None,
    no_browser: bool,
) -> None:
    """Follow a prompt through a model, in the browser."""
    from mlxgpt.explorer.page import require_replaceable, save_page
    from mlxgpt.explorer.questions import LONGEST_TEXT
    from mlxgpt.explorer.server import ADDRESS, ExplorerServer
    from mlxgpt.explorer.source import Explored
    from mlxgpt.web import listen
    from tokenizer.errors import utf8

    if len(prompt or "") > LONGEST_TEXT:
        raise MlxgptError(f"Give a prompt of at most {LONGEST_TEXT:,} characters.")
    utf8(prompt or "")
    if save:
        require_replaceable(save)
        save_page(Explored(model, prompt, note, bits, with_text), save)
        show(f"Saved {save} ({size_in_words(save.stat().st_size)}). Any browser can open it.")
        if not with_text:
            note("It leaves out samples, and words learned from your text. --with-text adds them.")
        return
    if with_text:
        raise click.UsageError("--with-text is for --save. The served page shows everything.")
    with suppress(KeyboardInterrupt), listen(ADDRESS, port or 0) as listener, ExitStack() as later:
        server = ExplorerServer(Explored(model, prompt, note, bits), listener)
        later.enter_context(server.running())
        show(server.url)
        note("The explorer is running, on this machine only. Ctrl-C ends it.")
        if not no_browser:
            later.enter_context(opened_in_browser(server.url))
        server.work()


@contextmanager
def opened_in_browser(url: str) -> Iterator[None]:
    """The token stays out of the browser's arguments, which other users can list."""
    if sys.platform == "darwin":
        import webbrowser

        webbrowser.open(url)  # It writes the address to osascript's standard input.
        yield
    else:
        with tempfile.NamedTemporaryFile("w", suffix=".html") as file:  # for its owner alone
            file.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={url}">')
            file.flush()
            click.launch(Path(file.name).as_uri())
            yield
