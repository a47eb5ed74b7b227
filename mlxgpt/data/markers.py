"""Divide text at end-of-text markers, and leave out base64 and Project Gutenberg's licence."""

import re
import string
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

MARKER = r"<\|(?:end|start)oftext\|>"
# Elsewhere, between spaces or within a pair of quotes, a sentence is speaking about the marker.
ENCLOSED = "|".join(
    rf"(?<={re.escape(a)}){MARKER}{re.escape(b)}"
    for a, b in ('""', "''", "``", "()", "[]", "「」", "“”", "‘’")
)
BETWEEN_TEXTS = rf"(?<=[.!?。][\"']){MARKER}(?=\S)|(?<=\S)(?!{ENCLOSED}){MARKER}(?=\S)"
SEPARATOR = re.compile(
    rf"^[ \t]*{MARKER}[ \t]*\n?|{MARKER}(?:[ \t]*\n|\Z)|{BETWEEN_TEXTS}", re.MULTILINE
)
GUTENBERG = re.compile(
    r"^ ?\*\*\* ?(START|END) OF TH(?:E|IS) PROJECT GUTENBERG(?:[^*]{0,300}\*\*\*)?.*\n*",
    re.MULTILINE,
)
# In a data: address, in one long run, or in lines of a mail's width. Unlike DNA or the digits of
# pi, it mixes capitals, small letters and digits.
MIXED = "".join(f"(?=[A-Za-z0-9+/]{{0,59}}[{kind}])" for kind in ("A-Z", "a-z", "0-9"))
BASE64 = re.compile(
    r"data:[\w/+.-]{1,50};base64,[A-Za-z0-9+/=]+"
    rf"|(?<![A-Za-z0-9+/])(?=[A-Za-z0-9+/]{{60}}){MIXED}"
    r"(?:[A-Za-z0-9+/]{200,}|(?:[A-Za-z0-9+/]{60,80}\n){3,}(?:[A-Za-z0-9+/]+(?==|$))?)={0,2}",
    re.MULTILINE,
)
ALPHABET = (string.ascii_letters + string.digits + "+/").encode()
TO_ONE_LETTER = bytes.maketrans(ALPHABET, b"a" * len(ALPHABET))

Remark = Callable[[str, str], None]  # is given the words before a file's name, and those after it


class Excerpt(NamedTuple):
    """A stretch of a document, and the line or page of its file on which it starts."""

    text: str
    line: int = 0
    page: int = 0


def divided(
    piece: Excerpt, pattern: re.Pattern[str]
) -> Iterator[tuple[Excerpt, re.Match[str] | None]]:
    """What stands between the matches, each with the match that ends it."""
    (text, line, page), at = piece, 0
    for match in pattern.finditer(text):
        yield Excerpt(text[at : match.start()], line, page), match
        line, at = line + text.count("\n", at, match.end()), match.end()
    yield Excerpt(text[at:], line, page), None


def prose_in(pieces: Iterable[Excerpt], remark: Remark) -> Iterator[Excerpt]:
    """Pieces have to end at line ends. A file may hold several of Project Gutenberg's books."""
    inside = True
    for place, piece in enumerate(pieces):
        marked = "PROJECT GUTENBERG" in piece.text
        for number, (part, end) in enumerate(
            divided(piece, GUTENBERG) if marked else [(piece, None)]
        ):
            is_header = place == number == 0 and end and end[1] == "START"
            if inside and not is_header:
                yield from without_base64(part, remark)
            if end:
                remark(
                    "Left out Project Gutenberg's header and licence in ",
                    ". --verbatim keeps them.",
                )
                inside = end[1] == "START"


def has_base64(text: str) -> bool:
    # These two searches are many times faster than the pattern's.
    is_likely = ";base64," in text or b"a" * 60 in text.encode().translate(TO_ONE_LETTER)
    return is_likely and BASE64.search(text) is not None


def without_base64(piece: Excerpt, remark: Remark) -> Iterator[Excerpt]:
    for part, found in divided(piece, BASE64) if has_base64(piece.text) else [(piece, None)]:
        if found:
            remark("Left out base64 in ", ". --verbatim keeps it.")
        yield part


def marked_documents(pieces: Iterable[Excerpt], remark: Remark) -> Iterator[Iterable[Excerpt]]:
    def numbered() -> Iterator[tuple[int, Excerpt]]:
        number, begun = 0, False
        for piece in pieces:
            marked = "oftext|>" in piece.text
            for part, marker in divided(piece, SEPARATOR) if marked else [(piece, None)]:
                # White space between two markers is not a document.
                if begun := begun or bool(part.text.strip()) or not (number or marker):
                    yield number, part
                if marker:
                    remark(
                        "Split ",
                        " into documents at <|endoftext|>. --verbatim keeps that marker as text.",
                    )
                    number, begun = number + 1, False

    for _, group in groupby(numbered(), key=lambda pair: pair[0]):
        yield (piece for _, piece in group)
