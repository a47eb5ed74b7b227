"""`mlxgpt translate` and `mlxgpt translate train`."""

import os
from dataclasses import asdict
from typing import Any

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples, note, show, show_json, show_table
from mlxgpt.cli.training import run_command
from mlxgpt.presets import PRESETS

SMALL = PRESETS["translator"]


@options.stating(vars(SMALL.model) | vars(SMALL.training) | {"held_out": 0.02})
@click.command("train", epilog=examples("mlxgpt translate train pairs.tsv"))
@click.argument("pairs", nargs=-1)
@click.option("--preset", metavar="NAME", help="translator (the default) or transformer-base.")
@options.training
@options.columns
@click.option("--vocab-size", type=int, help="Tokens in the vocabulary that both languages share.")
@click.option("--context", type=int, help="The most tokens in a sentence.")
@click.option("--width", type=int, help="Numbers in each token's vector.")
@click.option("--mlp-width", type=int, help="Numbers inside each MLP. It follows --width.")
@click.option("--layers", type=int, help="Blocks in the encoder, and as many in the decoder.")
@click.option("--heads", type=int, help="Heads in each attention.")
def train(pairs: tuple[str, ...], **settings: Any) -> None:
    """Train a translator from scratch.

    PAIRS is TSV, CSV or JSON Lines files with the columns `source` and `target`, or with just
    those two and no header. Options that are left out follow the preset.
    """
    run_command("translate train", pairs, settings, lambda run: "translate --model {} SENTENCE")


class TranslateOrTrain(click.Command):
    """A click group would take any sentence for the name of a subcommand."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        if args[:1] == ["train"]:
            return train.make_context(f"{info_name} train", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command(
    "translate",
    cls=TranslateOrTrain,
    epilog=examples('mlxgpt translate "私の猫は魚が好きです。" --attention'),
)
@click.argument("sentences", nargs=-1)
@click.option("--file", metavar="FILE", help="Translate each line, or a table's `source` column.")
@options.model
@click.option("--beam", default=4, help="The beam width. 1 is greedy.")
@click.option("--attention", is_flag=True, help="Show where in the source each token looked.")
@options.encoding
@options.as_written
@options.as_json
def command(
    sentences: tuple[str, ...],
    file: str | None,
    model: str | None,
    beam: int,
    attention: bool,
    encoding: str,
    as_json: bool,
) -> None:
    """Translate sentences, or train a translator.

    It translates each argument, or else each line of --file or of standard input.

    \b
    To make a translator:        mlxgpt translate train PAIRS...
    To see that one's options:   mlxgpt translate train --help
    To translate the word train: mlxgpt translate -- train
    """
    if sentences and file:
        raise click.UsageError("Give sentences or --file, not both.")
    from mlxgpt.api.translate import read_sources, source_attention, translations, translator_of
    from mlxgpt.lens.labels import TokenLabels
    from mlxgpt.loading import loaded

    translator = loaded(model, note, made_by="translate train")
    context, labels = translator_of(translator).config.context, TokenLabels(translator.tokenizer)
    if not sentences and not file and os.isatty(0):
        note("Type one sentence on each line, and then Ctrl-D.")
    lines = sentences or read_sources(file or "-", encoding, note)
    reports = []
    for number, translation in enumerate(translations(translator, lines, beam), 1):
        reports.append(report := asdict(translation))
        if len(translation.ids) == context:
            note(f"Translation {number:,} had not ended after {context:,} tokens, and was cut.")
        if attention:
            report["attention"] = {
                "source": labels.in_context(translation.source_ids),
                "target": labels.in_context(translation.ids),
                "weights": source_attention(translator, translation).tolist(),
            }
        if not as_json:
            show(translation.text)
            if attention and translation.ids:
                show_attention(**report["attention"])
    if as_json:
        text = "\n".join(report["text"] for report in reports)
        show_json({"text": text, "step": translator.step, "translations": reports})


def show_attention(source: list[str], target: list[str], weights: list[list[float]]) -> None:
    """A row for each token written, in percent, with a star at the source token it used most."""
    rows = [
        [token, *(f"{'*' if fraction == max(row) else ''}{100 * fraction:.0f}" for fraction in row)]
        for token, row in zip(target, weights, strict=True)
    ]
    show("")
    show_table(["%", *source], rows, "<" + ">" * len(source))
    show("")
