"""`mlxgpt chat`."""

import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import note, read_text, show, show_json
from mlxgpt.config import REPLY_TOKENS, SampleConfig
from mlxgpt.errors import MlxgptError
from tokenizer import TokenizerError

if TYPE_CHECKING:
    from mlxgpt.generation.chat import Chat

HELP = "/reset starts again, Ctrl-C stops a reply, Ctrl-D ends, and a \\ continues a line."


@click.command("chat")
@options.model
@options.bits
@click.option("--system", help="The system message.  [default: the template's own, if any]")
@click.option("--prompt", help="Reply to this, or to standard input for -, and exit.")
@click.option("--max-tokens", default=REPLY_TOKENS, help="The most tokens in a reply.")
@options.sampling
@options.as_written
@options.as_json
def command(
    model: str | None,
    bits: int | None,
    system: str | None,
    prompt: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Talk to a model that has learned conversations."""
    SampleConfig(**settings)
    if as_json and prompt is None:
        raise click.UsageError("--json is for one turn. Give the message with --prompt.")
    from mlxgpt.generation.chat import Chat
    from mlxgpt.loading import load

    prompt = read_text("-", "utf-8") if prompt == "-" else prompt
    loaded = load(model, note=note, bits=bits)
    chat = Chat(loaded, system, note)
    if prompt is not None and as_json:
        show_json({"text": chat.send(prompt, **settings), "step": loaded.step})
    elif prompt is not None:
        reply(chat, prompt, settings)
    else:
        converse(chat, loaded.name, settings)


def reply(chat: "Chat", text: str, settings: dict[str, Any]) -> None:
    pieces: Any = chat.stream(text, **settings)
    try:
        with closing(pieces):
            for piece in pieces:
                show(piece, end="")
    finally:
        show("")


def converse(chat: "Chat", name: str, settings: dict[str, Any]) -> None:
    typing = sys.stdin is not None and sys.stdin.isatty()
    if typing:
        with suppress(ImportError):
            import readline  # noqa: F401  (with it, `input` has line editing and a history)
        note(f"Talking to {name}.\n{HELP}")
    for text in messages_typed(typing):
        word = text.strip().lower()
        if word in ("/exit", "/quit"):
            return
        if word == "/reset":
            chat.reset()
            note("The conversation starts again.")
        elif word.startswith("/") and word[1:].isalpha():
            note(HELP)
        elif word:
            try:
                reply(chat, text, settings)
            except KeyboardInterrupt:
                if not typing:
                    raise
            except (MlxgptError, TokenizerError) as error:
                if not typing:
                    raise
                note(str(error))


def messages_typed(typing: bool) -> Iterator[str]:
    lines: list[str] = []
    while sys.stdin is not None:
        try:
            line = (
                input(("… " if lines else "> ") * typing).removesuffix("\r").removeprefix("\ufeff")
            )
        except EOFError:
            show("", end="\n" * typing)
            break
        except KeyboardInterrupt:  # At a terminal it clears the line, as in a shell.
            if not typing:
                raise
            show("")
            lines = []
            continue
        lines.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield "\n".join(lines)
            lines = []
    yield "\n".join(lines)
