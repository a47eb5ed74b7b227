"""`mlxgpt inspect`: one question about a model's insides, answered in the terminal."""

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from mlxgpt.cli import inspect_views as views
from mlxgpt.cli import options, why_views
from mlxgpt.cli.terminal import examples, note, show_json
from mlxgpt.cli.tokenizer import choose, tokenizer_file
from mlxgpt.records import Json

if TYPE_CHECKING:
    from mlxgpt.tools.inspection import Inspection

Ask = Callable[[], "Inspection"]
SUM = re.compile(r"(.+?)\s*[-−－]\s*(.+?)\s*[+＋]\s*(.+)")

prompt_option = click.option("--prompt", required=True, help="The text that the model reads.")
exact_option = click.option(
    "--exact", is_flag=True, help="Take words as typed, without trying a space beside them."
)


word_options = options.together(
    click.option("--expect", metavar="WORD", help="The next word.  [default: the likeliest]"),
    click.option(
        "--rather-than",
        metavar="WORD",
        help="The word to compare it with.  [default: the likeliest other token]",
    ),
    exact_option,
)


def top_option(
    default: int, things: str = "tokens"
) -> Callable[[options.Command], options.Command]:
    kind = click.IntRange(min=1)
    return click.option("--top", type=kind, default=default, help=f"How many {things} to list.")


def shown_by(view: Callable[[Json], None]) -> Callable[[Callable[..., Json]], Callable[..., None]]:
    """Add --model and --json to a question, and print its answer."""

    def decorate(question: Callable[..., Json]) -> Callable[..., None]:
        @functools.wraps(question)
        def run(as_json: bool, **given: Any) -> None:
            (show_json if as_json else view)(question(**given))

        return options.model(options.as_json(run))

    return decorate


def asked_of_model(view: Callable[[Json], None]) -> Callable[[Callable[..., Json]], Any]:
    """Likewise, with --bits. The question gets a function that opens the model."""

    def decorate(question: Callable[..., Json]) -> Any:
        @functools.wraps(question)
        def run(model: str | None, bits: int | None, **given: Any) -> Json:
            from mlxgpt.tools.inspection import Inspection

            return question(lambda: Inspection(model, note, bits), **given)

        return shown_by(view)(options.bits(run))

    return decorate


@click.group(epilog=examples('mlxgpt inspect next --prompt "To be, or not to"'))
def command() -> None:
    """Look inside a model, and ask why it chose a word."""


@command.command(epilog=examples('mlxgpt inspect tokens --prompt "banana bandana"'))
@prompt_option
@tokenizer_file
@shown_by(views.tokens)
def tokens(model: str | None, prompt: str, path: str | None) -> Json:
    """Split a prompt, and show the merges that built each token."""
    from mlxgpt.lens.labels import TokenLabels
    from mlxgpt.lens.tokens import describe_token

    labels = TokenLabels(choose(path, model))
    ids = labels.tokenizer.encode(prompt)
    split = [describe_token(labels, ids, position) for position in range(len(ids))]
    return {"text": prompt, "ids": ids, "tokens": len(ids), "split": split}


@command.command("next", epilog=examples('mlxgpt inspect next --prompt "To be, or not to" --top 5'))
@prompt_option
@click.option(
    "--temperature", type=float, multiple=True, default=(0.5, 1, 2), help="May be repeated."
)
@top_option(10)
@asked_of_model(views.next_token)
def next_token(ask: Ask, prompt: str, temperature: tuple[float, ...], top: int) -> Json:
    """List the likeliest next tokens, at several temperatures."""
    return ask().next(prompt, temperature, top)


@command.command(epilog=examples('mlxgpt inspect attention --prompt "To be, or not to" --layer 2'))
@prompt_option
@click.option("--layer", type=int, help="Counted from 1.  [default: the first with attention]")
@click.option("--head", default=1, help="Counted from 1.")
@asked_of_model(views.attention)
def attention(ask: Ask, prompt: str, layer: int | None, head: int) -> Json:
    """Draw one head's attention as a heat map."""
    return ask().attention(prompt, layer, head)


