"""Find the longest stretch that a sample shares with the training text."""

import codecs

import numpy as np

from mlxgpt.tokens.folder import Tokens, decode_bytes, token_table

BLOCK_TOKENS = 1 << 14
HASH_BITS = 22
MULTIPLIER = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2^64


def longest_copy(text: str, tokens: Tokens) -> str:
    """The longest stretch of `text` that occurs in one training document.

    Characters are compared, not ids, because a model can write a passage with other tokens.
    """
    table, sample = token_table(tokens.tokenizer), Hashed(text)
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    best, block, step = "", Hashed(""), max(BLOCK_TOKENS, len(text))
    for at in range(0, len(tokens.train) if text else 0, step):
        more = decoder.decode(decode_bytes(tokens.train[at : at + step], table))
        block = Hashed(block.text[-len(text) :] + more)  # A copy may begin in the block before.
        # A binary search for the length. Its first guess rules out most blocks.
        length, too_long = len(best) + 1, len(text) + 1
        while len(best) < length < too_long:
            if found := sample.shared_with(block, length):
                best = found
            else:
                too_long = length
            length = (len(best) + too_long) // 2
    return best


class Hashed:
    """A text with the sums from which NumPy gets a rolling hash of every n-gram, for any n."""

    def __init__(self, text: str) -> None:
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        powers, self.inverses = (
            np.cumprod(np.full(len(codes), pow(MULTIPLIER, sign, 1 << 64), np.uint64))
            for sign in (1, -1)
        )
        self.text, self.sums = text, np.insert(np.cumsum(codes * powers), 0, 0)

    def hashes(self, length: int) -> np.ndarray:
        sums = self.sums[length:] - self.sums[:-length]
        return np.asarray(sums * self.inverses[: len(sums)] * MULTIPLIER)

    def shared_with(self, other: "Hashed", length: int) -> str:
        """A stretch of this length that both texts have, or ""."""
        mine, theirs = self.hashes(length), other.hashes(length)
        known = np.zeros(1 << HASH_BITS, bool)  # a cheap first filter
        known[mine >> 64 - HASH_BITS] = True
        starts = np.flatnonzero(known[theirs >> 64 - HASH_BITS])
        stretches = (other.text[at : at + length] for at in starts[np.isin(theirs[starts], mine)])
        return next((stretch for stretch in stretches if stretch in self.text), "")
