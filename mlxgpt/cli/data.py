"""`mlxgpt data`."""

import shlex
import textwrap
from typing import Any

import click

from mlxgpt.cli import options
from mlxgpt.cli.progress import Display
from mlxgpt.cli.terminal import examples, note, show, show_json, show_table
from mlxgpt.messages import counted, size_in_words
from mlxgpt.paths import path_of

LISTED = 20  # files, kinds, or skipped names of one kind
EXAMPLES = 3
EDGE = 150  # characters that are shown of each end of a long text
REASONS = {
    "near-duplicate": ("near_duplicates", "{source} is {similarity:.0%} like {original}"),
    "filtered": ("filtered", "{source} scores {score:.2f}"),
    "contaminated": ("contaminated", '{source} shares "{shared}"'),
}


@click.command("data", epilog=examples("mlxgpt data notes/ --out clean.jsonl"))
@click.argument("text", nargs=-1, required=True, metavar="TEXT...")
@click.option("--out", metavar="FILE.jsonl", help="Write the cleaned text here.")
@click.option("--similarity", default=0.6, help="Drop a document this much like an earlier one.")
@click.option("--like", metavar="GOOD", multiple=True, help="Keep what resembles this text.")
@click.option(
    "--without", metavar="FILE", multiple=True, help="Drop what shares 13 words with this test."
)
@click.option("--seed", default=0, help="The random seed for --like.")
@options.encoding
@options.text_field
@options.columns
@options.label_folders
@click.option("--model", metavar="MODEL", help="Show examples as this model would see them.")
@options.finding
@options.as_json
def command(text: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Show what training would read, and clean it.

    TEXT is files and folders, as for `mlxgpt train` or `mlxgpt finetune`. They are never changed.
    """
    from mlxgpt.api.data import data
    from mlxgpt.cleaning.filters import account_path

    given["label_folders"] = bool(given["label_folders"])
    with Display() as display:
        given["progress"] = lambda work, fraction: display.status(fraction, work)
        report = data(*text, note=display.line, **given)
    if as_json:
        show_json(report)
    else:
        show_sources(report)
        if "examples" in report:
            show_examples(report)
        show_cleaning(report)
    training = "finetune" if "examples" in report else "train"
    if out := given["out"]:
        note(f"\nWrote {out}. {account_path(path_of(out))} accounts for all that was left out.")
        note(f"Next: mlxgpt {training} {shlex.quote(out)}")
    elif any(report[key] for key, _ in REASONS.values()):
        note(f"\n`{training}` would read these too. --out clean.jsonl writes a copy without them.")


def show_examples(report: dict[str, Any]) -> None:
    train, valid, test = report["split"].values()
    show(f"\nKind     {report['kind']}")
    show(
        f"Split    {train:,} to train on, {valid:,} held out"
        + (f", {test:,} for your own test" if test else "")
    )
    if report["examples"]:
        show("\nAs the model sees them. What is scored stands between ⟦ and ⟧.")
    for example in report["examples"]:
        parts = [(shortened(part["text"]), part["scored"]) for part in example["parts"]]
        text = "".join(f"⟦{text}⟧" if scored else text for text, scored in parts)
        show(f"\n{example['source']}\n{textwrap.indent(text, '  ')}")


def shortened(text: str) -> str:
    return text if len(text) <= 3 * EDGE else f"{text[:EDGE]} … {text[-EDGE:]}"


def show_sources(report: dict[str, Any]) -> None:
    def table(title: str, parts: list[dict[str, Any]]) -> None:
        largest = sorted(parts, key=lambda part: -part["bytes"])
        if rest := largest[LISTED:]:
            sums = {key: sum(part[key] for part in rest) for key in ("documents", "bytes")}
            largest[LISTED:] = [{"name": f"{len(rest):,} more", **sums}]
        rows = [
            [f"{size / report['bytes']:.1%}", exact_if_small(size), f"{documents:,}", name]
            for name, documents, size in (part.values() for part in largest)
        ]
        show("")
        show_table(["share", "size", "documents", title], rows, ">>><")

    table("file", report["files"])
    if len(report["files"]) > LISTED:
        table("kind", report["kinds"])
    if skipped := report["skipped"]:
        rows = [[kind, name] for kind, names in skipped.items() for name in listed(names)]
        show("")
        show_table(["skipped", "name"], rows, "<<")
    shortest, low, median, high, longest = report["lengths"].values()
    scripts = [f"{name} {share:.0%}" for name, share in report["scripts"].items() if share >= 0.005]
    show(f"\nScripts  {', '.join(scripts)}")
    if report["documents"] > 1:
        show(
            f"Lengths  {shortest:,} to {longest:,} bytes; "
            f"median {median:,}; 80% from {low:,} to {high:,}"
        )


def exact_if_small(count: int) -> str:
    return size_in_words(count) if count >= 1000 else f"{count} B"


def listed(names: list[str]) -> list[str]:
    more = len(names) - LISTED
    return names if more < 2 else [*names[:LISTED], f"{more:,} more, which --json lists"]


def show_cleaning(report: dict[str, Any]) -> None:
    for reason, (key, example) in REASONS.items():
        if report[key]:
            show(f"\n{counted(report[key], reason + ' document')}:")
            for row in [row for row in report["dropped"] if row["reason"] == reason][:EXAMPLES]:
                show("  " + example.format(**row))
            if report[key] > EXAMPLES:
                show(f"  and {report[key] - EXAMPLES:,} more")
    show(
        f"\nCleaning keeps {report['kept']:,} of {counted(report['documents'], 'document')}: "
        f"{exact_if_small(report['kept_bytes'])} of {exact_if_small(report['bytes'])}."
    )