@command.command(epilog=examples('mlxgpt inspect layers --prompt "To be, or not to"'))
@click.option(
    "--prompt", required=True, multiple=True, help="Repeat it to compare a word in two contexts."
)
@click.option("--word", help="The word to follow.  [default: each prompt's last token]")
@top_option(3)
@asked_of_model(views.layers)
def layers(ask: Ask, prompt: tuple[str, ...], word: str | None, top: int) -> Json:
    """Follow a token through the layers: what each would predict."""
    return ask().layers(prompt, word, top)


@command.command(epilog=examples("mlxgpt inspect neighbours would"))
@click.argument("word")
@top_option(10)
@exact_option
@asked_of_model(views.neighbours)
def neighbours(ask: Ask, word: str, top: int, exact: bool) -> Json:
    """List the tokens whose embeddings are nearest a word's."""
    return ask().neighbours(word, top, exact)


@command.command(epilog=examples("mlxgpt inspect analogy king man woman --expect queen"))
@click.argument("words", metavar="A B C", nargs=-1, required=True)
@click.option("--expect", metavar="WORD", help="Say where this answer ranks.")
@top_option(10)
@exact_option
@asked_of_model(views.analogy)
def analogy(ask: Ask, words: tuple[str, ...], expect: str | None, top: int, exact: bool) -> Json:
    """List the tokens nearest A − B + C, as in: king man woman."""
    if len(words) != 3:
        if not (written_out := SUM.fullmatch(" ".join(words))):
            raise click.UsageError("Give three words, such as: king man woman")
        words = written_out.groups()
    return ask().analogy(words, expect, top, exact)


@command.command(epilog=examples("mlxgpt inspect direction cats cat dog dogs"))
@click.argument("words", metavar="A B WORD...", nargs=-1, required=True)
@exact_option
@asked_of_model(views.direction)
def direction(ask: Ask, words: tuple[str, ...], exact: bool) -> Json:
    """Measure words along A − B, as in: cats cat dog dogs."""
    if words[1:2] in (("-",), ("−",)):
        words = (words[0], *words[2:])
    if len(words) < 3:
        raise click.UsageError("Give two words for the direction, then others: cats cat dog dogs")
    return ask().direction(words, exact)


@command.command(
    epilog=examples('mlxgpt inspect heads --prompt "To be, or not to" --expect be --rather-than go')
)
@prompt_option
@word_options
@asked_of_model(why_views.heads)
def heads(ask: Ask, prompt: str, **words: Any) -> Json:
    """Rank the attention heads by what they do for one word rather than another."""
    from mlxgpt.tools.attribution import Words, heads_report

    return heads_report(ask(), prompt, Words(**words))


@command.command(
    epilog=examples('mlxgpt inspect patch --prompt "Give it to him" --prompt "Give it to her"')
)
@click.option(
    "--prompt", required=True, multiple=True, help="Give two, with the same number of tokens."
)
@word_options
@asked_of_model(why_views.patch)
def patch(ask: Ask, prompt: tuple[str, ...], **words: Any) -> Json:
    """Show where the difference between two prompts travels."""
    from mlxgpt.tools.attribution import Words, patch_report

    if len(prompt) != 2:
        raise click.UsageError("Give --prompt twice, with texts that differ in a word or two.")
    return patch_report(ask(), prompt, Words(**words))


@command.command(
    epilog=examples('mlxgpt inspect source --prompt "Before we proceed any further, hear me"')
)
@click.option("--prompt", required=True, help="The text to look for, such as a model's sample.")
@top_option(5, "passages")
@shown_by(why_views.source)
def source(model: str | None, prompt: str, top: int) -> Json:
    """Find the longest passages of a text that occur in the training data."""
    from mlxgpt.api.inspect import inspect_source

    return inspect_source(model, prompt, top=top, note=note)
