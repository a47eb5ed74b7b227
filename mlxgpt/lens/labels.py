"""Name tokens so that people can read them, even those that hold only part of a character.

猫 is three bytes, and a token with two of them is `猫⅔`. Where the text around a token does not
settle the character, its label gives characters that it could be part of: `(猫猿…)⅔`. If not
even the script can be told, the label is the bytes: `\\x8c`.
"""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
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
        return readable(fragment)

    def find_examples(self, fragment: bytes) -> list[bytes]:
        """Familiar characters of one script that hold these bytes."""
        if fragment[0] >= 0xC0:  # A character's first bytes narrow down its script.
            completed = (fragment + bytes([last]) for last in range(0x80, 0xC0))
            known = self.familiar + b"".join(completed).decode(errors="ignore")
        else:  # Its other bytes occur in every script, so only the vocabulary can suggest one.
            known = self.own_script
        found = [c for c in dict.fromkeys(known) if fragment in c.encode() and c.isprintable()]
        alike = (c.encode() for c in found if script_of(c) == script_of(found[0]))
        return list(islice(alike, EXAMPLES))

    @functools.cached_property
    def learned(self) -> str:
        """The whole characters of all the tokens."""
        tokens = map(self.tokenizer.token_bytes, range(self.tokenizer.vocab_size))
        return b" ".join(tokens).decode(errors="ignore")

    @functools.cached_property
    def familiar(self) -> str:
        """The vocabulary's characters, and then the kana and the everyday kanji."""
        rows = [0xA4, 0xA5, *range(0xB0, 0xD0)]
        codes = (bytes([row, cell]) for row in rows for cell in range(0xA1, 0xFF))
        everyday = "".join(code.decode("euc_jp", errors="ignore") for code in codes)
        return "".join(dict.fromkeys(self.learned + everyday))

    @functools.cached_property
    def own_script(self) -> str:
        """The familiar characters of the vocabulary's main script, unless that is Latin."""
        scripts = Counter[str]()
        for character, count in Counter(filter(str.isalpha, self.learned)).items():
            scripts[script_of(character)] += count
        main = max(scripts, key=scripts.__getitem__, default="LATIN")
        return "".join(c for c in self.familiar if script_of(c) == main != "LATIN")


def script_of(character: str) -> str:
    """Such as LATIN or CYRILLIC. Kana and kanji count as one."""
    script = unicodedata.name(character, "").partition(" ")[0]
    return "CJK" if script in ("HIRAGANA", "KATAKANA") else script
