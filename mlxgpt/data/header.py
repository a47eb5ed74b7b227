"""Find a sheet's header or, where it has none, name its columns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from mlxgpt.data.columns import UNUSED, Naming, column_names
from mlxgpt.data.examples import Kind
from mlxgpt.data.libraries import NotUnderstood, UnknownColumns
from mlxgpt.data.log import ReadingLog
from mlxgpt.data.rows import Record, RowSource, named, with_first
from mlxgpt.data.schemas import KNOWN_COLUMNS, schema_of, unknown_columns
from mlxgpt.data.sheets import NO_SEPARATOR, Cells, Sheet, filled

TITLE_ROWS = 10
UNTRIMMED = ("prompt", "completion")  # A space at the seam of these two is meant.
FORMULA_ERROR = re.compile(
    r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!|###+)|Err:5\d\d"
)


def find_header(sheet: Sheet, kinds: Sequence[Kind], naming: Naming) -> tuple[str, Cells] | None:
    """The separator, and the one of the first rows that names the most columns.

    Only a title, which has fewer cells, may stand above it, unless its names are just ours.
    """
    found, naming = [], Naming((), naming.by_name)
    for separator, rows in sheet.starts.items():
        for place, (line, cells) in enumerate(rows[: TITLE_ROWS + 1]):
            if schema := schema_of(naming.names(cells), kinds):
                below_title = all(filled(above) < filled(cells) for _, above in rows[:place])
                is_ours = schema.fields == schema.kind.columns
                if below_title or (is_ours and (len(schema.fields) > 1 or filled(cells) == 1)):
                    fit = (len(schema.fields), len(cells), -line)
                    found.append((fit, separator, (line, cells)))
    return max(found, key=lambda entry: entry[0])[1:] if found else None


def sheet_rows(
    sheet: Sheet, kinds: Sequence[Kind], naming: Naming, usual: Kind | None, log: ReadingLog
) -> RowSource:
    """`usual` is what the command takes a sheet without a header for, if anything."""
    if found := find_header(sheet, kinds, naming):
        separator, (line, header) = found
        if line > sheet.starts[separator][0][0]:
            log.remark("In ", sheet.name, f", the header is on line {line}, below a title.")
        spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)
        alone = len(header) == 1 and len(sheet.starts) > 1
        rows = sheet.rows(NO_SEPARATOR if alone else separator, line, spaced)
        header = next(rows)[1]
        names = naming.names(header)
    else:
        separator = likely_separator(sheet, len(naming.by_place) or 2)
        start, header = sheet.starts[separator], []
        names, has_header = headerless_names(sheet.name, start, separator, kinds, naming, usual)
        rows = sheet.rows(separator, start[0][0], False)
        if has_header:
            header = next(rows)[1]
            log.remark("The first row of ", sheet.name, " is taken for a header.")
        elif not naming.by_place:
            log.remark("", sheet.name, f" has no header, so its columns are {', '.join(names)}.")

    def records() -> Iterator[Record]:
        for line, cells in rows:
            if cells == header:  # Files that were joined with `cat` repeat it.
                log.skip("repeated header", f"{sheet.name}:{line}")
            elif filled(cells[len(names) :]):
                count = f"there are {len(cells)} cells for {len(names)} columns."
                yield line, f"{count} If a cell holds the separator, put it in quotes."
            else:
                yield line, named(names, map(cell_of, names, cells))

    return with_first(sheet.name, header if found else names, names, records())


def cell_of(column: str, text: str) -> str:
    """A formula's error counts as a blank."""
    if FORMULA_ERROR.fullmatch(text.strip()):
        return ""
    return text if column in UNTRIMMED else text.strip()


def likely_separator(sheet: Sheet, width: int) -> str:
    """A tab is hardly ever text, and a comma often is, even where it happens to fit every row."""

    def fit(separator: str) -> tuple[bool, bool, int, int]:
        widths = [filled(cells) for _, cells in sheet.starts[separator]]
        divided = sum(count > 1 for count in widths)
        tabs = separator == "\t" and 2 * divided >= len(widths) > 0
        even = separator != "," and len(set(widths)) == 1 and divided > 2
        return tabs, even, widths.count(width), divided

    return max(sheet.starts, key=fit)


