"""What reaches the terminal: results on standard output, notes on standard error."""

import io
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from mlxgpt.messages import Caution
from mlxgpt.paths import writing

# Control characters but tab and line end, marks that reorder text, and lone surrogates.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A spreadsheet drops a cell's opening quote, and runs what then starts with one of these signs.
FORMULA = re.compile(r'["\s]*(?![+-][\d.]*$)[=+\-@＝＋－＠]')


def prepare_streams() -> None:
    """Discard what goes to a closed stream, and escape characters that its encoding lacks."""
    # Otherwise a file would get a closed stream's number, and MLX takes number 0 for a failure.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        if isinstance(output := getattr(sys, name), io.TextIOWrapper):
            output.reconfigure(errors="backslashreplace")


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey instead of showing."""
    return UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def spreadsheet_cell(text: str) -> str:
    """On one line, and with an apostrophe before what a spreadsheet would take for a formula."""
    cell = " ".join(text.split())
    return f"'{cell}" if FORMULA.match(cell) else cell


def emit(output: str | bytes) -> None:
    try:
        click.echo(output, nl=False)
    except BrokenPipeError:
        raise
    except OSError:
        with writing("standard output", "send it elsewhere"):
            raise


def show(text: str, *, end: str = "\n") -> None:
    """Print a result."""
    emit(printable(text) + end)


def as_line(text: str) -> str:
    return printable(f"Warning: {text}" if isinstance(text, Caution) else text)


def note(text: str) -> None:
    """Print progress or advice, which stays out of a pipe."""
    click.echo(as_line(text), err=True)


def show_json(report: Mapping[str, Any]) -> None:
    """Print one object. Other scripts stay readable; control characters are escaped."""
    # An encoding other than UTF-8 may lack a character, and only JSON's own escapes stay JSON.
    text = json.dumps(report, ensure_ascii=sys.stdout.encoding.lower() != "utf-8", default=str)
    show(UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> None:
    """Print columns, each aligned as its character of `align` says: `<` left or `>` right."""
    from rich.cells import cell_len  # Japanese characters take two cells.

    lines = [[printable(str(cell)) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for cell, width, side in zip(line, widths, align, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if side == "<" else padding + cell)
        show("  ".join(cells).rstrip())


def read_text(path: str, encoding: str) -> str:
    """A file's text as training would see it."""
    from mlxgpt.data import files

    if path == files.STANDARD_INPUT and os.isatty(0):
        note("Reading standard input. End it with Ctrl-D.")
    with files.open_text(path, encoding) as text:
        return text.read()


def place_of(passage: Mapping[str, Any]) -> str:
    """Such as "notes.md, line 12"."""
    places = [f"{unit} {passage[unit]}" for unit in ("line", "page") if passage.get(unit)]
    return ", ".join([passage["file"] or "the training data", *places])


def examples(*commands: str) -> str:
    """The end of a command's help. click does not wrap a paragraph that starts with \\b."""
    title = "Examples:" if len(commands) > 1 else "Example:"
    return "\n".join(["\b", title, *(f"  {command}" for command in commands)])
