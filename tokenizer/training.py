"""Learning merges: join the most frequent pair, again and again, without ever recounting."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Mapping, MutableSequence
from functools import partial

from .merges import BYTES, MAX_TOKEN_BYTES, MAX_TOTAL_BYTES, Pair

# Stands between words, and in the places that a merged token has swallowed.
GAP = -1

# Positions are kept in arrays, which take a tenth of the memory of lists of integers.
Places = MutableSequence[int]
new_places = partial(array, "I")


def learn_merges(
    words: Mapping[bytes, int], wanted: int, whole_characters: bool = False
) -> list[Pair]:
    """Up to `wanted` merges. `words` counts each word, in the order of first appearance."""
    text = MergingText(words)
    merges: list[Pair] = []
    tokens, total_bytes = [bytes([byte]) for byte in range(BYTES)], BYTES
    while len(merges) < wanted and (pair := text.pop_best_pair()):
        token = tokens[pair[0]] + tokens[pair[1]]
        fits = len(token) <= MAX_TOKEN_BYTES and total_bytes + len(token) <= MAX_TOTAL_BYTES
        if fits and not (whole_characters and straddles(token)):
            text.merge(pair)
            merges.append(pair)
            tokens.append(token)
            total_bytes += len(token)
    return merges


def straddles(token: bytes) -> bool:
    """Whether it holds part of one character, and also some or all of another."""
    within_one = all(0x80 <= byte < 0xC0 for byte in token[1:])
    return not within_one and token.decode(errors="ignore").encode() != token


class MergingText:
    """The distinct words end to end, and the count and places of every pair that repeats.

    A token sits at the position of its first byte. All occurrences of a pair arise in one
    left-to-right sweep, the one that makes its newer token. From then on they only vanish, so
    a pair's places stay sorted and its entry in the queue can only be too hopeful.
    """

    def __init__(self, words: Mapping[bytes, int]) -> None:
        self.tokens = [GAP]
        self.weights = [0]  # How often the word at each position occurs.
        for word, count in words.items():
            self.tokens += word
            self.tokens.append(GAP)
            self.weights += [count] * (len(word) + 1)
        self.lengths = [1] * BYTES
        self.back = [1] * len(self.tokens)  # The distance to the token before.
        self.counts: dict[Pair, int] = {}
        self.places: dict[Pair, Places] = {}
        self.queue: list[tuple[int, int, Pair]] = []  # (-count, first position, pair)

        found: defaultdict[Pair, Places] = defaultdict(new_places)
        for position, pair in enumerate(zip(self.tokens, self.tokens[1:], strict=False)):
            found[pair].append(position)
        for pair, places in found.items():
            if GAP not in pair:
                self.add(pair, places)

    def add(self, pair: Pair, places: Places) -> int:
        """Record a new pair, and return its count. One that occurs once can never win."""
        count = sum(map(self.weights.__getitem__, places))
        if count > 1:
            self.counts[pair], self.places[pair] = count, places
            heapq.heappush(self.queue, (-count, places[0], pair))
        return count

    def subtract(self, pair: Pair, count: int) -> None:
        """Lower a pair's count. Its places and its entry in the queue are corrected when read."""
        if pair in self.counts:
            self.counts[pair] -= count
            if self.counts[pair] < 2:
                del self.counts[pair], self.places[pair]

    def pop_best_pair(self) -> Pair | None:
        """The most frequent pair, the earliest among equals; None when no pair occurs twice."""
        tokens = self.tokens
        while self.queue:
            negated_count, _, pair = heapq.heappop(self.queue)
            if pair not in self.counts:
                continue
            if self.counts[pair] == -negated_count:
                return pair
            left, right = pair
            step, places = self.lengths[left], self.places[pair]
            first = next(
                index
                for index, position in enumerate(places)
                if tokens[position] == left and tokens[position + step] == right
            )
            del places[:first]
            heapq.heappush(self.queue, (-self.counts[pair], places[0], pair))
        return None

    def merge(self, pair: Pair) -> None:
        """Replace the pair by a new token from left to right, and update its neighbours' pairs."""
        tokens, back = self.tokens, self.back
        left, right = pair
        step = self.lengths[left]
        token, length = len(self.lengths), step + self.lengths[right]
        self.lengths.append(length)

        merged = new_places()
        for position in self.places.pop(pair):
            if tokens[position] == left and tokens[position + step] == right:
                tokens[position], tokens[position + step] = token, GAP
                back[position + length] = length
                merged.append(position)
        del self.counts[pair]

        before: defaultdict[int, Places] = defaultdict(new_places)
        after: defaultdict[int, Places] = defaultdict(new_places)
        for position in merged:
            previous = position - back[position]
            before[tokens[previous]].append(previous)
            after[tokens[position + length]].append(position)
        # Where two new tokens touch, the pair between them is counted once, from the first.
        for neighbour, places in before.items():
            if neighbour not in (GAP, token):
                self.subtract((neighbour, left), self.add((neighbour, token), places))
        for neighbour, places in after.items():
            if neighbour != GAP:
                was = left if neighbour == token else neighbour
                self.subtract((right, was), self.add((token, neighbour), places))
