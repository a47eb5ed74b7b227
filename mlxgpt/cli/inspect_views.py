"""The reports of `mlxgpt inspect`, laid out for a terminal."""

import shutil
from collections.abc import Iterable

import click

from mlxgpt.cli.terminal import emit, note, show, show_table
from mlxgpt.records import Json

SHADES = "·░▒▓█"
CELL = 4  # columns for one number of the heat map
LABEL_WIDTH = 14


def tokens(report: Json) -> None:
    rows = []
    for token in report["split"]:
        merges = dict.fromkeys(" + ".join(merge["parts"]) for merge in token["merges"])
        rows.append(
            (token["id"], token["label"], bytes(token["bytes"]).hex(" "), ", ".join(merges))
        )
    show_table(("id", "token", "bytes", "merges, in the order learned"), rows, "><<<")
    size = sum(len(token["bytes"]) for token in report["split"])
    show(f"\nCharacters: {len(report['text']):,}. Bytes: {size:,}. Tokens: {report['tokens']:,}.")
    explain_fractions(row[1] + row[3] for row in rows)


def next_token(report: Json) -> None:
    candidates = report["candidates"]
    rows = [
        (each["id"], each["label"], f"{each['logit']:.2f}", *map(percent, each["probabilities"]))
        for each in candidates
    ]
    if rest := report["vocab_size"] - len(rows):
        rows.append(("", f"the other {rest:,}", "", *map(percent, report["others"])))
    columns = [f"T = {temperature:g}" for temperature in report["temperatures"]]
    show_table(("id", "token", "logit", *columns), rows, "><>" + ">" * len(columns))
    explain_fractions(each["label"] for each in candidates)


def attention(report: Json) -> None:
    """Per cent on a coloured ground if there is room, or else one shaded character for each."""
    from rich.cells import cell_len, set_cell_size

    labels, weights, count = report["labels"], report["weights"], report["tokens"]
    width = min(max(map(cell_len, labels)), LABEL_WIDTH)
    room = max(shutil.get_terminal_size((100, 24)).columns - 2 * width - 9, 16)
    roomy, first = count * CELL <= room, max(count - room, 0)
    shown = range(first, count)
    show(f"Layer {report['layer']}, head {report['head']}. Each row shares 100% among the tokens")
    show("up to its own. The blank triangle is the future, which the mask hides.\n")
    every = 1 if roomy else 10
    ruler = "".join(f"{at + 1:>{CELL}}" if roomy else f"{at + 1:<10}" for at in shown[::every])
    length = len(shown) * (CELL if roomy else 1)
    show(" " * (width + 6) + ruler.ljust(length)[:length] + "  reads most")
    for at in shown:
        row = weights[at][: at + 1]
        cells = "".join(map(coloured if roomy else shaded, row[first:]))
        future = " " * (count - 1 - at) * (CELL if roomy else 1)
        name, most = set_cell_size(labels[at], width), labels[row.index(max(row))]
        emit(f"{at + 1:>4} {name} {cells}{future}  {most}\n")  # Labels are printable already.
    if not roomy:
        note(f"\nFrom none to all: {SHADES}. For numbers, widen the terminal or use --json.")
    if first:
        note(f"Only the last {len(shown)} of {count:,} tokens fit.")
    explain_fractions(labels)


def coloured(weight: float) -> str:
    """Black on a ground from white to blue, in the 256 colours that every Mac terminal has."""
    ground = (231, 195, 153, 117, 75, 33)[round(weight**0.5 * 5)]
    return click.style(f"{100 * weight:>{CELL}.0f}", fg=16, bg=ground)


def shaded(weight: float) -> str:
    return SHADES[round(weight**0.5 * (len(SHADES) - 1))]


def layers(report: Json) -> None:
    labels = []
    for number, prompt in enumerate(report["prompts"]):
        at, rows = prompt["position"], []
        start = "…" if at > 20 else ""
        before = "".join(prompt["labels"][max(at - 20, 0) : at])
        show(("\n" if number else "") + f"{start}{before}[{prompt['labels'][at]}]")
        for layer in prompt["layers"]:
            guesses = [f"{c['label']} {percent(c['probability'])}" for c in layer["candidates"]]
            alike = [f"{layer['cosine_with_first']:.2f}"] if number else []
            moved = (f"{layer['distance']:.2f}", f"{layer['cosine']:.2f}")
            rows.append((layer["layer"], *moved, *alike, "   ".join(guesses)))
            labels += guesses
        compared = ["to first"] if number else []
        header = ("layer", "distance", "cosine", *compared, "would predict")
        show_table(header, rows, ">" * (len(header) - 1) + "<")
    note("\nLayer 0 is the input. Distance and cosine are to the token's own embedding.")
    if len(report["prompts"]) > 1:
        note("`to first` is its cosine with the first prompt's vector at the same layer.")
    explain_fractions(labels)


def neighbours(report: Json) -> None:
    show(f"Nearest to {report['words'][0]['name']}:")
    show_nearest(report)
    explain_splits(report["words"])


def analogy(report: Json) -> None:
    start, taken, added = (word["name"] for word in report["words"])
    show(f"Nearest to {start} − {taken} + {added}:")
    show_nearest(report)
    if hoped := report["expected"]:
        show(
            f"\n{hoped['name']} ranks {hoped['rank']:,} of {report['vocab_size']:,}, with cosine "
            f"{hoped['cosine']:.3f}. Without the inputs it ranks {hoped['rank_without_inputs']:,}."
        )
    explain_splits(report["words"] + ([hoped] if hoped else []))


def direction(report: Json) -> None:
    to, start = (word["name"] for word in report["words"])
    show(f"Along {to} − {start}:")
    rows = [(w["name"], f"{w['dot']:+.3f}", f"{w['cosine']:+.3f}") for w in report["products"]]
    show_table(("word", "dot product", "cosine"), rows, "<>>")
    explain_splits(report["words"] + report["products"])


def show_nearest(report: Json) -> None:
    rows = [
        (
            rank,
            near["id"],
            near["label"],
            f"{near['cosine']:.3f}",
            "an input" if near["input"] else "",
        )
        for rank, near in enumerate(report["nearest"], 1)
    ]
    show_table(("rank", "id", "token", "cosine", ""), rows, ">><><")
    explain_fractions(near["label"] for near in report["nearest"])


def explain_splits(words: Iterable[Json]) -> None:
    for word in words:
        if len(word["ids"]) > 1:
            pieces = " | ".join(word["labels"])
            note(f"{word['name']} is {len(word['ids'])} tokens ({pieces}), so their mean is used.")


def explain_fractions(labels: Iterable[str]) -> None:
    text = "".join(labels)
    if set(text) & set("¼⅓½⅔¾"):
        unsettled = " In (…) are characters that it could be part of." if "…)" in text else ""
        note(f"A fraction marks a token that holds that part of a character's bytes.{unsettled}")


def percent(fraction: float) -> str:
    return "<0.01%" if 0 < fraction < 0.00005 else f"{fraction:.{2 if fraction < 0.01 else 1}%}"
