"""Hash every run of characters or words in a text, in any script."""

import hashlib
import re
import unicodedata
import zlib

import numpy as np

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Scripts that put no spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff"
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
# Named outright, because to Python's \w the vowel signs of Hindi or Arabic are not letters.
PUNCTUATION = (
    r"\x00-/:-@\[-`{-\xbf\u060c\u061f\u0964\u0965\u2000-\u2bff\u3000-\u3004\u3008-\u303f\u30fb"
)
WORD = re.compile(f"[{UNSPACED}]|[^{UNSPACED}{PUNCTUATION}]+")
WORD_OR_SIGN = re.compile(rf"{WORD.pattern}|\S")
WITHIN_A_WORD = re.compile(r"['’]|-(?<=\w-)(?=\w)")


def normalised(text: str) -> str:
    """In one letter case and one width. NFKC keeps the voicing mark that sets が apart from か."""
    return unicodedata.normalize("NFKC", text).casefold()


def words_of(text: str) -> list[str]:
    """Without punctuation. In a script without spaces, each character stands alone."""
    return WORD.findall(WITHIN_A_WORD.sub("", normalised(text)))


def word_hashes(words: list[str]) -> np.ndarray:
    return np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint64, len(words))


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4").astype(np.uint64)


def run_hashes(values: np.ndarray, length: int) -> np.ndarray:
    """64 bits for each run of so many values: a polynomial in them, modulo 2^64, then stirred."""
    count = max(len(values) - length + 1, 0)
    hashes: np.ndarray = values[:count] * MULTIPLIER
    for offset in range(1, length):
        hashes += values[offset : offset + count]
        hashes *= MULTIPLIER
    hashes ^= hashes >> np.uint64(32)
    hashes *= MULTIPLIER
    return hashes


def scramble(key: str) -> int:
    """64 random bits. Unlike NumPy's generators a hash never changes, so old runs resume alike."""
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest())


def distinct(values: np.ndarray) -> np.ndarray:
    """Sorted. `np.unique` goes through a hash table, which is slower here."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def is_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if not len(ordered):
        return np.zeros(len(values), bool)
    return np.asarray(ordered[np.searchsorted(ordered, values) % len(ordered)] == values)
