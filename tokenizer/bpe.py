"""The tokenizer: text to ids and back."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

from . import files
from .decoding import Decoder, readable
from .encoding import Encoder
from .errors import TokenizerError, quote, utf8
from .merges import BYTES, MAX_VOCAB_SIZE, PLAIN_BYTE_ORDER, Pair, checked_merges, spell
from .training import learn_merges
from .vocabulary import read_vocabulary, write_vocabulary
from .words import ends_word, inside_run, split_words

END_OF_TEXT = "<|endoftext|>"
SPLITS = ("none", "gpt2", "qwen2")
MAX_SPECIAL_TOKENS = 1024
MAX_SPECIAL_CHARACTERS = 256

# Up to this many characters, merging is over before the search could build its index.
SHORT_TEXT = 256
MAX_CACHED_WORDS = 1 << 17
MAX_CACHED_CHARACTERS = 24


class Tokenizer:
    """Byte-level BPE. Ids are the 256 bytes, then one for each merge, then the special tokens.

    `split` is "none", where merges cross spaces and line ends, or "gpt2" or "qwen2", where they
    stay within words. `byte_order` holds the bytes that ids 0 to 255 stand for, which GPT-2
    shuffles.
    """

    def __init__(
        self,
        merges: Iterable[Sequence[int]],
        split: str = "none",
        special_tokens: Iterable[str] = (),
        byte_order: bytes = PLAIN_BYTE_ORDER,
    ) -> None:
        if split not in SPLITS:
            raise TokenizerError(
                f"The split must be 'none', 'gpt2' or 'qwen2', not {quote(split)}."
            )
        if bytes(sorted(byte_order)) != PLAIN_BYTE_ORDER:
            raise TokenizerError("The byte order must hold each of the 256 bytes once.")
        specials, pairs = checked_special_tokens(special_tokens), checked_merges(merges)
        self._definition = files.Definition(split, specials, bytes(byte_order), pairs)
        ordinary = spell(pairs, byte_order)
        self._special_ids = {name: id for id, name in enumerate(specials, len(ordinary))}
        self._tokens = ordinary + [utf8(name) for name in specials]
        self._encoder = Encoder(pairs, ordinary)
        self._cached_words: dict[str, list[int]] = {}

    @classmethod
    def train(
        cls,
        texts: str | Iterable[str],
        vocab_size: int,
        *,
        split: str = "none",
        special_tokens: Sequence[str] = (),
    ) -> Self:
        """Learn merges until there are `vocab_size` ids in all, or no pair occurs twice.

        The most frequent pair is merged first, and among equals the one that occurs earliest.
        No merge crosses from one text into the next. With the qwen2 split, no merge joins part of
        a character to another character either, which helps a model of Japanese.
        """
        smallest = cls((), split, special_tokens).vocab_size
        if not smallest <= vocab_size <= MAX_VOCAB_SIZE:
            raise TokenizerError(
                f"The vocabulary size must be from {smallest} (the bytes and any special tokens) "
                f"to {MAX_VOCAB_SIZE:,}, not {vocab_size:,}."
            )
        counts: Counter[str] = Counter()
        for text in [texts] if isinstance(texts, str) else texts:
            for words in [[text]] if split == "none" else split_words(text, split):
                counts.update(words)
        encoded = {utf8(word): count for word, count in counts.items()}
        merges = learn_merges(encoded, vocab_size - smallest, whole_characters=split == "qwen2")
        return cls(merges, split, special_tokens)

    @property
    def merges(self) -> tuple[Pair, ...]:
        """The pairs in the order learned: merge n makes id 256 + n."""
        return self._definition.merges

    @property
    def split(self) -> str:
        return self._definition.split

    @property
    def vocab_size(self) -> int:
        return len(self._tokens)

    @property
    def special_tokens(self) -> Mapping[str, int]:
        return MappingProxyType(self._special_ids)

    @property
    def end_of_text(self) -> int | None:
        """The id that keeps documents apart, if the vocabulary has one."""
        return self._special_ids.get(END_OF_TEXT)

    def encode(self, text: str, *, allow_special: bool = False) -> list[int]:
        """The ids of `text`. What looks like a special token stays text unless allowed."""
        if not (allow_special and self._special_ids):
            return self._encode_ordinary(text)
        longest_first = sorted(self._special_ids, key=len, reverse=True)
        ids = []
        for index, part in enumerate(
            re.split(f"({'|'.join(map(re.escape, longest_first))})", text)
        ):
            ids += [self._special_ids[part]] if index % 2 else self._encode_ordinary(part)
        return ids

    def _encode_ordinary(self, text: str) -> list[int]:
        encode = self._encoder.by_merging if len(text) <= SHORT_TEXT else self._encoder.by_search
        if self.split == "none":
            return encode(utf8(text))
        ids, cached = [], self._cached_words
        for words in split_words(text, self.split):
            for word in words:
                if (known := cached.get(word)) is None:
                    known = encode(utf8(word))
                    if len(cached) >= MAX_CACHED_WORDS:
                        cached.clear()
                    if len(word) <= MAX_CACHED_CHARACTERS:
                        cached[word] = known
                ids += known
        return ids

    def find_cut(self, text: str, near: int) -> int | None:
        """The last position up to `near` where `text` can be encoded in two independent pieces.

        The pieces' ids are those of one pass, whatever is later added to the text, as long as
        special tokens are not allowed. Neither piece is empty. None if no such place is found.
        """
        seams, by_words = self._encoder.seams, self.split != "none"
        for position in range(min(near, len(text) - 1), 0, -1):
            if by_words and ends_word(text, position, self.split):
                return position
            seam = utf8(text[position - 1])[-1], utf8(text[position])[0]
            if seam not in seams and (not by_words or inside_run(text, position, self.split)):
                return position
        return None

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, with U+FFFD for bytes that form no character."""
        return b"".join(map(self.token_bytes, ids)).decode(errors="replace")

    def decoder(self) -> Decoder:
        """A decoder for ids that arrive one at a time, which never splits a character."""
        return Decoder(self.token_bytes)

    def token_bytes(self, id: int) -> bytes:
        """The bytes that a token stands for, which need not be whole characters."""
        if not 0 <= id < len(self._tokens):
            raise TokenizerError(f"There is no token {id}: ids go from 0 to {self.vocab_size - 1}.")
        return self._tokens[id]

    def parts(self, id: int) -> Pair | None:
        """The two tokens that were merged into this one; None for a byte or a special token."""
        self.token_bytes(id)
        return self.merges[id - BYTES] if 0 <= id - BYTES < len(self.merges) else None

    def label(self, id: int) -> str:
        """The token on one line, with spaces, control characters and lone bytes made visible."""
        return readable(self.token_bytes(id))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON, or the merges alone if the name ends in .bin. A failure changes nothing."""
        files.write(files.path_of(path), self._definition)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote."""
        try:
            return cls(**files.read(files.path_of(path))._asdict())
        except TokenizerError as error:
            raise TokenizerError(f"Cannot use {path} as a tokenizer. {error}") from None

    @classmethod
    def from_vocabulary(
        cls,
        vocab: Mapping[str, int],
        merges: Sequence[tuple[str, str]],
        *,
        split: str = "gpt2",
        special_tokens: Iterable[str] = (),
    ) -> Self:
        """The tokenizer that GPT-2's vocab.json and merges.txt describe, with the same ids."""
        named = checked_special_tokens(special_tokens)
        pairs, byte_order, specials = read_vocabulary(vocab, merges, named)
        return cls(pairs, split, specials, byte_order)

    def to_vocabulary(self) -> tuple[dict[str, int], list[tuple[str, str]]]:
        """What vocab.json and merges.txt would hold. The vocabulary includes special tokens."""
        return write_vocabulary(self._encoder.tokens, self.merges, self._definition.special_tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokenizer) and self._definition == other._definition

    def __hash__(self) -> int:
        return hash(self._definition)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the definition and leave the caches behind."""
        split, special_tokens, byte_order, merges = self._definition
        return type(self), (merges, split, special_tokens, byte_order)

    def __repr__(self) -> str:
        return f"<Tokenizer of {self.vocab_size:,} tokens, split {self.split!r}>"


def checked_special_tokens(special_tokens: Iterable[str]) -> tuple[str, ...]:
    if isinstance(special_tokens, str):
        raise TokenizerError(f"Give special tokens as a list, such as [{quote(special_tokens)}].")
    names = tuple(special_tokens)
    if len(names) > MAX_SPECIAL_TOKENS:
        raise TokenizerError(f"There can be at most {MAX_SPECIAL_TOKENS:,} special tokens.")
    for index, name in enumerate(names):
        if not isinstance(name, str) or not 0 < len(name) <= MAX_SPECIAL_CHARACTERS:
            raise TokenizerError(
                f"A special token has 1 to {MAX_SPECIAL_CHARACTERS} characters, "
                f"unlike {quote(name)}."
            )
        if name in names[:index]:
            raise TokenizerError(f"The special token {quote(name)} is given twice.")
    return names
