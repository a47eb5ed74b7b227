"""Find documents that nearly copy an earlier one: MinHash proposes, and Jaccard decides.

A document is the set of its shingles: its runs of 8 characters, white space aside. Two sets'
Jaccard similarity is their intersection over their union. That is also the chance that their
least elements agree under a random permutation, which MinHash tries 128 times.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mlxgpt.messages import Notify, ignore
from mlxgpt.text.corpus import Corpus
from mlxgpt.text.hashing import code_points, normalised, run_hashes

SHINGLE = 8
FEWEST_SHINGLES = 50  # Shorter texts are alike by chance, so they are left alone.
SIMILARITY = 0.6
BANDS, BAND_ROWS = 32, 4  # A pair at 0.6 shares a band 98.8% of the time, and at 0.7, 99.98%.
ESTIMATE_MARGIN = 0.17  # four standard errors of the similarity that 128 hashes estimate
EXACT_BYTES = 4_000_000  # Longer documents are compared on a fixed fraction of all shingles.
AT_ONCE = 1024  # shingles, so that their permuted copies stay in the processor's cache
# Multiplying by an odd number permutes the 32-bit integers.
PERMUTATIONS = (
    run_hashes(np.arange(1, 1 + BANDS * BAND_ROWS, dtype=np.uint64), 1) >> 32 | 1
).astype(np.uint32)[:, None]
GLANCE_BYTES, GLANCE_DOCUMENTS, MANY = 3_000_000, 3000, 0.05


class NearCopy(NamedTuple):
    original: int
    similarity: float


def shingles(corpus: Corpus, document: int) -> Iterator[np.ndarray]:
    """Their hashes, a block of the text at a time."""
    text = ""
    for block in corpus.blocks(document):
        text = text[1 - SHINGLE :] + "".join(normalised(block).split())
        yield run_hashes(code_points(text), SHINGLE)


def signature(corpus: Corpus, document: int) -> np.ndarray | None:
    """The least shingle under each permutation. Its lowest byte is enough to tell it by."""
    least, count = np.full(len(PERMUTATIONS), 2**32 - 1, np.uint32), 0
    for hashes in shingles(corpus, document):
        short, count = (hashes >> np.uint64(32)).astype(np.uint32), count + len(hashes)
        for start in range(0, len(short), AT_ONCE):
            np.minimum(least, (PERMUTATIONS * short[start : start + AT_ONCE]).min(1), out=least)
    return least.astype(np.uint8) if count >= FEWEST_SHINGLES else None


def jaccard(corpus: Corpus, first: int, second: int) -> float:
    longest = max(stop - start for start, stop in map(corpus.span, (first, second)))
    bound = np.uint64((2**64 - 1) // -(-longest // EXACT_BYTES))

    def shingle_set(document: int) -> np.ndarray:
        kept = (distinct(hashes[hashes <= bound]) for hashes in shingles(corpus, document))
        return distinct(np.concatenate(list(kept)))

    a, b = shingle_set(first), shingle_set(second)
    union = len(distinct(np.concatenate([a, b])))
    return (len(a) + len(b) - union) / max(union, 1)


def distinct(values: np.ndarray) -> np.ndarray:
    """Sorted. `np.unique` goes through a hash table, which is slower here."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def candidate_pairs(signatures: np.ndarray, similarity: float) -> np.ndarray:
    """(pairs, 2): a later row, and the first row that has a whole band in common with it.

    Pairing with a bucket's first row alone keeps the work linear, however large the bucket.
    """
    count, pairs = len(signatures), np.empty(0, np.int64)
    for band in signatures.view(np.uint32).T:
        _, firsts, buckets = np.unique(band, return_index=True, return_inverse=True)
        later = np.flatnonzero(firsts[buckets] != np.arange(count))
        for rows in np.array_split(later, len(later) // 100_000 + 1):
            earlier = firsts[buckets[rows]]
            agreement = (signatures[rows] == signatures[earlier]).mean(axis=1)
            likely = (rows * count + earlier)[agreement >= similarity - ESTIMATE_MARGIN]
            pairs = distinct(np.concatenate([pairs, likely]))
    return np.stack(np.divmod(pairs, max(count, 1)), axis=1)


def near_duplicates(
    corpus: Corpus,
    documents: Sequence[int],
    similarity: float = SIMILARITY,
    progress: Callable[[float], None] = ignore,
) -> dict[int, NearCopy]:
    """Those of the documents that are so similar to an earlier one which is kept.

    Similarity is not passed along: if B copies A and C copies only B, then C stays.
    """
    signatures = np.empty((len(documents), len(PERMUTATIONS)), np.uint8)
    signed = array("q")
    for place, document in enumerate(documents):
        if (found := signature(corpus, document)) is not None:
            signatures[len(signed)] = found
            signed.append(document)
        progress(place / len(documents))
    copies: dict[int, NearCopy] = {}
    for row, earlier_row in candidate_pairs(signatures[: len(signed)], similarity):
        later, earlier = signed[row], signed[earlier_row]
        earlier = copies[earlier].original if earlier in copies else earlier
        if later not in copies and (exact := jaccard(corpus, earlier, later)) >= similarity:
            copies[later] = NearCopy(earlier, exact)
    return copies


def note_near_duplicates(corpus: Corpus, note: Notify) -> None:
    """Glance at the documents of middling length. A copy is about as long as its original."""
    sizes = np.diff(corpus.ends, prepend=0)
    by_size = np.argsort(sizes, kind="stable")
    nearest = by_size[np.argsort(np.abs(np.arange(len(sizes)) - len(sizes) // 2), kind="stable")]
    count = min(int(np.searchsorted(np.cumsum(sizes[nearest]), GLANCE_BYTES)), GLANCE_DOCUMENTS)
    if count < 2:
        return
    if (copies := len(near_duplicates(corpus, sorted(nearest[:count].tolist())))) >= MANY * count:
        which = "documents" if count == len(corpus) else "documents that were looked at"
        note(
            f"{copies:,} of the {count:,} {which} nearly copy another. Copies are memorised, and "
            "flatter the held-out score. `mlxgpt data TEXT --out clean.jsonl` removes them."
        )
