"""Divide a text at end-of-text markers, and leave out Project Gutenberg's header and licence."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

MARKER = r"<\|(?:end|start)oftext\|>"
QUOTING = r"\s\"'`()\[\]「」“”‘’"
# At either end of a line, or between two texts. Elsewhere a sentence is speaking about the marker.
SEPARATOR = re.compile(
    rf"^[ \t]*{MARKER}[ \t]*\n?|{MARKER}(?:[ \t]*\n|\Z)|(?<=[^{QUOTING}]){MARKER}(?=[^{QUOTING}])",
    re.MULTILINE,
)
GUTENBERG = re.compile(
    r"^ ?\*\*\* ?(START|END) OF TH(?:E|IS) PROJECT GUTENBERG(?:[^*]{0,300}\*\*\*)?.*\n*",
    re.MULTILINE,
)
SPLIT = ("Split ", " into documents at <|endoftext|>. --verbatim keeps that marker as text.")
TRIMMED = ("Left out Project Gutenberg's header and licence in ", ". --verbatim keeps them.")

Remark = Callable[[tuple[str, str]], None]  # is given SPLIT or TRIMMED


def marked_documents(blocks: Iterable[str], remark: Remark) -> Iterator[tuple[int, Iterable[str]]]:
    """Each document's number and blocks, from blocks that end at line ends."""
    for number, group in groupby(numbered(within_books(blocks, remark), remark), lambda p: p[0]):
        yield number, (piece for _, piece in group)


def numbered(blocks: Iterable[str], remark: Remark) -> Iterator[tuple[int, str]]:
    """Documents count from 1 in a text that has markers. One that has none is document 0."""
    number, begun = 0, False
    for block in blocks:
        pieces = SEPARATOR.split(block) if "oftext|>" in block else [block]
        if len(pieces) > 1:
            remark(SPLIT)
            number = number or int(not begun)
        for place, piece in enumerate(pieces):
            if place and begun:
                number, begun = number + 1, False
            if begun := begun or bool(piece.strip()) or not number:
                yield number, piece


def within_books(blocks: Iterable[str], remark: Remark) -> Iterator[str]:
    """What stands between a START line and an END line. A file may hold several books."""
    inside = True
    for place, block in enumerate(blocks):
        text, *rest = GUTENBERG.split(block) if "PROJECT GUTENBERG" in block else [block]
        if rest:
            remark(TRIMMED)
        if inside and not (place == 0 and rest[:1] == ["START"]):
            yield text
        for word, text in zip(rest[::2], rest[1::2], strict=True):
            if inside := word == "START":
                yield text
