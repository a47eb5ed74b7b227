"""`mlxgpt classify`."""

import click

from mlxgpt.cli import options
from mlxgpt.cli.eval import accuracy_in_words
from mlxgpt.cli.progress import label_lines
from mlxgpt.cli.terminal import note, show, show_json, spreadsheet_cell


@click.command("classify")
@click.argument("file", required=False)
@options.model
@options.bits
@click.option("--text", "texts", multiple=True, help="A text to label. May be repeated.")
@options.columns
@options.encoding
@options.as_written
@options.as_json
def command(
    file: str | None,
    model: str | None,
    bits: int | None,
    texts: tuple[str, ...],
    columns: str | None,
    encoding: str,
    as_json: bool,
) -> None:
    """Label texts with a model that was fine-tuned on labels.

    FILE has a text on each line, or is a table with a text column. If it has a label column
    too, the accuracy follows the predictions.
    """
    if (file is None) != bool(texts):
        raise click.UsageError("Give either a FILE or --text.")
    if texts and columns:
        raise click.UsageError("--columns is for a FILE, not for --text.")
    from mlxgpt.api.classify import classify, classify_rows, read_texts
    from mlxgpt.loading import loaded

    table = None if file is None else read_texts(file, encoding, note, columns or "")
    classifier = loaded(model, note, made_by="finetune", bits=bits)
    if table:
        predictions, scores = classify_rows(classifier, table.rows, note)
    else:
        predictions, scores = classify(classifier, texts, note=note), {}
    if as_json:
        listed = [prediction._asdict() for prediction in predictions]
        show_json(scores | {"step": classifier.step, "predictions": listed})
        return
    for text, label, probability in predictions:
        show("\t".join(map(spreadsheet_cell, (label, f"{probability:.3f}", text))))
    if scores:
        show(accuracy_in_words(scores))
        for line in label_lines(scores):
            note(line)