def headerless_names(
    name: str,
    start: list[Cells],
    separator: str,
    kinds: Sequence[Kind],
    naming: Naming,
    usual: Kind | None,
) -> tuple[list[str], bool]:
    """The columns' names, and whether the first row is a header with names that we do not know."""
    first, columns = start[0][1] if start else [], columns_of(start)
    if naming.by_place and len(columns) > len(naming.by_place):
        raise NotUnderstood(
            f"{name} has {len(columns)} columns, and --columns names {len(naming.by_place)}. "
            f"Write {UNUSED} for each that is not to be used."
        )
    names = list(naming.by_place) or usual_names(columns, usual, separator)
    if not names or not start or naming.by_name:
        raise unknown_columns(name, first, kinds, likely_names(columns, usual))
    if filled(first) == 1 < len(set(names) - {UNUSED}) and first[0].strip():
        raise NotUnderstood(
            f"{name}, line {start[0][0]}: this is not a row of {', '.join(names)}. Fill it in or, "
            "if it is a title, remove it or put a header row below it."
        )
    is_short = all(len(cell.split()) <= 3 for cell in first)
    unique = [(top, rest) for top, *rest in columns if top and top not in rest and any(rest)]
    odd = [rest for top, rest in unique if not top.isdigit()]
    has_header = is_short and (
        not KNOWN_COLUMNS.isdisjoint(column_names(first))
        or any("".join(rest).isdigit() for rest in odd)  # a word above numbers
    )
    # Above a column of labels, a value that never comes again may be a name, or a rare label.
    if not naming.by_place and (has_header or (is_short and any(map(holds_labels, odd)))):
        by_name = ",".join(
            f"{ours}={cell.strip()}" for ours, cell in zip(names, first, strict=False)
        )
        error = unknown_columns(name, first, kinds, by_name)
        raise UnknownColumns(f"{error} or, if that row is an example, --columns {','.join(names)}")
    return names, has_header


def columns_of(rows: Sequence[Cells]) -> list[list[str]]:
    """The cells of each column that most rows have."""
    trimmed = [[cell.strip() for cell in cells] for _, cells in rows]
    widths = Counter(max(n + 1 for n, cell in enumerate(cells) if cell) for cells in trimmed)
    width = max(widths, key=lambda width: (width > 1, widths[width], -width), default=0)
    return [[cells[n] if n < len(cells) else "" for cells in trimmed] for n in range(width)]


def usual_names(columns: list[list[str]], usual: Kind | None, separator: str) -> list[str]:
    """Turned round if the labels come first. There are none if that would be a guess."""
    used = [cells for cells in columns if any(cells)]
    labelled = [holds_labels(cells) for cells in used[:2]]
    # Published translations often end in a credit. Where they begin with an id, it is not so clear.
    credited = usual is Kind.TRANSLATION and separator != "," and not any(labelled)
    if not usual or not (len(used) == 2 or (len(used) > 2 and credited)):
        return []
    swapped = usual is Kind.LABEL and labelled == [True, False]
    order = iter(usual.columns[::-1] if swapped else usual.columns)
    return [next(order, UNUSED) if any(cells) else UNUSED for cells in columns]


def holds_labels(cells: Sequence[str]) -> bool:
    """Whole numbers, or a few values that keep coming back."""
    values = [cell for cell in cells if cell]
    return all(map(str.isdigit, values)) or len(values) >= 2 * len(set(values)) > 2


def likely_names(columns: list[list[str]], usual: Kind | None) -> str:
    """A value of --columns to suggest: long cells are texts, and the fewest values are labels."""
    if len(columns) < 2 or not usual:
        return ""
    sizes = [sum(len(cell.split()) + len(cell) for cell in cells) for cells in columns]
    longest = sorted(range(len(columns)), key=lambda n: -sizes[n])
    chosen = sorted(longest[:2])
    if usual is Kind.LABEL:
        values = {n: set(columns[n]) for n in longest[1:]}
        label = min(values, key=lambda n: ("" in values[n], len(values[n]) < 2, len(values[n])))
        chosen = [longest[0], label]
    names = dict(zip(chosen, usual.columns, strict=True))
    return ",".join(names.get(place, UNUSED) for place in range(len(columns)))
