"""Find the passages for a question: FTS5 proposes some, and a closer look puts them in order."""

import math
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import accumulate, chain, pairwise
from statistics import fmean
from typing import NamedTuple

from mlxgpt.retrieval.index import Index
from mlxgpt.retrieval.passages import Passage, sentences_in
from mlxgpt.retrieval.terms import (
    MOST_TERMS,
    UNSPACED_RUN,
    Term,
    query_for,
    spaced,
    stems_in,
    terms_of,
)

CANDIDATES = 20
MOST_MATCHES = 10_000  # passages that FTS5 scores. It is given the rarest terms, up to so many.
SATURATION, LENGTH_EFFECT = 0.6, 0.7  # BM25's k1 and b
SENTENCE_WEIGHT, PHRASE_WEIGHT, NUMBER_BONUS = 0.9, 0.65, 0.15
START = 4  # letters. Words that begin alike are often related where their stems differ.
ASKS_FOR_NUMBER = re.compile(
    r"(?i)\A\W*when\b|how (many|much|long|old|far)|wh(at|ich) (year|date|time|century|percent)"
)
NUMBER = re.compile(r"(?i)\d|\b(two|three|four|five|six|seven|eight|nine|ten)\b")
MANY_PASSAGES = 1000  # In fewer, a word may well be missing by chance, and so it counts for less.


class Hit(NamedTuple):
    """Scores are fractions of the weight of all the question's terms."""

    passage: Passage
    score: float
    coverage: float  # the terms that it has, with its headings
    sentences: list[tuple[str, float]]  # each with a score of its own


def search(
    index: Index,
    question: str,
    more: Sequence[Term] = (),
    keep: Callable[[Passage], bool] | None = None,
) -> list[Hit]:
    """The best comes first. Of passages with the same text, one is kept."""
    terms = [*terms_of(question), *more][:MOST_TERMS]
    counts = dict(zip(terms, index.passages_with([term.stem for term in terms]), strict=True))
    found = candidates(index, counts, CANDIDATES * (1 if keep is None else 10))
    found = [pair for pair in found if keep is None or keep(pair[1])][:CANDIDATES]
    missing = min(math.log(index.size + 1, MANY_PASSAGES), 1)
    weights = {
        term.stem: term.weight * rarity(count, index.size) * (1 if count else missing)
        for term, count in counts.items()
    }
    hits: dict[str, Hit] = {}
    for hit in (
        sorted(scored(found, weights, question), key=lambda hit: -hit.score) if found else ()
    ):
        hits.setdefault(hit.passage.text, hit)
    return list(hits.values())


def candidates(index: Index, counts: dict[Term, int], limit: int) -> list[tuple[str, Passage]]:
    """Passages with any of the rarest terms or, if even those are common, with several at once."""
    known = sorted((term for term in counts if counts[term]), key=counts.__getitem__)
    matches = accumulate(counts[term] for term in known)
    rare = [term for term, total in zip(known, matches, strict=True) if total <= MOST_MATCHES]
    queries = [query_for(rare, "OR")] if rare else [query_for(known[:n], "AND") for n in (3, 2, 1)]
    found = (index.matching(query, MOST_MATCHES, limit) for query in queries if query)
    return next(filter(None, found), [])


def rarity(count: int, passages: float) -> float:
    """BM25's inverse document frequency, in Lucene's form, which suits a few passages too."""
    return math.log(1 + (max(passages - count, 0) + 0.5) / (count + 0.5))


def scored(
    found: list[tuple[str, Passage]], weights: dict[str, float], question: str
) -> Iterable[Hit]:
    """BM25, with more for one sentence that has much of the question, and for its very phrases."""
    parts = [[f"{title} {p.heading}", *sentences_in(p.text)] for title, p in found]
    stems = iter(stems_in([spaced(text) for texts in parts for text in texts], weights))
    usual, total = fmean([len(passage.text) for _, passage in found]), sum(weights.values())
    phrases, wants_number = set(pairwise(words_of(question))), ASKS_FOR_NUMBER.search(question)

    def share(has: Container[str], starts: Container[str] = ()) -> float:
        return (
            sum(w for stem, w in weights.items() if stem in has or stem[:START] in starts) / total
        )

    for (_, passage), texts in zip(found, parts, strict=True):
        heading, *own = [list(next(stems).values()) for _ in texts]
        counts = Counter(chain(heading, *own))
        damping = SATURATION * (1 - LENGTH_EFFECT + LENGTH_EFFECT * len(passage.text) / usual)
        bm25 = sum(weights[s] * n * (1 + SATURATION) / (n + damping) for s, n in counts.items())
        sentences, shared = [], set[tuple[str, str]]()
        for text, has in zip(texts[1:], own, strict=True):
            words = words_of(text)
            shared |= phrases.intersection(pairwise(words))
            bonus = NUMBER_BONUS if wants_number and NUMBER.search(text) else 0
            sentences.append((text, share(has + heading, {word[:START] for word in words}) + bonus))
        score = bm25 / total + SENTENCE_WEIGHT * max(value for _, value in sentences)
        score += PHRASE_WEIGHT * len(shared) / max(len(phrases), 1)
        yield Hit(passage, score, share(counts), sentences)


def words_of(text: str) -> list[str]:
    """All those of scripts with spaces, as they are written."""
    return re.findall(r"\w+", UNSPACED_RUN.sub(" ", text.lower()))
