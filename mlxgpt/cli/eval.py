"""`mlxgpt eval`."""

import math
from typing import Any

import click
from click.core import ParameterSource

from mlxgpt.cli import options
from mlxgpt.cli.progress import Display, label_lines, sources_in_words
from mlxgpt.cli.terminal import note, show, show_json, spreadsheet_cell

FINDING = ("include", "exclude", "encoding_of", "verbatim", "label_folders")
FOR_TEXT = ("text", "each", "context", "stride", "text_field", *FINDING)
FOR_TASK = ("shots", "shots_from", "description", "template", "labels", "limit", "seed")


def by_label(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("Give a label and its words, such as 0=negative.")
    return dict(pair.split("=", 1) for pair in given)


@click.command("eval")
@click.argument("text", nargs=-1)
@options.model
@options.bits
@click.option("--context", type=int, help="Tokens in each window.  [default: as in training]")
@click.option("--stride", type=int, help="Also score in windows that start this many tokens apart.")
@click.option("--each", is_flag=True, help="Score each line or row of TEXT by itself.")
@options.text_field
@options.columns
@options.label_folders
@options.finding
@click.option("--task", metavar="FILE", help="Questions to put to the model, in place of TEXT.")
@click.option("--shots", default=0, help="Solved examples to show before each question.")
@click.option("--shots-from", metavar="FILE", help="Where to draw them.  [default: the task]")
@click.option(
    "--description", default="", callback=options.with_line_ends, help="Opens every prompt."
)
@click.option(
    "--template",
    default="{text}",
    callback=options.with_line_ends,
    help="How a question is put, such as 'Review: {text}\\nSentiment:'.",
)
@click.option(
    "--label",
    "labels",
    metavar="LABEL=WORDS",
    multiple=True,
    callback=by_label,
    help="How a label is written, such as 0=negative. Give it for each one.",
)
@click.option("--limit", type=int, metavar="ROWS", help="Ask only the first questions.")
@click.option("--seed", default=0, help="Decides which examples are shown.")
@options.encoding
@options.as_written
@options.as_json
def command(
    model: str | None, bits: int | None, task: str | None, as_json: bool, **given: Any
) -> None:
    """Score a model on what it held out, on TEXT, or on a task.

    A task is a table. Rows of text alone ask for the last word; prompt and completion ask for
    the completion; text and label, or text, choices and answer, are multiple choice.
    """
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in (FOR_TASK if task is None else FOR_TEXT):
            if context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
                fault = "needs" if task is None else "does not go with"
                raise click.UsageError(f"{option.get_error_hint(context)} {fault} --task.")
            del given[option.name]
    from mlxgpt.api.evaluate import evaluate
    from mlxgpt.api.tasks import evaluate_task
    from mlxgpt.loading import load

    if each := given.pop("each", False):
        unused = [name for name in ("context", "stride", *FINDING) if given[name] not in (None, ())]
        if unused or given["text_field"] or not given["text"]:
            raise click.UsageError(
                "--each takes files of lines or tables, with --columns and --encoding only."
            )
    given["columns"] = given["columns"] or ""
    loaded = load(model, note=note, bits=bits)
    note(f"Scoring {loaded.name}.")
    if each:
        show_each(loaded, given["text"], given["encoding"], given["columns"], as_json)
        return
    if task is None:
        scores = evaluate(loaded, *given.pop("text"), note=note, **given)
    else:
        with Display() as display:
            given["progress"] = lambda fraction: display.status(fraction, "of the task")
            scores = evaluate_task(loaded, task, note=display.line, **given)
    if as_json:
        show_json(scores | {"step": loaded.step})
    else:
        show(accuracy_in_words(scores) if "accuracy" in scores else loss_in_words(scores))
        for line in label_lines(scores):
            show(line)


def show_each(
    model: Any, files: tuple[str, ...], encoding: str, columns: str, as_json: bool
) -> None:
    from mlxgpt.api.classify import read_texts

    texts = [
        row["text"] for file in files for row in read_texts(file, encoding, note, columns).rows
    ]
    rows = [
        {
            "text": score.text,
            "log_prob": score.log_prob,
            "tokens": len(score.ids),
            "bits_per_byte": -score.log_prob / math.log(2) / len(score.text.encode()),
        }
        for score in model.score(texts)
    ]
    if as_json:
        show_json({"texts": rows, "step": model.step})
        return
    note("log-probability, tokens, bits per byte, text")
    for row in rows:
        show(
            "{log_prob:.3f}\t{tokens}\t{bits_per_byte:.3f}\t".format(**row)
            + spreadsheet_cell(row["text"])
        )


def accuracy_in_words(scores: dict[str, float]) -> str:
    words = (
        f"Accuracy {scores['accuracy']:.1%} ± {scores['standard_error']:.1%} (standard error): "
        f"{scores['correct']:,} of {scores['rows']:,}"
    )
    if "perplexity" in scores:
        words += f"; perplexity {scores['perplexity']:,.2f} for each answer"
    return words


def loss_in_words(scores: dict[str, float]) -> str:
    if "ranked_right" in scores:
        return f"{scores['ranked_right']:.1%} of {scores['rows']:,} pairs are ranked right."
    words = (
        f"loss {scores['loss']:.4f} and perplexity {scores['perplexity']:,.2f} "
        f"over {scores['tokens']:,} tokens"
    )
    if sources := sources_in_words(scores):
        words += f"\nBits per byte of {sources}"
    if "stride" in scores:
        words += (
            f"\nSliding, {scores['stride']:,} tokens apart: {scores['sliding_bits_per_byte']:.4f} "
            f"bits per byte; loss {scores['sliding_loss']:.4f}"
        )
    if "bits_per_byte" in scores:
        return f"{scores['bits_per_byte']:.4f} bits per byte; {words}"
    return f"Completions: {words}; {scores['exact_match']:.1%} of the rows are written exactly"
