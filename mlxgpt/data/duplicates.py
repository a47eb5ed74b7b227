"""Find documents or rows that nearly copy another: MinHash proposes, and Jaccard decides.

A text is the set of its shingles: its runs of 8 characters, white space aside. Two sets' Jaccard
similarity is their intersection over their union. That is also the chance that their least hashes
agree, which MinHash tries in each of 128 bins.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import shake_128
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mlxgpt.data.corpus import Corpus, Span
from mlxgpt.data.examples import Table
from mlxgpt.data.hashing import code_points, distinct, is_among, normalised, run_hashes
from mlxgpt.messages import ignore

SHINGLE = 8
FEWEST_SHINGLES = 50  # Shorter texts are alike by chance, so they are left alone.
SIMILARITY = 0.6  # from which cleaning drops a copy
GROUP_SIMILARITY = 0.45  # from which a split keeps two texts together
BANDS, BINS = 32, 128  # A pair at 0.6 shares a band 99% of the time.
ESTIMATE_MARGIN = 0.17  # four standard errors of the similarity that 128 hashes estimate
EXACT_BYTES = 4_000_000  # Longer documents are compared on a fixed fraction of all shingles.
BATCH_CHARACTERS, BATCH_TEXTS = 1 << 16, 1000  # so that the arrays stay in the processor's cache
TEMPLATE_ROWS, TEMPLATE_SHARE = 10, 0.25  # What more rows than both of these say is a template.
PASSAGE, PASSAGES_KEPT = 24, 8  # characters that are not alike by chance; one in so many is used
STRETCH_BYTES, MOST_KNOWN = 1000, 0.2  # A stretch with more known passages is a copy.
EMPTY = np.uint64(2**64 - 1)
NO_HASHES = np.empty(0, np.uint64)


class NearCopy(NamedTuple):
    original: int
    similarity: float


def squeezed(text: str) -> str:
    return "".join(normalised(text).split())


def shingles(text: str) -> np.ndarray:
    return run_hashes(code_points(squeezed(text)), SHINGLE)


def least_hashes(texts: Sequence[str], template: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(texts, BINS): the least shingle in each bin. And how many shingles each text has."""
    texts = list(map(squeezed, texts))
    hashes = run_hashes(code_points("".join(texts)), SHINGLE)
    owners = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    kept = (owners[: len(hashes)] == owners[SHINGLE - 1 :]) & ~is_among(hashes, template)
    hashes, owners = hashes[kept], owners[: len(hashes)][kept]
    least = np.full(len(texts) * BINS, EMPTY)
    np.minimum.at(least, owners * BINS + (hashes >> np.uint64(57)).astype(np.int64), hashes)
    return least.reshape(-1, BINS), np.bincount(owners, minlength=len(texts))


def signatures(
    dataset: Corpus | Table,
    items: Sequence[int],
    template: np.ndarray = NO_HASHES,
    progress: Callable[[float], None] = ignore,
) -> np.ndarray:
    """(items, BINS) bytes, of which two texts have about as many alike as they are similar."""
    found, done = np.empty((len(items), BINS), np.uint8), 0
    while done < len(items):
        texts, size = list[str](), 0
        while size < BATCH_CHARACTERS and len(texts) < min(BATCH_TEXTS, len(items) - done):
            texts.append(next(blocks := dataset.blocks(items[done + len(texts)])))
            size += len(texts[-1])
        least, counts = least_hashes(texts, template)
        for block in blocks:  # Only the last text can have more.
            least[-1] = np.minimum(least[-1], least_hashes([block], template)[0][0])
        for row in np.flatnonzero(counts < FEWEST_SHINGLES):  # Only its equal is like it.
            least[row] = np.frombuffer(
                shake_128(squeezed(texts[row]).encode()).digest(8 * BINS), np.uint64
            )
        for shift in (1, 2, 4, 8, 16, 32, 64):  # An empty bin borrows from the next that is not.
            least = np.where(least == EMPTY, np.roll(least, -shift, axis=1), least)
        # A band takes bins that lie far apart, as neighbours may have borrowed the same hash.
        banded = least.reshape(len(texts), -1, BANDS).transpose(0, 2, 1).reshape(-1, BINS)
        found[done : done + len(texts)] = banded >> np.uint64(24)
        done += len(texts)
        progress(done / len(items))
    return found


