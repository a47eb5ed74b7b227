"""`mlxgpt classify`."""

import click

from mlxgpt.cli import options
from mlxgpt.cli.eval import accuracy_in_words
from mlxgpt.cli.progress import label_lines
from mlxgpt.cli.terminal import examples, note, show, show_json, spreadsheet_cell


@click.command("classify", epilog=examples('mlxgpt classify --text "A fine film."'))
@click.argument("file", required=False)
@options.model
@options.bits
@click.option("--text", "texts", multiple=True, help="A text to label. May be repeated.")
@click.option("--prompt", help="For a reward model: what the texts are replies to.")
@options.columns
@options.encoding
@options.as_written
@options.as_json
def command(
    file: str | None,
    model: str | None,
    bits: int | None,
    texts: tuple[str, ...],
    prompt: str | None,
    columns: str | None,
    encoding: str,
    as_json: bool,
) -> None:
    """Label texts with a model that was fine-tuned on labels, or score them with a reward model.

    FILE has a text on each line, or is a table with a text column. If it has a label column
    too, the accuracy follows the predictions.
    """
    if (file is None) != bool(texts):
        raise click.UsageError("Give either a FILE or --text.")
    if texts and columns:
        raise click.UsageError("--columns is for a FILE, not for --text.")
    from mlxgpt.api.classify import classify, classify_rows, read_texts
    from mlxgpt.loading import loaded

    classifier = loaded(model, note, made_by="finetune", bits=bits)
    if classifier.is_reward_model:
        from mlxgpt.api.rewards import read_replies, rewards_of, turns_after

        turns = turns_after([prompt or ""] * len(texts), texts)
        if file is not None:
            turns = read_replies(file, prompt, encoding, columns or "", note)
        found = list(zip(rewards_of(classifier, turns, note).tolist(), turns, strict=True))
        if as_json:
            listed = [{"text": text, "reward": reward} for reward, (_, text) in found]
            show_json({"step": classifier.step, "predictions": listed})
        for reward, (_, text) in () if as_json else found:
            show(f"{reward:.3f}\t{spreadsheet_cell(text)}")
        return
    if prompt is not None:
        raise click.UsageError("--prompt is for a reward model. Leave it out.")
    table = None if file is None else read_texts(file, encoding, note, columns or "")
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
