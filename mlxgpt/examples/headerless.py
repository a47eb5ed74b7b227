"""Tell what the columns of a CSV or TSV file are when no row names them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mlxgpt.examples.columns import LABELS, SENTENCES, UNUSED, Naming, missing_columns
from mlxgpt.examples.tables import Columns, Row
from mlxgpt.messages import Notify
from mlxgpt.text.delimited import Record, Sheet, filled
from mlxgpt.text.fields import column_names


def read_headerless(
    sheet: Sheet, candidates: Sequence[Columns], usual: Columns, naming: Naming, note: Notify
) -> tuple[list[str], list[Record]]:
    """Each column's name, and the rows. `usual` is what the command takes them for, if anything."""
    name, wanted = sheet.name, naming.by_place or usual
    separator = separator_of(sheet, len(wanted))
    start = sheet.starts[separator]
    first, columns = start[0][1] if start else [], columns_of(start)
    if not wanted or naming.by_name or not start:
        raise missing_columns(name, first, candidates)
    if naming.by_place and len(columns) > len(wanted):
        raise Row(name, start[0][0], {}).error(
            f"there are {len(columns)} columns, and --columns names {len(wanted)}. Write {UNUSED} "
            "for each that is not to be used."
        )
    names = list(naming.by_place) or names_for(columns, usual, separator)
    if not names:
        raise missing_columns(name, first, candidates, likely_columns(columns, usual))
    found = list(sheet.records(sheet.first, separator))
    if filled(first) == 1 < len(set(names) - {UNUSED}) and first[0].strip():
        raise Row(name, found[0][0], {}).error(
            f"this is not a row of {', '.join(wanted)}. Fill it in or, if it is a title, remove "
            "it or put a header row below it."
        )
    if looks_like_header(found, names, candidates):
        if not naming.by_place:
            raise missing_columns(name, first, candidates, ",".join(names))
        note(f"{name}: line {found.pop(0)[0]} is taken for a header.")
    elif not naming.by_place:
        left_out = f", where {UNUSED} is left out" * (UNUSED in names)
        note(f"{name} has no header, so its columns are {', '.join(names)}{left_out}.")
    return names, found


def separator_of(sheet: Sheet, width: int) -> str:
    """A tab is hardly ever text, and a comma often is, even where it happens to fit every row."""

    def fit(separator: str) -> tuple[bool, bool, int, int]:
        widths = [filled(cells) for _, cells in sheet.starts[separator]]
        divided = sum(count > 1 for count in widths)
        tabs = separator == "\t" and 2 * divided >= len(widths) > 0
        even = separator != "," and len(set(widths)) == 1 and divided > 2
        return tabs, even, widths.count(width), divided

    return max(sheet.starts, key=fit)


def columns_of(records: Sequence[Record]) -> list[list[str]]:
    """The cells of each column that most rows have."""
    rows = [[cell.strip() for cell in cells] for _, cells in records]
    widths = Counter(max(n + 1 for n, cell in enumerate(cells) if cell) for cells in rows)
    width = max(widths, key=lambda width: (width > 1, widths[width], -width), default=0)
    return [[cells[n] if n < len(cells) else "" for cells in rows] for n in range(width)]


def names_for(columns: list[list[str]], usual: Columns, separator: str) -> list[str]:
    """The usual names, turned round if the labels come first. None, if that would be a guess."""
    used = [cells for cells in columns if any(cells)]
    if len(used) == len(usual):
        swapped = usual == LABELS and holds_labels(used[0]) and not holds_labels(used[1])
        order: Iterator[str] = reversed(usual) if swapped else iter(usual)
    elif usual == SENTENCES and separator != "," and len(used) > 2:
        # Published pairs often end in a credit. Where they begin with an id, it is not so clear.
        if any(map(holds_labels, used[:2])):
            return []
        order = iter(usual)
    else:
        return []
    return [next(order, UNUSED) if any(cells) else UNUSED for cells in columns]


def holds_labels(cells: Sequence[str]) -> bool:
    """Whole numbers, or a few values that keep coming back."""
    values = [cell for cell in cells if cell]
    return all(map(str.isdigit, values)) or len(values) >= 2 * len(set(values)) > 2


def likely_columns(columns: list[list[str]], usual: Columns) -> str:
    """A value of --columns to suggest: long cells are texts, and the fewest values are labels."""
    names, places = [UNUSED] * len(columns), range(len(columns))
    longest = sorted(
        places, key=lambda n: -sum(len(cell.split()) + len(cell) for cell in columns[n])
    )
    if len(columns) < 2 or len(usual) != 2:
        return ""
    chosen = sorted(longest[:2])
    if usual == LABELS:
        values = {n: set(columns[n]) for n in longest[1:]}
        label = min(values, key=lambda n: ("" in values[n], len(values[n]) < 2, len(values[n])))
        chosen = [longest[0], label]
    for place, name in zip(chosen, usual, strict=True):
        names[place] = name
    return ",".join(names)


def looks_like_header(found: list[Record], names: list[str], candidates: Sequence[Columns]) -> bool:
    """Whether row 1 holds names that we do not know, which must not pass for an example."""
    (_, first), *rest = found
    if any(len(cell.split()) > 3 for cell in first):
        return False
    if any(column in wanted for column in column_names(first) for wanted in candidates):
        return True
    for place, cell in enumerate(map(str.strip, first[: len(names)])):
        below = [cells[place].strip() for _, cells in rest if place < len(cells)]
        # Above a column of labels, a name is the one value that never comes again.
        if any(below) and holds_labels(below) and cell and cell not in below and not cell.isdigit():
            return True
    return False
