"""Compare an answer with the expected one, as SQuAD does. In Japanese, each character is a word."""

import re
import string
import unicodedata
from collections import Counter

from mlxgpt.data.documents.document import UNSPACED

PUNCTUATION = str.maketrans("", "", string.punctuation + "、。「」『』・")
ARTICLE = re.compile(r"\b(a|an|the)\b")


def words_in(answer: str) -> list[str]:
    """Without case, punctuation and articles."""
    text = unicodedata.normalize("NFKC", answer).lower().translate(PUNCTUATION)
    return re.sub(UNSPACED, r" \g<0> ", ARTICLE.sub(" ", text)).split()


def is_exact(got: str, expected: str) -> bool:
    return words_in(got) == words_in(expected)


def f1_of(got: str, expected: str) -> float:
    """The harmonic mean of the shares of each one's words that the other has too."""
    ours, theirs = Counter(words_in(got)), Counter(words_in(expected))
    if not (ours and theirs):
        return float(ours == theirs)
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())
