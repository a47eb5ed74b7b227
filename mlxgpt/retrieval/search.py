"""Find the passages for a question: FTS5 proposes some, and a closer look puts them in order."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from mlxgpt.retrieval.index import Index
from mlxgpt.retrieval.passages import Passage, sentences_in
from mlxgpt.retrieval.terms import MOST_TERMS, Term, query_for, spaced, stems_in

CANDIDATES = 20
MOST_MATCHES = 10_000  # passages that FTS5 scores. It is given the rarest terms, up to so many.
SATURATION, LENGTH_EFFECT = 0.6, 0.7  # BM25's k1 and b
SENTENCE_WEIGHT, PHRASE_WEIGHT = 0.75, 0.2
MANY_PASSAGES = 1000  # In fewer, a word may well be missing by chance, and so it counts for less.


class Hit(NamedTuple):
    """Scores are fractions of the weight of all the question's terms."""

    passage: Passage
    score: float
    coverage: float  # the terms that it has, with its headings
    sentences: list[tuple[str, float]]  # each with its own coverage


def search(
    index: Index, terms: Sequence[Term], keep: Callable[[Passage], bool] | None = None
) -> list[Hit]:
    """The best comes first. Of passages with the same text, one is kept."""
    terms = terms[:MOST_TERMS]
    counts = dict(zip(terms, index.passages_with([term.stem for term in terms]), strict=True))
    found = candidates(index, counts, CANDIDATES * (1 if keep is None else 10))
    found = [pair for pair in found if keep is None or keep(pair[1])][:CANDIDATES]
    missing = min(math.log(index.size + 2, MANY_PASSAGES), 1)
    weights = {
        term.stem: term.weight * rarity(count, index.size) * (1 if count else missing)
        for term, count in counts.items()
    }
    hits: dict[str, Hit] = {}
    for hit in sorted(scored(found, weights), key=lambda hit: -hit.score) if found else ():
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


def scored(found: list[tuple[str, Passage]], weights: dict[str, float]) -> Iterable[Hit]:
    """BM25, with more for terms that share a sentence, or follow each other as they were asked."""
    parts = [[f"{title} {p.heading}", *sentences_in(p.text)] for title, p in found]
    stems = iter(stems_in([spaced(text) for texts in parts for text in texts], weights))
    usual = fmean([len(passage.text) for _, passage in found])
    phrases, total = set(pairwise(weights)), sum(weights.values())

    def share(found: Iterable[str]) -> float:
        return math.fsum(weights[stem] for stem in set(found)) / total

    for (_, passage), texts in zip(found, parts, strict=True):
        heading, *sentences = own = [next(stems) for _ in texts]
        counts = Counter(stem for places in own for stem in places.values())
        damping = SATURATION * (1 - LENGTH_EFFECT + LENGTH_EFFECT * len(passage.text) / usual)
        bm25 = sum(weights[s] * n * (1 + SATURATION) / (n + damping) for s, n in counts.items())
        shares = [share([*places.values(), *heading.values()]) for places in sentences]
        pairs = {(s, places.get(at + 1)) for places in sentences for at, s in places.items()}
        in_phrases = share(stem for pair in phrases & pairs for stem in pair)
        score = bm25 / total + SENTENCE_WEIGHT * max(shares) + PHRASE_WEIGHT * in_phrases
        yield Hit(passage, score, share(counts), list(zip(texts[1:], shares, strict=True)))
