"""Split a dataset by group into what is trained on, validated on and never used."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from mlxgpt.data.corpus import Corpus, Span
from mlxgpt.data.duplicates import copied_stretches
from mlxgpt.data.examples import Table
from mlxgpt.data.groups import Group, groups_in
from mlxgpt.data.hashing import scramble
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, Notify, counted, first_few, ignore

FEW_SOURCES = 20  # Each of so few is split by itself. More come from a shell's `*`.
STRETCHES = 10  # held out of a lone document, when spreading is asked for
LINE_SEARCH = 1000  # bytes, in which a cut looks back for the start of a line
MANY_COPIES = 0.05
MOST_LOST = 0.9  # of the training data. If more is like the held-out files, all of it is alike.
CLEAN_THEM = "Copies are memorised. `mlxgpt data TEXT --out clean.jsonl` removes them."
ALL_ALIKE = Caution("Nearly all of the data is alike, so the held-out score will look too good.")

Spans = Iterable[Span]


@dataclass(frozen=True)
class Split:
    """Spans of a text's bytes, or of a table's rows. What is in none copies what is held out."""

    train: list[Span]
    valid: list[Span]
    test: list[Span] = field(default_factory=list)

    @classmethod
    def of(cls, size: int, valid: Spans, test: Spans = (), unused: Spans = ()) -> "Split":
        """All the rest is trained on."""
        valid, test = merged(valid), merged(test)
        edges = [0, *(edge for span in merged([*valid, *test, *unused]) for edge in span), size]
        return cls(merged(zip(edges[::2], edges[1::2], strict=True)), valid, test)

    def within(self, start: int, stop: int) -> "Split":
        sides = (self.train, self.valid, self.test)
        return Split(*(merged((max(a, start), min(b, stop)) for a, b in side) for side in sides))


def merged(spans: Spans) -> list[Span]:
    """In order, with those that touch joined and the empty ones dropped."""
    found: list[Span] = []
    for start, stop in sorted(span for span in spans if span[0] < span[1]):
        if found and start <= found[-1][1]:
            start, stop = found[-1][0], max(stop, found.pop()[1])
        found.append((start, stop))
    return found


def size_of(spans: Spans) -> int:
    return sum(stop - start for start, stop in spans)


def has_own_split(dataset: Corpus | Table) -> bool:
    return any(file.role == "valid" for file in dataset.files)


def split_dataset(
    dataset: Corpus | Table,
    fraction: float,
    spread: bool = True,
    by_source: bool = False,
    note: Notify = ignore,
) -> Split:
    """Hold out the dataset's own valid files, or else this fraction: from all over, or its end."""
    share = Fraction(str(fraction))  # In floating point, a tenth of 30 is a little more than 3.
    held = {item for file in dataset.files if file.role != "train" for item in file.items}
    own_train, own_valid, test = (
        [dataset.span(file.items) for file in dataset.files if file.role == role]
        for role in ("train", "valid", "test")
    )

    def split_by(groups: list[Group]) -> tuple[list[Span], list[int]]:
        """What to validate on, and the items in a group with the dataset's own held-out ones."""
        free = [group for group in groups if held.isdisjoint(group)]
        touched = (item for group in groups if not held.isdisjoint(group) for item in group)
        valid = own_valid or held_out_of(dataset, free, share, spread, by_source)
        return valid, sorted({*touched} - held)

    valid, copies = split_by(groups := groups_in(dataset, near=bool(share or held)))
    alike, lost = len(dataset) - len(groups), size_of(spans_of(dataset, copies))
    if alike and (lost > MOST_LOST * size_of(own_train) or (share and not valid)):
        valid, copies = split_by(apart := groups_in(dataset, near=False))
        if valid and len(apart) > len(groups):
            note(ALL_ALIKE)
    if isinstance(dataset, Corpus) and alike >= MANY_COPIES * len(dataset):
        note(Caution(f"{alike:,} of {len(dataset):,} documents nearly copy another. {CLEAN_THEM}"))
    size = dataset.span(range(len(dataset)))[1]
    split = Split.of(size, valid, test, unused := spans_of(dataset, copies))
    if held:
        note_own_split(dataset, copies, note)
    if held and not split.train:
        raise MlxgptError("All the training data is in the valid or test files too. Remove those.")
    if held and isinstance(dataset, Corpus):  # A held-out file may be a part of a longer one.
        texts = (block for item in held for block in dataset.blocks(item))
        copied = list(copied_stretches(dataset, split.train, texts))
        if 0 < size_of(copied) <= MOST_LOST * size_of(split.train):
            note(Caution(f"Left out {size_of(copied):,} bytes that those have too."))
            return Split.of(size, valid, test, unused + copied)
    return split


