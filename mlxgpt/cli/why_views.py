"""The reports of `mlxgpt inspect heads`, `patch` and `source`, laid out for a terminal."""

from mlxgpt.cli.inspect_views import explain_fractions
from mlxgpt.cli.terminal import note, place_of, show, show_table
from mlxgpt.records import Json

FIRST, LAST, BEST = 7, 3, 3  # how many heads are listed
MOST_COLUMNS = 13  # of layers


def choice_in(report: Json) -> str:
    return f"“{report['expected']['label']}” rather than “{report['rather_than']['label']}”"


def heads(report: Json) -> None:
    found, parts = report["heads"], report["other_parts"]
    show(f"{choice_in(report)}: the logit difference is {report['logit_difference']:+.2f}.\n")
    rows = [
        (
            head["layer"],
            head["head"],
            f"{head['direct']:+.2f}" if parts else "",
            f"{head['ablated']:+.2f}",
            f"{head['induction']:.0%}",
        )
        for head in found
    ]
    if len(rows) > FIRST + LAST + 2:
        rows[FIRST:-LAST] = [("…", "", "", "", "")]
    show_table(("layer", "head", "direct", "switched off", "induction"), rows, ">>>>>")
    show("")
    rankings = {
        "Switching off changes most": (lambda head: -abs(head["ablated"]), "{ablated:+.2f}"),
        "Most like an induction head": (lambda head: -head["induction"], "{induction:.0%}"),
    }
    for title, (key, form) in rankings.items():
        best = (f"{{layer}}.{{head}} ({form})".format(**h) for h in sorted(found, key=key)[:BEST])
        show(f"{title}: {', '.join(best)}")
    if parts:
        rest = parts["other_mixers"] + parts["biases"]
        show(
            f"Direct effects in all: heads {sum(head['direct'] for head in found):+.2f}, MLPs "
            f"{sum(parts['mlps']):+.2f}, embedding {parts['embedding']:+.2f}, the rest {rest:+.2f}"
        )
    else:
        note("This model normalises its stream after each sum, so no head has a direct effect.")
    note("\nLayers and heads count from 1. --json gives every head.")
    explain_fractions([choice_in(report)])


def patch(report: Json) -> None:
    (first, second), restored = report["prompts"], report["restored"]
    show(
        f"{choice_in(report)}: the logit difference is {first['logit_difference']:+.2f} after the "
        f"first prompt,\nand {second['logit_difference']:+.2f} after the second. Each cell is the "
        "per cent of that gap which the second\nmakes up when it takes one vector from the first.\n"
    )
    last, count = len(restored) - 1, min(len(restored), MOST_COLUMNS)
    layers = [round(column * last / (count - 1)) for column in range(count)]
    rows = [
        (
            own if own == other else f"{own} → {other}",
            *(round(100 * restored[layer][position]) or "·" for layer in layers),
        )
        for position, (own, other) in enumerate(zip(first["labels"], second["labels"], strict=True))
    ]
    show_table(("after layer", *map(str, layers)), rows, "<" + ">" * count)
    note("\nLayer 0 is the input." + (" --json gives every layer." if count <= last else ""))
    explain_fractions([choice_in(report), *first["labels"], *second["labels"]])


def source(report: Json) -> None:
    if not report["matches"]:
        show("No passage of 15 bytes or more is in the training data.")
    for number, match in enumerate(report["matches"]):
        where = place_of(match)
        show(("\n" if number else "") + f"{len(match['text']):,} characters, in {where}:")
        show("    " + match["text"].replace("\n", "\n    "))
