"""Tell a question that leans on those before it, and which of their terms to search for too."""

import re
from collections.abc import Iterable, Sequence

from mlxgpt.retrieval.terms import UNSPACED_RUN, Term, terms_of

POINTS_BACK = re.compile(
    r"(?i)\b(it|its|they|them|their|he|him|his|she|her|these|those|else)\b"
    r"|\b(this|that|there|one|then|more)\W*\Z|\b(is|was|does|did|do|for|about) (this|that)\b"
    r"|そ[れのこ]|彼"
)
GOES_ON = re.compile(r"(?i)\W*((and|but|also|so|what about|how about)\b|では|じゃあ|他に|ほかに)")
EARLIER_QUESTIONS = 3
# All earlier terms together count as so many words: more where they stand for a pronoun, and less
# where they only decide among the passages on a new subject.
FOR_A_PRONOUN, FOR_A_TIE = 1.5, 0.6
SHORT_QUESTION = 1.5  # words. Japanese in particular leaves out what was just said.
TERMS_IN_UNSPACED_WORD = 3


def words_in(terms: Iterable[Term]) -> float:
    return sum(
        t.weight / (TERMS_IN_UNSPACED_WORD if UNSPACED_RUN.match(t.word) else 1) for t in terms
    )


def points_back(question: str) -> bool:
    return POINTS_BACK.search(question) is not None


def earlier_terms(question: str, earlier: Sequence[str]) -> list[Term]:
    """Those of the questions that it follows, back to one that stands by itself."""
    own = terms_of(question)
    terms, asked = dict[str, Term](), question
    for before in earlier[::-1][:EARLIER_QUESTIONS]:
        is_short = asked is question and words_in(own) <= SHORT_QUESTION
        if not (points_back(asked) or GOES_ON.match(asked) or is_short or not terms_of(asked)):
            break
        terms |= {term.stem: term for term in terms_of(before)}
        asked = before
    for term in own:
        terms.pop(term.stem, None)
    allowed = FOR_A_PRONOUN if points_back(question) else FOR_A_TIE
    scale = allowed / max(words_in(terms.values()), FOR_A_PRONOUN)
    return [term._replace(weight=term.weight * scale) for term in terms.values()]
