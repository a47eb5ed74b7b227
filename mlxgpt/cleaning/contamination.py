"""Find documents that share 13 words with a test, as GPT-3 looked for its benchmarks."""

import re
from collections.abc import Iterator

import numpy as np

from mlxgpt.data.corpus import Corpus
from mlxgpt.data.hashing import UNSPACED, distinct, is_among, run_hashes, word_hashes, words_of

WORDS = 13
# Japanese takes about two characters for each word of English. So a word counts twice, and a
# character of a script without spaces once.
UNITS = 2 * WORDS
IS_CHARACTER = re.compile(f"[{UNSPACED}]").match


def units_in(corpus: Corpus, document: int) -> Iterator[list[str]]:
    """A block at a time, each beginning with the end of the one before."""
    units: list[str] = []
    rest = ""
    for block in corpus.blocks(document):
        # The last word may go on in the next block.
        text, space, rest = (rest + block).rpartition(" ")
        if len(rest) > 100:
            text, rest = text + space + rest, ""
        units = units[1 - UNITS :] + units_of(text)
        yield units
    yield units[1 - UNITS :] + units_of(rest)


def units_of(text: str) -> list[str]:
    words = words_of(text)
    return [
        unit for w in words for unit in ((w,) if not w.isascii() and IS_CHARACTER(w) else (w, w))
    ]


class Passages:
    """Every run of 13 words in the tests."""

    def __init__(self, tests: Corpus) -> None:
        found, self.too_short = [], 0
        for test in range(len(tests)):
            runs = [run_hashes(word_hashes(units), UNITS) for units in units_in(tests, test)]
            self.too_short += not any(map(len, runs))
            found += runs
        self.hashes = distinct(np.concatenate(found))

    def shared_with(self, corpus: Corpus, document: int) -> str | None:
        """The first passage that the document has too."""
        for units in units_in(corpus, document):
            runs = run_hashes(word_hashes(units), UNITS)
            if len(places := np.flatnonzero(is_among(runs, self.hashes))):
                return in_words(units[places[0] : places[0] + UNITS])
        return None


def in_words(units: list[str]) -> str:
    text, repeat = "", None
    for unit in units:
        if IS_CHARACTER(unit):
            text, repeat = text + unit, None
        else:
            text, repeat = (text, None) if unit == repeat else (f"{text} {unit}", unit)
    return text.strip()
