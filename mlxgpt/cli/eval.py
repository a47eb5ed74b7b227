"""`mlxgpt eval`."""

from typing import Any

import click
from click.core import ParameterSource

from mlxgpt.cli import options
from mlxgpt.cli.progress import Display, label_lines, sources_in_words
from mlxgpt.cli.terminal import examples, note, show, show_json, spreadsheet_cell

FINDING = ("include", "exclude", "encoding_of", "verbatim", "label_folders")
FOR_TEXT = ("text", "context", "stride", "adapt", "text_field", "notes", *FINDING)
FOR_TASK: tuple[str, ...] = (
    "shots",
    "shots_from",
    "description",
    "template",
    "labels",
    "limit",
    "seed",
)
FOR_TASK += ("chat_template",)
VERDICTS = {(True, True): "right", (True, False): "fixed"}
VERDICTS |= {(False, True): "broken", (False, False): "wrong"}


def by_label(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("Give a label and its words, such as 0=negative.")
    return dict(pair.split("=", 1) for pair in given)


@click.command(
    "eval",
    epilog=examples(
        "mlxgpt eval --adapt", "mlxgpt eval --task quiz.csv --model openai-community/gpt2 --shots 1"
    ),
)
@click.argument("text", nargs=-1)
@options.model
@options.bits
@click.option("--context", type=int, help="Tokens in each window.  [default: as in training]")
@click.option("--stride", type=int, help="Also score in windows that start this many tokens apart.")
@click.option(
    "--adapt", is_flag=True, help="Also score as a compressor does, learning while it reads."
)
@click.option("--each", is_flag=True, help="Show each example, or score each line by itself.")
@click.option("--baseline", metavar="MODEL", help="Another model to score on the same data.")
@options.notes
@options.text_field
@options.columns
@options.label_folders
@options.finding
@click.option("--task", metavar="FILE", help="Questions to put to the model, in place of TEXT.")
@click.option("--shots", default=0, help="Solved examples to show before each question.")
@click.option(
    "--shots-from", metavar="FILE", help="The file to draw the shots from.  [default: the task]"
)
@click.option(
    "--description",
    default="",
    callback=options.with_line_ends,
    help="Text to put at the start of every prompt.",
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
@click.option("--seed", default=0, help="The random seed that picks the shots.")
@click.option(
    "--no-chat-template",
    "chat_template",
    flag_value=False,
    default=True,
    help="Ask a chat model in plain text, not in turns.",
)
@options.encoding
@options.as_written
@options.as_json
def command(
    model: str | None, bits: int | None, task: str | None, as_json: bool, **given: Any
) -> None:
    """Score a model on what it held out, on TEXT, or on a task.

    A task is a table. Rows of text alone ask for the last word; prompt and completion ask for
    the completion; text and label, or text, choices and answer, are multiple choice.

    With --notes, TEXT is a table of questions about the notes, with their answers.
    """
    context = click.get_current_context()
    for option in context.command.params:
        if option.name == "limit" and given.get("notes"):
            continue
        if option.name in (FOR_TASK if task is None else FOR_TEXT):
            if context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
                fault = "needs" if task is None else "does not go with"
                raise click.UsageError(f"{option.get_error_hint(context)} {fault} --task.")
            del given[option.name]
    from mlxgpt.api.evaluate import NOT_WITH_EACH, evaluate
    from mlxgpt.api.tasks import evaluate_task
    from mlxgpt.loading import load

    if given["each"] and any(map(given.get, ("stride", "adapt", "text_field"))):
        raise click.UsageError(NOT_WITH_EACH)
    given["columns"] = given["columns"] or ""
    loaded = load(model, note=note, bits=bits)
    note(f"Scoring {loaded.name}.")
    if task is None and not (given["notes"] or given["adapt"]):
        report = evaluate(loaded, *given.pop("text"), note=note, **given)
    else:
        with Display() as display:
            what = "done" if task is None else "of the task"
            given |= {"note": display.line, "progress": lambda done: display.status(done, what)}
            if task is None:
                report = evaluate(loaded, *given.pop("text"), **given)
            else:
                report = evaluate_task(loaded, task, **given)
    if as_json:
        show_json(report | {"step": loaded.step})
        return
    if "texts" in report:
        show_texts(report["texts"])
    if "examples" in report:
        show_examples(report["examples"])
    # With --each, standard output is a table and nothing else.
    for line in summary_of(report, given["baseline"]):
        (note if given["each"] else show)(line)


def show_texts(texts: list[dict[str, Any]]) -> None:
    columns = {"log-probability": "{log_prob:.3f}", "tokens": "{tokens}"}
    columns["bits per byte"] = "{bits_per_byte:.3f}"
    if "baseline_bits_per_byte" in texts[0]:
        columns["the baseline's"] = "{baseline_bits_per_byte:.3f}"
    note(", ".join([*columns, "text"]))
    for text in texts:
        numbers = (form.format(**text) for form in columns.values())
        show("\t".join([*numbers, spreadsheet_cell(text["text"])]))


def show_examples(examples: list[dict[str, Any]]) -> None:
    names = [name for name in ("expected", "got", "baseline_got", "prompt") if name in examples[0]]
    note(", ".join(["verdict", *names]).replace("_", " "))
    for example in examples:
        verdict = VERDICTS[example["right"], example.get("baseline_right", example["right"])]
        if example.get("failed"):
            verdict += f" ({example['failed']})"
        show("\t".join([verdict, *(spreadsheet_cell(example[name]) for name in names)]))


def summary_of(report: dict[str, Any], baseline: str | None) -> list[str]:
    lines = [*score_lines(report), *label_lines(report)]
    if baseline is not None:
        lines += [f"Baseline, {baseline}:", *(f"  {s}" for s in score_lines(report["baseline"]))]
    if "fixed" in report:
        lines.append(
            f"Against the baseline: {report['fixed']:,} fixed, {report['broken']:,} broken."
        )
    return lines


def score_lines(scores: dict[str, float]) -> list[str]:
    if "longer_right" in scores:
        ranked = f"{scores['ranked_right']:.1%} of {scores['rows']:,} pairs are ranked right."
        return [ranked]
    if "ranked_right" in scores:
        return [
            f"{scores['ranked_right']:.1%} of {scores['rows']:,} pairs are ranked right, "
            f"or {scores['ranked_right_norm']:.1%} when normalised by length.",
            f"Mean log-probability of a chosen reply {scores['chosen_log_prob']:.2f}, "
            f"and of a rejected one {scores['rejected_log_prob']:.2f}",
        ]
    lines = [accuracy_in_words(scores)] if "accuracy" in scores else []
    if "f1" in scores:
        lines.insert(0, f"F1 {scores['f1']:.1%}; exact match {scores['exact_match']:.1%}")
        lines[1] += " have the expected answer in them"
        if "recall" in scores:
            lines.append(f"Recall {scores['recall']:.1%}: the right passage is among the sources")
        lines.append(f"Said to be not in the notes: {scores['not_in_notes']:.1%}")
    if "accuracy_norm" in scores:
        accuracy, error = scores["accuracy_norm"], scores["standard_error_norm"]
        lines.append(f"Normalised by the choices' lengths: {accuracy:.1%} ± {error:.1%}")
    return lines + loss_lines(scores) if "tokens" in scores else lines


def accuracy_in_words(scores: dict[str, float]) -> str:
    words = (
        f"Accuracy {scores['accuracy']:.1%} ± {scores['standard_error']:.1%} (standard error): "
        f"{scores['correct']:,} of {scores['rows']:,}"
    )
    if "perplexity" in scores and "tokens" not in scores:
        words += f"; perplexity {scores['perplexity']:,.2f} for each answer"
    return words


def loss_lines(scores: dict[str, float]) -> list[str]:
    words = (
        f"loss {scores['loss']:.4f} and perplexity {scores['perplexity']:,.2f} "
        f"over {scores['tokens']:,} tokens"
    )
    if "bits_per_byte" in scores:
        words = f"{scores['bits_per_byte']:.4f} bits per byte; {words}"
    if "exact_match" in scores:
        words += f"; {scores['exact_match']:.1%} of the rows are written exactly"
    lines = [f"Completions: {words}" if scores.keys() & {"exact_match", "accuracy"} else words]
    if sources := sources_in_words(scores):
        lines.append(f"Bits per byte of {sources}")
    if "stride" in scores:
        lines.append(
            f"Sliding, {scores['stride']:,} tokens apart: {scores['sliding_bits_per_byte']:.4f} "
            f"bits per byte; loss {scores['sliding_loss']:.4f}"
        )
    if "adaptive_stride" in scores:
        lines.append(
            f"Adapting after every {scores['adaptive_stride']:,} tokens: "
            f"{scores['adaptive_bits_per_byte']:.4f} bits per byte; "
            f"loss {scores['adaptive_loss']:.4f}"
        )
    return lines
