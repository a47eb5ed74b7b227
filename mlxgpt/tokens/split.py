"""Choose the text that is held out: its end, or a part of every file and folder."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from mlxgpt.text.corpus import SAMPLE_BYTES, Corpus, Span

FEW_SOURCES = 20  # Each of so few is split by itself. More come from a shell's `*`.
STRETCHES = 10  # held out of a lone document, when spreading is asked for
LINE_SEARCH = 1000  # bytes, in which a cut looks back for the start of a line


@dataclass(frozen=True)
class Sides:
    """The bytes to train on and those to score on, in the order of the text."""

    train: list[Span]
    held_out: list[Span]


def split_corpus(
    corpus: Corpus, fraction: float, spread: bool = False, by_source: bool = False
) -> list[Sides]:
    """The sides of the whole text or, `by_source`, those of each file or folder that was given."""
    share = Fraction(str(fraction))  # In floating point, a tenth of 30 is a little more than 3.
    sources, whole = [documents for _, documents in corpus.sources], range(len(corpus))

    def held_out_of(documents: range) -> list[Span]:
        if corpus.first_held_out is not None:
            return [corpus.span(range(corpus.first_held_out, len(corpus)))]
        if not spread:
            return [(split_point(corpus, documents, share), corpus.span(documents)[1])]
        apart = sources if not by_source and len(sources) <= FEW_SOURCES else [documents]
        return sorted(span for part in apart for span in spread_over(corpus, part, share))

    return [
        sides_of(corpus.span(part), held_out_of(part))
        for part in (sources if by_source else [whole])
    ]


def split_point(corpus: Corpus, documents: range, share: Fraction) -> int:
    """The byte from which the end of these documents is held out."""
    start, stop = corpus.span(documents)
    cut = stop - (size := math.ceil((stop - start) * share))
    # Documents stay whole where that changes neither part by more than a tenth.
    after = bisect_left(corpus.ends, cut)
    nearest = min(corpus.ends[max(after - 1, 0) : after + 1], key=lambda end: abs(end - cut))
    whole = 10 * abs(nearest - cut) <= min(size, cut - start)
    return nearest if whole else corpus.character_start(cut)


def spread_over(corpus: Corpus, documents: range, share: Fraction) -> Iterator[Span]:
    """Every tenth short document, say, and the last tenth of each long one.

    A document is long if it would be over half of either side. The short ones are counted off in
    the order of their sizes' powers of two, so that a few big ones cannot tip the share.
    """
    start, stop = corpus.span(documents)
    longest, short = (stop - start) * min(share, 1 - share) / 2, []
    for first, end in map(corpus.span, documents):
        if end - first <= longest:
            short.append((first, end))
            continue
        count = STRETCHES if len(corpus) == 1 else 1
        for part in range(count):
            part_end = corpus.character_start(first + (end - first) * (part + 1) // count)
            size = math.floor((end - first) * share / count)
            yield line_start(corpus, part_end - size, size // 10), part_end
    short.sort(key=lambda span: -(span[1] - span[0]).bit_length())
    owed, each = share.denominator // 2, share.numerator
    for span in short:
        taken, owed = divmod(owed + each, share.denominator)
        if taken:
            yield span


def line_start(corpus: Corpus, position: int, reach: int) -> int:
    """The start of the line at this byte if that is within reach, or else of the character."""
    position = corpus.character_start(position)
    first = corpus.character_start(max(position - min(reach, LINE_SEARCH), 0))
    before, line_end, _ = corpus.read(first, position).rpartition("\n")
    return first + len(before.encode()) + 1 if line_end else position


def sides_of(whole: Span, held_out: Sequence[Span]) -> Sides:
    """Spans that touch are joined, and empty ones dropped."""
    sides, at = Sides([], []), whole[0]
    for start, stop in held_out:
        start = max(start, at)
        if start >= stop:
            continue
        if start > at:
            sides.train.append((at, start))
        elif sides.held_out:
            start = sides.held_out.pop()[0]
        sides.held_out.append((start, at := stop))
    if at < whole[1]:
        sides.train.append((at, whole[1]))
    return sides


def size_of(spans: Sequence[Span]) -> int:
    return sum(stop - start for start, stop in spans)


def training_sample(corpus: Corpus, split: Sequence[Sides]) -> Iterator[str]:
    """What a tokenizer learns from. Each source of a mixture gets an equal limit."""
    for sides in split:
        if sides.train:
            yield from corpus.sample(sides.train, SAMPLE_BYTES // len(split))
