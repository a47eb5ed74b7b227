"""An open model's tokenizer. Hugging Face's `tokenizers` runs it, behind the interface of ours."""

import copy
import json
import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from mlxgpt.errors import MlxgptError
from mlxgpt.extras import needing
from mlxgpt.records import Json, digest_of
from tokenizer import END_OF_TEXT, Tokenizer, TokenizerError
from tokenizer.errors import utf8
from tokenizer.merges import Pair
from tokenizer.vocabulary import LETTERS

HEADER = b'{"tokenizers": '  # how its file in a run begins
BYTES_OF_LETTERS = {ord(letter): byte for byte, letter in LETTERS.items()}
BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")  # SentencePiece's name for a single byte
WORD_END = re.compile(r"(?<=\w)(?=\W)")
CUT_MARGIN, CUT_SEARCH = 64, 4096  # characters


def added_token(id: int, name: str) -> Json:
    """A special token's entry in tokenizer.json."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": id, "content": name, "special": True, **flags}


class Backend:
    """The library's tokenizer, behind one interface for its versions before and after 1.0."""

    def __init__(self, definition: Json) -> None:
        self.parse = needing("tokenizers", "hub", "This model's tokenizer").Tokenizer.from_str
        self.definition = definition | {"padding": None, "truncation": None}
        try:
            parsed = self.parse(json.dumps(self.definition))
            self.compiles = hasattr(parsed, "compile")
            self.tokenizer = parsed.compile() if self.compiles else parsed
        except Exception as error:  # The library has no class of its own for this.
            raise TokenizerError(f"The tokenizers library says: {error}.") from error
        if self.compiles:
            self.added = self.tokenizer.added_tokens
        else:
            self.added = self.tokenizer.get_added_tokens_decoder()
            self.tokenizer.encode_special_tokens = True  # That is, spell them out as text.

    @cached_property
    def allowing_specials(self) -> Any:
        """Before 1.0 that is a setting, which threads would share, so it takes a second copy."""
        return self.parse(json.dumps(self.definition))

    def encode(self, text: str, allow_special: bool = False, framed: bool = False) -> list[int]:
        """`framed` adds the tokens that go around every text."""
        if self.compiles:
            found = self.tokenizer.encode(
                text, add_special_tokens=framed, encode_special_tokens=not allow_special
            )
        else:
            tokenizer = self.allowing_specials if allow_special else self.tokenizer
            found = tokenizer.encode(text, add_special_tokens=framed)
        return list(found.ids)


