"""The `mlxgpt` command: finds subcommands, and turns expected failures into plain messages."""

import importlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from mlxgpt.backend.missing import explaining_missing_mlx
from mlxgpt.cli.terminal import examples, prepare_streams, printable
from mlxgpt.errors import MlxgptError, MlxgptWarning
from mlxgpt.version import __version__
from tokenizer import TokenizerError

# Each is a module of this package that holds a click command named `command`.
COMMANDS = (
    "train",
    "sample",
    "chat",
    "data",
    "eval",
    "runs",
    "compare",
    "finetune",
    "reinforce",
    "classify",
    "translate",
    "export",
    "serve",
    "inspect",
    "explore",
    "tokenizer",
    "info",
    "check",
    "bench",
)


class Commands(click.Group):
    """Imports only the subcommand that is asked for, so that each one starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return importlib.import_module(f"mlxgpt.cli.{name}").command if name in COMMANDS else None

    def main(self, *args: Any, **kwargs: Any) -> Any:
        prepare_streams()
        return super().main(*args, **kwargs)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with plain_messages():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with plain_messages(), explaining_missing_mlx(), warnings.catch_warnings():
            warnings.simplefilter("ignore", MlxgptWarning)  # The commands print them as notes.
            return super().invoke(ctx)


@contextmanager
def plain_messages() -> Iterator[None]:
    try:
        yield
    except click.ClickException as error:
        vars(error).update(message=printable(error.message))  # It may quote what was typed.
        raise
    except BrokenPipeError:
        raise  # The reader has left, as `head` does. click ends quietly.
    except (MlxgptError, TokenizerError) as error:
        raise click.ClickException(printable(str(error))) from error
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        raise click.ClickException(printable(cause)) from error


@click.group(
    cls=Commands,
    context_settings={"show_default": True, "max_content_width": 100},
    epilog=examples("mlxgpt train", 'mlxgpt sample --prompt "First Citizen:"'),
)
@click.version_option(__version__, prog_name="mlxgpt")
def main() -> None:
    """Train a GPT on your own text, see how it works inside, and take it anywhere."""
