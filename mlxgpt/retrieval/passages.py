"""Cut a text into passages at its own boundaries: headings, paragraphs, lines and sentences."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from mlxgpt.data.documents.document import UNSPACED
from mlxgpt.data.markers import Excerpt

# Sizes are in bytes of UTF-8, of which a sentence has about as many in Japanese as in English.
LONGEST_PASSAGE, LONGEST_SENTENCE, LONGEST_HEADING = 1600, 500, 70
MOST_HEADING_WORDS = 6  # with no blank line below it
TITLE, UNMARKED, COLUMNS = 0, 7, 8  # levels of headings, around Markdown's 1 to 6
ENOUGH = 400  # After so much, a line that ends a sentence ends the passage too.

MARKED_HEADING = re.compile(r"(#{1,6})\s+(\S.*?)(?:\s+#+)?\s*")
RULE = re.compile(r"\s*([-=*_~─━]\s*){3,}|[\s|:]*---[\s|:-]*")  # or the line under a table's head
ITEM = r"[ \t]*(?:[-*+•]\s|[・●■]|\d{1,2}[.)]\s)"
CLOSING = "[\"'”’)\\]」』）]*"
ENDS_SENTENCE = re.compile(rf"[.!?。！？]{CLOSING}\s*\Z")
NO_HEADING = re.compile(r"\s*[-*+•・]|.*([,;:、]\s*\Z|[|\t：]|: )")
# After a full stop that does not end an initial or a title, unless a small letter follows.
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


END = Line("", 0, 0, True)


def passages_in(pieces: Iterable[Excerpt]) -> Iterator[Passage]:
    """Every line is in one passage, or is the heading of some."""
    headings: dict[int, str] = {}  # by level
    held, size, fenced = list[Line](), 0, False
    unused: Line | None = None  # the last heading, until something stands under it
    for place, (line, after) in enumerate(pairwise(chain(lines_in(pieces), [END]))):
        fenced ^= line.text.lstrip().startswith("```")
        heading = None if fenced else heading_of(line, held, after, place == 0)
        leaves_table = COLUMNS in headings and not is_row(line)
        if held and (heading or leaves_table or ends_passage(held[-1], line, size)):
            yield from cut(held, headings)
            held, size = [], 0
        if leaves_table:
            del headings[COLUMNS]
        if heading is None:
            held.append(line)
            size, unused = size + len(line.text.encode()), None
            continue
        above = {level: words for level, words in headings.items() if level < heading[0]}
        if unused and above != headings:
            yield from cut([unused], dict([*headings.items()][:-1]))
        headings, unused = above | dict([heading]), line
    if last := [unused] if unused else held:
        yield from cut(last, headings)


def row_passages(pieces: Iterable[Excerpt]) -> Iterator[Passage]:
    """A row of a table has no headings, and all of it is cited by the row's line."""
    for text, line, _ in pieces:
        parts = filter(None, map(str.strip, shortened(text)))
        yield from (Passage(part, line=line, last_line=line) for part in parts)


def lines_in(pieces: Iterable[Excerpt]) -> Iterator[Line]:
    """Those that say something. Where a text has no lines of its own, their numbers are 0."""
    opens = True
    for text, first, page in pieces:
        opens = opens or page > 0
        for number, line in enumerate(text.removesuffix("\n").split("\n"), first):
            if says := bool(line.strip()) and not RULE.fullmatch(line[:200]):
                yield Line(line, number if first else 0, page, opens)
            opens = not says and "|" not in line


def heading_of(line: Line, held: list[Line], after: Line, is_first: bool) -> tuple[int, str] | None:
    """Its level and its words, if it is marked as one, or is a short line above longer ones."""
    if len(line.text) < 300 and (marked := MARKED_HEADING.fullmatch(line.text)):
        return len(marked[1]), marked[2]
    if line.opens and is_row(line) and is_row(after) and not after.opens and len(line.text) < 300:
        return COLUMNS, line.text.strip("| \t")
    if not is_label(line) or after is END or after.text.lstrip()[0].islower():
        return None
    words = len(line.text.split()) + len(re.findall(UNSPACED, line.text)) // 3
    if not after.opens and words > MOST_HEADING_WORDS:  # It may be wrapped text.
        return None
    if held and (is_label(held[-1]) or not (line.opens or ends_sentence(held[-1]))):
        return None
    if is_first:
        return TITLE, line.text.strip()
    return None if is_label(after) else (UNMARKED, line.text.strip())


def is_row(line: Line) -> bool:
    return " | " in line.text or line.text.startswith("|")


def ends_sentence(line: Line) -> bool:
    return ENDS_SENTENCE.search(line.text.rstrip()[-20:]) is not None


def is_label(line: Line) -> bool:
    text = line.text
    is_short = len(text) <= LONGEST_HEADING and len(text.strip().encode()) <= LONGEST_HEADING
    return is_short and not (ENDS_SENTENCE.search(text) or NO_HEADING.match(text))


def ends_passage(last: Line, line: Line, size: int) -> bool:
    if line.page != last.page or size > 4 * LONGEST_PASSAGE:
        return True
    if ends_sentence(last):
        return line.opens or size >= ENOUGH
    # A list stays with what introduces it.
    is_listed = any(
        len(one.text.encode()) <= LONGEST_HEADING or re.match(ITEM, one.text)
        for one in (last, line)
    )
    return line.opens and (size >= ENOUGH or not is_listed)


def cut(lines: list[Line], headings: dict[int, str]) -> Iterator[Passage]:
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