class ForeignTokenizer(Tokenizer):
    """`definition` is a tokenizer.json. `roles` names tokens, as in {"eos_token": "</s>"}."""

    def __init__(self, definition: Json, roles: Mapping[str, str]) -> None:
        self.definition, self.roles = definition, dict(roles)
        self.backend = Backend(definition)
        splitter = json.dumps(definition.get("pre_tokenizer"))
        self.byte_level = '"ByteLevel"' in splitter or bool(definition["model"].get("byte_level"))
        self.added = self.backend.added
        self._special_ids = {t.content: id for id, t in sorted(self.added.items()) if t.special}
        ids = self.backend.tokenizer.get_vocab().values()
        size = max(ids, default=0) + 1
        if size > 2 * len(ids):
            raise TokenizerError(f"Its ids go up to {size - 1:,}, far beyond its tokens.")
        self._tokens = list(map(self.bytes_of, range(size)))
        self.lead = ""  # what `encode` reads before a text; see `continuing`

    def bytes_of(self, id: int) -> bytes:
        name: str = self.backend.tokenizer.id_to_token(id) or ""
        if id in self.added and (self.byte_level or self.added[id].special):
            return utf8(name)
        if self.byte_level and all(ord(letter) in BYTES_OF_LETTERS for letter in name):
            return name.translate(BYTES_OF_LETTERS).encode("latin-1")
        byte = BYTE_TOKEN.fullmatch(name)
        return bytes.fromhex(byte[1]) if byte else utf8(name.replace("▁", " "))

    @cached_property
    def prefix(self) -> list[int]:
        """What it puts before every text, such as Llama's begin-of-text token."""
        bare, framed = self.backend.encode("a"), self.backend.encode("a", framed=True)
        return list(takewhile(lambda id: id not in bare, framed))

    @property
    def is_unigram(self) -> bool:
        """It then has no merges, and takes the likeliest way to cut a text into its tokens."""
        return bool(self.definition["model"].get("type") == "Unigram")

    @cached_property
    def merges(self) -> tuple[Pair, ...]:
        ids = self.definition["model"]["vocab"]
        return tuple((ids[left], ids[right]) for left, right in self.named_merges())

    def named_merges(self) -> list[tuple[str, str]]:
        merges = self.definition["model"].get("merges", ())
        pairs = (pair.split(" ") if isinstance(pair, str) else pair for pair in merges)
        return [(left, right) for left, right in pairs]

    @cached_property
    def first_parts(self) -> dict[int, Pair]:
        """Several merges may make one token."""
        pairs = zip(reversed(self.named_merges()), reversed(self.merges), strict=True)
        return {self.backend.tokenizer.token_to_id("".join(names)): ids for names, ids in pairs}

    @property
    def split(self) -> str:
        return "foreign"

    @property
    def end_of_text(self) -> int | None:
        return self._special_ids.get(self.roles.get("eos_token", END_OF_TEXT))

    def encode(self, text: str, *, allow_special: bool = False) -> list[int]:
        utf8(text)  # which refuses a lone surrogate
        lead = self.backend.encode(self.lead, allow_special)
        return self.backend.encode(self.lead + text, allow_special)[len(lead) :]

    def decode(self, ids: Iterable[int]) -> str:
        text = super().decode(ids)
        return text.removeprefix(" ") if self.adds_space and not self.lead else text

    @cached_property
    def adds_space(self) -> bool:
        """SentencePiece begins every text with a space that is not in it."""
        return b"".join(map(self.token_bytes, self.backend.encode("a"))).startswith(b" ")

    def find_cut(self, text: str, near: int) -> int | None:
        """The end of a word at which the text around gives the same ids whole as in two pieces."""
        last, encode = min(near, len(text) - CUT_MARGIN), continuing(self).encode
        for found in reversed([*WORD_END.finditer(text, max(last - CUT_SEARCH, 1), last + 1)]):
            at = found.start()
            before, after = text[max(at - CUT_MARGIN, 0) : at], text[at : at + CUT_MARGIN]
            if encode(before) + encode(after) == encode(before + after):
                return at
        return None

    def parts(self, id: int) -> Pair | None:
        self.token_bytes(id)
        return self.first_parts.get(id)

    def to_vocabulary(self) -> tuple[dict[str, int], list[tuple[str, str]]]:
        vocab = sorted(self.backend.tokenizer.get_vocab().items(), key=lambda item: item[1])
        return dict(vocab), self.named_merges()

    def with_specials(self, names: list[str]) -> "ForeignTokenizer":
        """Not by the library, which from 1.0 writes a format that transformers cannot read."""
        tokens = {token["content"]: token for token in self.definition.get("added_tokens") or ()}
        unused = count(self.vocab_size)
        for name in dict.fromkeys(names):
            known = self.backend.tokenizer.token_to_id(name)
            tokens[name] = added_token(next(unused) if known is None else known, name)
        added = sorted(tokens.values(), key=lambda token: token["id"])
        return ForeignTokenizer(self.definition | {"added_tokens": added}, self.roles)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(json.dumps({"tokenizers": self.definition, "roles": self.roles}))

    @cached_property
    def digest(self) -> str:
        return digest_of([self.definition, self.roles])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ForeignTokenizer) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.definition, self.roles), {"lead": self.lead}

    def __copy__(self) -> "ForeignTokenizer":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def continuing(tokenizer: Tokenizer) -> Tokenizer:
    """The tokenizer for text that follows other text, where no space may be added before it."""
    if not (isinstance(tokenizer, ForeignTokenizer) and tokenizer.adds_space):
        return tokenizer
    twin = copy.copy(tokenizer)
    twin.lead = "\n"  # The space goes before this instead, and no merge crosses a line end.
    return twin


def prefix_of(tokenizer: Tokenizer) -> list[int]:
    return tokenizer.prefix if isinstance(tokenizer, ForeignTokenizer) else []


def opening_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    """The ids of a text that is the first thing that the model reads."""
    return prefix_of(tokenizer) + tokenizer.encode(text)


def with_specials(tokenizer: Tokenizer, names: Iterable[str]) -> Tokenizer:
    """A tokenizer that has these special tokens. New ones take the next ids."""
    new = [name for name in names if name not in tokenizer.special_tokens]
    if not new:
        return tokenizer
    if isinstance(tokenizer, ForeignTokenizer):
        return tokenizer.with_specials(new)
    byte_order = b"".join(map(tokenizer.token_bytes, range(256)))
    specials = [*tokenizer.special_tokens, *new]
    return Tokenizer(tokenizer.merges, tokenizer.split, specials, byte_order)


def open_tokenizer(path: Path) -> Tokenizer:
    """What `save` wrote, of either kind."""
    with path.open("rb") as file:
        if file.read(len(HEADER)) != HEADER:
            return Tokenizer.load(path)
    try:
        content = json.loads(path.read_bytes())
        return ForeignTokenizer(content["tokenizers"], content["roles"])
    except (ValueError, KeyError, TypeError) as error:
        raise MlxgptError(f"{path} is damaged. Restore it from a copy.") from error
