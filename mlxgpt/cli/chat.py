"""`mlxgpt chat`."""

import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import click

from mlxgpt.cli import options
from mlxgpt.cli.notes import READING, notes_in, show_sources
from mlxgpt.cli.terminal import examples, note, printable, read_text, show, show_json
from mlxgpt.config import REPLY_TOKENS, SampleConfig
from mlxgpt.errors import MlxgptError
from tokenizer import TokenizerError

if TYPE_CHECKING:
    from mlxgpt.generation.chat import Chat

HELP = "/reset starts again, Ctrl-C stops a reply, Ctrl-D ends, and a \\ continues a line."


@click.command(
    "chat",
    epilog=examples("mlxgpt chat --model HuggingFaceTB/SmolLM2-135M-Instruct --notes notes/"),
)
@options.model
@options.bits
@options.notes_and_reading
@click.option("--system", help="The system message.  [default: the template's own, if any]")
@click.option("--prompt", help="Reply to this, or to standard input for -, and exit.")
@click.option(
    "--max-tokens",
    type=int,
    help=f"The most tokens in a reply.  [default: {REPLY_TOKENS}, or more if it thinks]",
)
@click.option(
    "--think/--no-think",
    default=None,
    help="Whether a model that reasons thinks first.  [default: as its template says]",
)
@options.schema
@options.sampling
@options.as_written
@options.as_json
def command(
    model: str | None,
    bits: int | None,
    system: str | None,
    prompt: str | None,
    think: bool | None,
    schema: dict[str, Any] | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Talk to a model that has learned conversations, or ask it about your --notes."""
    reading = {name: settings.pop(name) for name in ("notes", *READING)}
    SampleConfig(**{name: value for name, value in settings.items() if value is not None})
    settings |= {"think": think, "schema": schema}
    if as_json and prompt is None:
        raise click.UsageError("--json is for one turn. Give the message with --prompt.")
    from mlxgpt.generation.chat import Chat
    from mlxgpt.loading import load
    from mlxgpt.retrieval.chat import ChatWithNotes

    prompt = read_text("-", "utf-8") if prompt == "-" else prompt
    notes, loaded = notes_in(reading), load(model, note=note, bits=bits)
    chat = ChatWithNotes(loaded, notes, system, note) if notes else Chat(loaded, system, note)
    if loaded.details.notes_prompt and not notes:
        note("This model was trained to answer from notes. Name some with --notes.")
    if prompt is not None and as_json:
        reply_as_json(chat, prompt, settings, loaded.step, bool(notes))
    elif prompt is not None:
        reply(chat, prompt, settings)
    else:
        converse(chat, loaded.name, settings)


def reply_as_json(
    chat: "Chat", text: str, settings: dict[str, Any], step: int | None, cites: bool
) -> None:
    try:
        chat.send(text, **settings)
    finally:  # A reply that was cut off short of its schema is shown before the error.
        if chat.finish_reason in ("stop", "length"):
            ended = {"reasoning": chat.reasoning, "finish_reason": chat.finish_reason}
            cited = {"sources": chat.sources} if cites else {}
            show_json({"text": chat.messages[-1]["content"], **ended, "step": step, **cited})


def reply(chat: "Chat", text: str, settings: dict[str, Any]) -> None:
    """Thinking goes to standard error, so that a pipe gets only the reply."""
    parts = chat.stream_parts(text, **settings)
    thinking = ended = False
    try:
        with closing(parts):
            for part in parts:
                # The last part ends the line, because a note about the reply may come next.
                ended = chat.finish_reason is not None
                if part.reasoning:
                    click.secho(printable(part.reasoning), nl=False, err=True, dim=True)
                    thinking = True
                if thinking and (part.content or ended):
                    note("\n")
                    thinking = False
                show(part.content, end="\n" if ended else "")
    finally:
        if not ended:
            show("")
    # A pipe that expects JSON gets nothing else.
    show_sources(chat.sources, chat.messages[-1]["content"], note if settings["schema"] else show)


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
            show("", end="\n" if typing else "")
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
