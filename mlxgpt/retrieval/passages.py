"""Cut a text into passages at its own boundaries: headings, paragraphs, lines and sentences."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from mlxgpt.data.documents.document import UNSPACED
from mlxgpt.data.markers import Excerpt

# Sizes are in bytes of UTF-8, of which a sentence has about as many in Japanese as in English.
LONGEST_PASSAGE, LONGEST_SENTENCE, LONGEST_HEADING = 1600, 500, 70
ENOUGH = 400  # After so much, a line that ends a sentence ends the passage too.

MARKED_HEADING = re.compile(r"(#{1,6})\s+(.{1,200}?)[\s#]*")
RULE = re.compile(r"\s*([-=*_~─━]\s*){3,}|[\s|:]*---[\s|:-]*")  # or the line under a table's head
ITEM = r"[ \t]*(?:[-*+•]\s|[・●■]|\d{1,2}[.)]\s)"
CLOSING = "[\"'”’)\\]」』）]*"
ENDS_SENTENCE = re.compile(rf"[.!?。！？]{CLOSING}\s*\Z")
NO_HEADING = re.compile(r"\s*[-*+•・]|.*([,;:、：]\s*\Z|[|\t])")
# After a full stop that is no initial's or title's, and before anything but a small letter.
SENTENCE_END = re.compile(
    rf"[.!?](?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|vs)\.)(?<!\bMrs\.){CLOSING}\s+(?![a-z\s])"
    rf"|[。！？]+(?![」』）])\s*|\n(?={ITEM}|\n|.*\|)\s*"
)
WRAPPED = re.compile(rf"(?<={UNSPACED})\s*\n\s*(?={UNSPACED})")


class Passage(NamedTuple):
    text: str
    heading: str = ""  # those that it stands under, from the title down
    line: int | None = None
    page: int | None = None
    last_line: int | None = None
    file: str = ""


class Line(NamedTuple):
    text: str
    number: int
    page: int
    opens: bool  # A blank line, a rule or the end of a page comes before it.


def passages_in(pieces: Iterable[Excerpt], is_row: bool = False) -> Iterator[Passage]:
    """A row of a table has no headings, and all of it is on the row's line."""
    if is_row:
        for text, line, _ in pieces:
            yield from (Passage(part.strip(), "", line, None, line) for part in shortened(text))
        return
    headings: dict[int, str] = {}  # by level. The title has 0, and one without marks 7.
    held: list[Line] = []
    size, fenced, unused = 0, False, None
    for line, after in pairwise(chain(lines_in(pieces), [None])):
        assert line is not None
        fenced ^= line.text.lstrip().startswith("```")
        level, heading = (None, "") if fenced else heading_of(line, held, after)
        if held and (heading or ends_passage(held[-1], line, size)):
            yield from cut(held, headings)
            held, size = [], 0
        if level is None:
            held.append(line)
            size, unused = size + len(line.text.encode()), None
            continue
        level = 0 if level == 7 and not headings and unused is None and line.number <= 1 else level
        if unused and level <= max(headings):  # Nothing stood under it, so it is all that is said.
            yield from cut([unused], {n: text for n, text in headings.items() if n < level})
        headings = {n: text for n, text in headings.items() if n < level} | {level: heading}
        unused = line
    yield from cut(held or [unused] if held or unused else [], headings)  # type: ignore[list-item]


def lines_in(pieces: Iterable[Excerpt]) -> Iterator[Line]:
    """Those that say something. Where a text has no lines of its own, their numbers are 0."""
    opens = True
    for text, first, page in pieces:
        opens = opens or page > 0
        for number, line in enumerate(text.removesuffix("\n").split("\n"), first):
            if says := bool(line.strip()) and not RULE.fullmatch(line[:200]):
                yield Line(line, number if first else 0, page, opens)
            opens = not says and "|" not in line


def heading_of(line: Line, held: list[Line], after: Line | None) -> tuple[int | None, str]:
    """Its level and its words, if it is marked as one, or is a short line above longer ones."""
    if marked := MARKED_HEADING.fullmatch(line.text[:300]):
        return len(marked[1]), marked[2]
    stands_apart = not held or bool(ENDS_SENTENCE.search(held[-1].text[-20:])) or line.opens
    if not (stands_apart and is_label(line) and after) or after.text.lstrip()[0].islower():
        return None, ""
    if held and is_label(held[-1]):  # the last of a list
        return None, ""
    return (None, "") if is_label(after) and (held or line.number > 1) else (7, line.text.strip())


def is_label(line: Line) -> bool:
    text = line.text
    is_short = len(text) <= LONGEST_HEADING and len(text.strip().encode()) <= LONGEST_HEADING
    return is_short and not (ENDS_SENTENCE.search(text) or NO_HEADING.match(text))


def ends_passage(last: Line, line: Line, size: int) -> bool:
    if line.page != last.page or size > 4 * LONGEST_PASSAGE:
        return True
    if ENDS_SENTENCE.search(last.text[-20:]):
        return line.opens or size >= ENOUGH
    # A list stays with what introduces it.
    return line.opens and (size >= ENOUGH or not (is_label(last) or NO_HEADING.match(last.text)))


def cut(lines: list[Line], headings: dict[int, str]) -> Iterator[Passage]:
    if not lines:
        return
    text = "".join(("\n\n" if line.opens else "\n") + line.text for line in lines).lstrip("\n")
    numbers = [n for line in lines for n in [line.number] * (1 + line.opens)][lines[0].opens :]
    heading, row = " > ".join(headings.values()), 0
    for part in shortened(text):
        first = row + part.count("\n", 0, len(part) - len(part.lstrip()))
        if kept := part.strip():
            start, end = numbers[first] or None, numbers[first + kept.count("\n")] or None
            yield Passage(kept, heading, start, lines[0].page or None, end)
        row += part.count("\n")


def shortened(text: str) -> Iterator[str]:
    """In parts of about equal length, which end where sentences do."""
    if (size := len(text.encode())) <= LONGEST_PASSAGE:
        yield text
        return
    wanted, part = size / -(-size // LONGEST_PASSAGE), ""
    for sentence in sentences_in(text):
        if part and len(part.encode()) + len(sentence.encode()) / 2 > wanted:
            yield part
            part = ""
        part += sentence
    yield part


def sentences_in(text: str) -> Iterator[str]:
    """Together they are the text. One that goes on and on is cut at a line's end or a space."""
    ends = [end.end() for end in SENTENCE_END.finditer(text)]
    for start, stop in pairwise([0, *ends, len(text)]):
        while start < stop:
            part = text[start : min(stop, start + LONGEST_SENTENCE)]
            part = part.encode()[:LONGEST_SENTENCE].decode(errors="ignore")
            if start + len(part) < stop:
                places = (part.rfind(mark, len(part) // 2) + 1 for mark in "\n、 ")
                part = part[: next(filter(None, places), None)]
            yield part
            start += len(part)


def on_one_line(text: str) -> str:
    return " ".join(WRAPPED.sub("", text).split())