def note_own_split(dataset: Corpus | Table, copies: list[int], note: Notify) -> None:
    for role, use in (("valid", "Holding out"), ("test", "Never training on")):
        if names := [file.name for file in dataset.files if file.role == role]:
            note(f"{use} {first_few(names)}.")
    if names := [dataset.name_of(item) for item in copies]:
        which = counted(len(names), "row" if isinstance(dataset, Table) else "document")
        note(Caution(f"Left out {which} that those have too, or nearly ({first_few(names)})."))


def spans_of(dataset: Corpus | Table, items: Iterable[int]) -> list[Span]:
    return [dataset.span(item) for item in items]


def held_out_of(
    dataset: Corpus | Table, groups: list[Group], share: Fraction, spread: bool, by_source: bool
) -> list[Span]:
    if not share:
        return []
    if isinstance(dataset, Table):
        rows = sum(map(len, groups))
        order = sorted(groups, key=lambda group: -group[-1])
        if spread:  # By a hash, so that a file may be sorted by label.
            order.sort(key=lambda group: scramble(dataset.rows[group[0]].prompt))
        count = max(int(rows * share), rows >= 10) if spread else math.ceil(rows * share)
        return whole_groups(dataset, order, min(count, rows - 1))
    apart = by_source or (spread and len(dataset.sources) <= FEW_SOURCES)
    spans = []
    for documents in [found for _, found in dataset.sources] if apart else [range(len(dataset))]:
        if own := [group for group in groups if group[0] in documents]:
            spans += (spread_over if spread else end_of)(dataset, own, share)
    return spans


def whole_groups(dataset: Corpus | Table, groups: list[Group], size: Fraction | int) -> list[Span]:
    """The first of these that come near to this size together. Failing that, the smallest."""
    spans, taken = list[Span](), 0
    sizes = [size_of(spans_of(dataset, group)) for group in groups]
    total = sum(sizes)
    for group, own in zip(groups, sizes, strict=True):
        if 2 * taken + own <= 2 * size and taken + own < total:
            spans += spans_of(dataset, group)
            taken += own
    if size and not spans and len(groups) > 1:
        return spans_of(dataset, groups[sizes.index(min(sizes))])
    return spans


def end_of(corpus: Corpus, groups: list[Group], share: Fraction) -> list[Span]:
    """The last bytes or, if those have near-copies or lie among other files, the last groups."""
    spans = merged(corpus.span(document) for group in groups for document in group)
    size, (start, stop) = math.ceil(size_of(spans) * share), spans[-1]
    cut = stop - size
    if cut < start or any(len(g) > 1 and corpus.span(g[-1])[1] > cut for g in groups):
        return whole_groups(corpus, sorted(groups, key=lambda group: -group[-1]), size)
    # Documents stay whole where that changes neither part by more than a tenth.
    after = bisect_left(corpus.ends, cut)
    nearest = min(corpus.ends[max(after - 1, 0) : after + 1], key=lambda end: abs(end - cut))
    is_near = 10 * abs(nearest - cut) <= min(size, cut - start)
    return [(nearest if is_near else corpus.character_start(cut), stop)]


def spread_over(corpus: Corpus, groups: list[Group], share: Fraction) -> list[Span]:
    """Every tenth short group, say, and the last tenth of each long document that has no copy.

    A group is long if it would be over half of either side. The short ones are counted off in
    the order of their sizes' powers of two, so that a few big ones cannot tip the share.
    """
    sizes = [size_of(spans_of(corpus, group)) for group in groups]
    longest = sum(sizes) * min(share, 1 - share) // 2
    spans, copied, owed = list[Span](), [], share.denominator // 2
    sized = zip(sizes, groups, strict=True)
    for size, group in sorted(sized, key=lambda entry: -entry[0].bit_length()):
        if size <= longest:
            taken, owed = divmod(owed + share.numerator, share.denominator)
            spans += spans_of(corpus, group) if taken else []
        elif len(group) == 1:
            spans += last_stretches(corpus, group[0], share)
        else:
            copied.append(group)
    missing = sum(sizes) * share - size_of(spans)
    return spans + (whole_groups(corpus, copied, missing) if missing > longest else [])


def last_stretches(corpus: Corpus, document: int, share: Fraction) -> Iterator[Span]:
    """Each starts at the start of a line, if that is within reach."""
    (first, end), count = corpus.span(document), STRETCHES if len(corpus) == 1 else 1
    size = math.floor((end - first) * share / count)
    for part in range(count):
        stop = corpus.character_start(first + (end - first) * (part + 1) // count)
        start = corpus.character_start(stop - size)
        reach = corpus.character_start(max(start - min(size // 10, LINE_SEARCH), 0))
        before, line_end, _ = corpus.read(reach, start).rpartition("\n")
        yield reach + len(before.encode()) + 1 if line_end else start, stop