def candidate_pairs(found: np.ndarray, agreement: float) -> list[list[int]]:
    """A later signature, and the first that has a whole band in common with it.

    Pairing with a bucket's first member alone keeps the work linear, however large the bucket.
    """
    count, pairs = len(found), np.empty(0, np.int64)
    for band in found.view(np.uint32).T:
        _, firsts, buckets = np.unique(band, return_index=True, return_inverse=True)
        later = np.flatnonzero(firsts[buckets] != np.arange(count))
        for rows in np.array_split(later, len(later) // 100_000 + 1):
            earlier = firsts[buckets[rows]]
            is_likely = (found[rows] == found[earlier]).mean(axis=1) >= agreement
            pairs = distinct(np.concatenate([pairs, (rows * count + earlier)[is_likely]]))
    return list(np.stack(np.divmod(pairs, max(count, 1)), axis=1).tolist())


def jaccard(corpus: Corpus, first: int, second: int, template: np.ndarray = NO_HASHES) -> float:
    longest = max(stop - start for start, stop in map(corpus.span, (first, second)))
    bound = np.uint64((2**64 - 1) // -(-longest // EXACT_BYTES))

    def shingle_set(document: int) -> np.ndarray:
        hashes = (
            part[~is_among(part, template)] for part in map(shingles, corpus.blocks(document))
        )
        return distinct(np.concatenate([distinct(part[part <= bound]) for part in hashes]))

    a, b = shingle_set(first), shingle_set(second)
    union = len(distinct(np.concatenate([a, b])))
    return (len(a) + len(b) - union) / union if union else 1.0


def near_duplicates(
    corpus: Corpus,
    documents: Sequence[int],
    similarity: float = SIMILARITY,
    progress: Callable[[float], None] = ignore,
    template: np.ndarray = NO_HASHES,
) -> dict[int, NearCopy]:
    """Those of the documents that are so similar to an earlier one which is kept.

    Similarity is not passed along: if B copies A and C copies only B, then C stays.
    """
    found, copies = signatures(corpus, documents, template, progress), dict[int, NearCopy]()
    for row, earlier_row in candidate_pairs(found, similarity - ESTIMATE_MARGIN):
        later, earlier = documents[row], documents[earlier_row]
        earlier = copies[earlier].original if earlier in copies else earlier
        if (
            later not in copies
            and (exact := jaccard(corpus, earlier, later, template)) >= similarity
        ):
            copies[later] = NearCopy(earlier, exact)
    return copies


def template_of(dataset: Corpus | Table) -> np.ndarray:
    """Examples often share a wording or a system message, which does not make them copies."""
    if isinstance(dataset, Corpus):
        return NO_HASHES
    sample = dataset.rows[:: len(dataset) // 1000 + 1]
    hashes = np.concatenate([distinct(shingles(row.text[:20_000])) for row in sample])
    hashes, counts = np.unique(hashes, return_counts=True)
    return np.asarray(hashes[counts > max(TEMPLATE_ROWS, TEMPLATE_SHARE * len(sample))])


def similar_pairs(dataset: Corpus | Table) -> list[list[int]]:
    items = range(len(dataset) if len(dataset) > 1 else 0)
    return candidate_pairs(signatures(dataset, items, template_of(dataset)), GROUP_SIMILARITY)


def passages(text: str) -> np.ndarray:
    hashes = run_hashes(code_points(squeezed(text)), PASSAGE)
    return hashes[hashes < np.uint64(2**64 // PASSAGES_KEPT)]


def copied_stretches(corpus: Corpus, spans: Iterable[Span], texts: Iterable[str]) -> Iterator[Span]:
    """Those parts of the spans that the texts have too, wherever their documents begin and end."""
    known = distinct(np.concatenate([NO_HASHES, *map(passages, texts)]))
    for start, stop in (
        (part for span in spans for part in corpus.parts(*span)) if len(known) else ()
    ):
        edges = [*map(corpus.character_start, range(start, stop, STRETCH_BYTES)), stop]
        for stretch in pairwise(edges):
            found = is_among(passages(corpus.read(*stretch)), known)
            if found.sum() > MOST_KNOWN * len(found):
                yield stretch
