"""Questions with known answers: tell their passages, and make a reader's rows from them (RAFT)."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial

from mlxgpt.data.conversations import Message
from mlxgpt.data.examples import Row
from mlxgpt.data.hashing import scramble
from mlxgpt.details import NotesPrompt
from mlxgpt.retrieval.notes import SOURCES, IndexedNotes
from mlxgpt.retrieval.passages import Passage, on_one_line
from mlxgpt.retrieval.prompt import (
    SAYS_NOT_IN_NOTES,
    Sentence,
    as_many_as_fit,
    not_in_notes,
    ranked_sentences,
    with_notes,
)
from mlxgpt.retrieval.search import Hit
from mlxgpt.tokens.batches import coarse_length

WITHHELD_EVERY = 10  # questions. Of those, half lose their passage, and half its whole file.
DISTRACTOR_TOKENS = 24  # at least. More fill the row up to a length that needs no padding.
LEAST_SUPPORT = 0.5  # of a question and its answer, in a passage that does not quote the answer


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", on_one_line(text)).casefold()


def holds(text: str, answer: str) -> bool:
    """Whether the answer occurs in the text, and not within a longer word or number."""
    text, answer = plain(text), plain(answer).rstrip(".。")
    if answer not in text:  # Compiling a pattern takes far longer.
        return False
    return re.search(rf"(?<![a-z0-9]){re.escape(answer)}(?![a-z0-9])", text) is not None


def has_place(row: Row) -> bool:
    return "line" in row.cells or "page" in row.cells


def is_answerable(row: Row) -> bool:
    return not SAYS_NOT_IN_NOTES.search(row["answer"])


def is_its_passage(row: Row, passage: Passage) -> bool:
    """It is at the row's `file` and `line` or `page`. Without those, it holds the answer."""
    cells, (_, _, line, page, last_line, file) = row.cells, passage
    if not plain(f"/{file}").endswith(plain("/" + cells.get("file", file).lstrip("/"))):
        return False
    if "line" in cells and line and last_line:
        return line <= int(cells["line"]) <= last_line
    if "page" in cells and page:
        return page == int(cells["page"])
    return holds(f"{passage.heading}\n{passage.text}", row["answer"])


def reader_turns(
    row: Row,
    notes: IndexedNotes,
    prompt: NotesPrompt,
    length_of: Callable[[list[Message]], int],
    context: int,
) -> list[Message] | None:
    """The question among distractors, and its answer. None, if the notes have no passage for it.

    `length_of` gives the tokens that some turns take.
    """
    question, answer = row["question"], row["answer"]
    hits, required = notes.hits(question), list[Sentence]()
    turn, withheld = divmod(scramble(question), WITHHELD_EVERY)
    if not is_answerable(row):
        hits, answer = hits[:SOURCES], not_in_notes(question)
    elif not (own := own_hit(row, hits, notes)):
        return None
    elif withheld == 0:
        elsewhere = (
            notes.hits(question, keep=lambda p: p.file != own.passage.file) if turn % 2 else []
        )
        hits = [hit for hit in elsewhere or hits if hit.passage != own.passage]
        hits = [hit for hit in hits if not holds(hit.passage.text, answer)][:SOURCES]
        answer = not_in_notes(question)
    else:
        hits = [own, *[hit for hit in hits if hit.passage != own.passage][: SOURCES - 1]]
        whole = [sentence for sentence in ranked_sentences(hits) if sentence.hit == 0]
        required = [sentence for sentence in whole if holds(sentence.text, answer)][:1] or whole
    ranked = ranked_sentences(hits)
    required = required or ranked[:1]

    def turns(sentences: list[Sentence]) -> list[Message]:
        return [with_notes(question, sentences, prompt), {"role": "assistant", "content": answer}]

    room = min(coarse_length(length_of(turns(required)) + DISTRACTOR_TOKENS), context)
    return turns(as_many_as_fit(ranked, lambda some: length_of(turns(some)) <= room, required))


def own_hit(row: Row, hits: list[Hit], notes: IndexedNotes) -> Hit | None:
    """Among the question's hits or else, with the lowest rank, among those of its answer too."""

    def first_of(some: list[Hit]) -> Hit | None:
        own = [hit for hit in some if is_its_passage(row, hit.passage)]
        # A long paragraph makes several passages on one line.
        return max(own, key=lambda hit: holds(hit.passage.text, row["answer"]), default=None)

    if own := first_of(hits if has_place(row) else hits[:SOURCES]):
        return own
    keep = partial(is_its_passage, row) if has_place(row) else None
    both = notes.hits(f"{row['question']} {row['answer']}", keep=keep)
    supporting = (hit for hit in both[:1] if hit.coverage >= LEAST_SUPPORT)
    own = first_of(both[:SOURCES]) or next(supporting, None)
    return own and next((hit for hit in hits if hit.passage == own.passage), own._replace(score=0))
