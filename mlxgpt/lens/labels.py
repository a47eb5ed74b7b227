"""Name tokens so that people can read them, even those that hold only part of a character.

猫 is three bytes, and a token with two of them is `猫⅔`. Where the text around a token does not
settle the character, its label gives characters that it could be part of: `(猫猿…)⅔`.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from tokenizer import Tokenizer
from tokenizer.decoding import readable

# In UTF-8 a character's first byte tells how many follow. This matches one, whole or cut short.
CHARACTER = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]?|[\xe0-\xef][\x80-\xbf]{0,2}|[\xf0-\xf4][\x80-\xbf]{0,3}"
    rb"|[\x80-\xbf]{1,3}|.",
    re.DOTALL,
)
LAST_BEGUN = re.compile(rb"([\xc2-\xf4][\x80-\xbf]{0,2})?\Z")
REACH = 3  # a character extends at most this many bytes beyond a token that holds part of it
FRACTIONS = {1 / 4: "¼", 1 / 3: "⅓", 1 / 2: "½", 2 / 3: "⅔", 3 / 4: "¾"}
WIDE_SPACE = "\u3000".encode()
EXAMPLES = 2


class TokenLabels:
    """The labels of one tokenizer's tokens."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.examples = functools.cache(self.find_examples)

    def of(self, token: int, after: Sequence[int] = ()) -> str:
        """A token alone, or as the one that comes after these."""
        return self.label_bytes(self.bytes_of([token]), self.bytes_of(after[-REACH:]))

    def in_context(self, ids: Sequence[int]) -> list[str]:
        return [self.label_bytes(*self.surrounded(ids, position)) for position in range(len(ids))]

    def surrounded(self, ids: Sequence[int], position: int) -> tuple[bytes, bytes, bytes]:
        """A token's bytes, and enough of those before and after it to finish its characters."""
        before = ids[max(position - REACH, 0) : position]
        after = ids[position + 1 : position + 1 + REACH]
        return self.bytes_of([ids[position]]), self.bytes_of(before), self.bytes_of(after)

    def bytes_of(self, ids: Sequence[int]) -> bytes:
        return b"".join(map(self.tokenizer.token_bytes, ids))

    def label_bytes(self, piece: bytes, before: bytes = b"", after: bytes = b"") -> str:
        if piece.isascii():
            return readable(piece)
        begun = next(LAST_BEGUN.finditer(before[-REACH:]))[0]
        start, end, label = len(begun), len(begun) + len(piece), ""
        for match in CHARACTER.finditer(begun + piece + after[:REACH]):
            fragment = match.string[max(match.start(), start) : min(match.end(), end)]
            if fragment:
                label += self.label_fragment(fragment, match[0])
        return label

    def label_fragment(self, fragment: bytes, character: bytes) -> str:
        """`fragment` is what a token holds of `character`, which may itself be cut short."""
        if character.decode(errors="ignore"):
            name = "□" if character == WIDE_SPACE else readable(character)
            return name + FRACTIONS.get(len(fragment) / len(character), "")
        if examples := self.examples(character):
            return f"({b''.join(examples).decode()}…){FRACTIONS[len(fragment) / len(examples[0])]}"
        return readable(fragment)  # No character that can be shown has these bytes.

    def find_examples(self, fragment: bytes) -> list[bytes]:
        """Familiar characters of one length that hold these bytes."""
        found = characters_with(fragment, self.alphabet)
        first = next(found, None)
        alike = (other for other in found if first and len(other) == len(first))
        return [first, *islice(alike, EXAMPLES - 1)] if first else []

    @functools.cached_property
    def alphabet(self) -> bytes:
        """Characters with spaces between: the vocabulary's, the everyday kanji, then the rest."""
        tokens = map(self.tokenizer.token_bytes, range(self.tokenizer.vocab_size))
        learned = b" ".join(tokens).decode(errors="ignore")
        kanji = (bytes([row, cell]) for row in range(0xB0, 0xD0) for cell in range(0xA1, 0xFF))
        everyday = "".join(code.decode("euc_jp", errors="ignore") for code in kanji)
        ordered = dict.fromkeys(learned + everyday + "".join(map(chr, range(0x20000))))
        return f" {' '.join(filter(str.isprintable, ordered))} ".encode()


def characters_with(fragment: bytes, alphabet: bytes) -> Iterator[bytes]:
    end = 0
    while (at := alphabet.find(fragment, end)) >= 0:
        end = alphabet.index(b" ", at)
        yield alphabet[alphabet.rindex(b" ", 0, at) + 1 : end]
