"""The folder of token ids: its manifest, and opening it only when every file checks out."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlxgpt.records import Damaged, Json, Manifest, digest_of
from mlxgpt.tokens.foreign import open_tokenizer
from tokenizer import Tokenizer, TokenizerError

TOKENIZER, TRAIN, HELD_OUT = FILES = "tokenizer.json", "train.ids", "held_out.ids"


def id_type(vocab_size: int) -> str:
    return "<u2" if vocab_size <= 1 << 16 else "<u4"


@dataclass(frozen=True)
class TokensManifest(Manifest):
    FILE = "manifest.json"

    text_digest: str
    recipe: str  # a digest of all that decides the ids: the text, the split and the tokenizer
    train_bytes: int
    held_out_bytes: int
    tokenizer_sha256: str
    train_sha256: str
    held_out_sha256: str
    sources: tuple[tuple[int, ...], ...] | None = None  # in a mixture, each one's tokens a side

    @staticmethod
    def checksum(record: Json) -> Json:
        """Format 1 gives this one another name, and leaves the format number out of it."""
        return {"checksum": digest_of({key: record[key] for key in record.keys() - {"format"}})}

    def entry(self, name: str) -> Json:
        return {"sha256": getattr(self, f"{Path(name).stem}_sha256")}


@dataclass(frozen=True, eq=False)
class Tokens:
    """Encoded text. The byte counts are those of the text that the ids stand for."""

    train: np.ndarray
    held_out: np.ndarray
    train_bytes: int
    held_out_bytes: int
    tokenizer: Tokenizer
    sources: tuple[tuple[np.ndarray, np.ndarray], ...] = ()  # in a mixture, each one's two sides

    @classmethod
    def open(cls, folder: Path) -> "Tokens":
        """Check every file against the manifest, and map the ids into memory."""
        manifest = TokensManifest.read(folder)
        saved, *paths = (manifest.verified(folder / name) for name in FILES)
        try:
            tokenizer = open_tokenizer(saved)
        except TokenizerError as error:
            raise Damaged(str(error)) from error
        train, held_out = (map_ids(path, tokenizer.vocab_size) for path in paths)
        sizes, counts = (manifest.train_bytes, manifest.held_out_bytes), manifest.sources
        if not counts:
            return cls(train, held_out, *sizes, tokenizer)
        ends = np.cumsum(counts, axis=0) if {*map(len, counts)} == {2} else np.zeros((1, 2), int)
        if ends[-1].tolist() != [len(train), len(held_out)]:
            raise Damaged(f"{folder / manifest.FILE} does not match its ids.")
        parts = np.split(train, ends[:-1, 0]), np.split(held_out, ends[:-1, 1])
        return cls(train, held_out, *sizes, tokenizer, tuple(zip(*parts, strict=True)))


def map_ids(path: Path, vocab_size: int) -> np.ndarray:
    dtype, block = np.dtype(id_type(vocab_size)), 1 << 22
    size = path.stat().st_size
    # MLX does not check indices. Reading in blocks keeps the file out of resident memory.
    blocks = (
        np.fromfile(path, dtype, block // dtype.itemsize, offset=at) for at in range(0, size, block)
    )
    if size % dtype.itemsize or any(ids.max() >= vocab_size for ids in blocks):
        raise Damaged(f"{path} does not hold this tokenizer's ids.")
    # An empty file cannot be mapped.
    return np.memmap(path, dtype, mode="r") if size else np.empty(0, dtype)


def token_table(tokenizer: Tokenizer) -> list[bytes]:
    """Each id's bytes, with 0xFF, which no UTF-8 text holds, for the end of a document."""
    table = [tokenizer.token_bytes(token) for token in range(tokenizer.vocab_size)]
    if tokenizer.end_of_text is not None:
        table[tokenizer.end_of_text] = b"\xff"
    return table


def decode_bytes(ids: np.ndarray, table: list[bytes]) -> bytes:
    return b"".join([table[token] for token in ids.tolist()])
