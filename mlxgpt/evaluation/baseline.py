"""What a general-purpose compressor pays for the held-out text: a baseline for a model's score."""

from functools import partial

import numpy as np

from mlxgpt.errors import MlxgptError
from mlxgpt.tokens.folder import Tokens, decode_bytes, token_table

PRIMER_BYTES = 4_000_000
SCORED_BYTES = 500_000
PIECES = 32


def xz_bits_per_byte(tokens: Tokens) -> float:
    """How much `xz -9` of the training text grows, per byte, when the held-out text follows."""
    import lzma
    from concurrent.futures import ThreadPoolExecutor

    if not len(tokens.held_out):
        raise MlxgptError(
            "No text is held out, so there is nothing to score. Train with --held-out above 0."
        )
    table = token_table(tokens.tokenizer)
    primer = excerpts(tokens.train, tokens.train_bytes, PRIMER_BYTES, table)
    scored = excerpts(tokens.held_out, tokens.held_out_bytes, SCORED_BYTES, table)
    # Level 9's own dictionary would take 674 MB to work with, and reach nothing more.
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 9, "dict_size": 2 * PRIMER_BYTES}]
    compress = partial(lzma.compress, format=lzma.FORMAT_RAW, filters=filters)
    with ThreadPoolExecutor() as threads:
        before, after = map(len, threads.map(compress, [primer, primer + scored]))
    # As for a model, the ends of documents cost bits but do not count as bytes.
    return 8 * max(after - before, 1) / max(len(scored) - scored.count(0xFF), 1)


def excerpts(ids: np.ndarray, byte_count: int, limit: int, table: list[bytes]) -> bytes:
    """The text, or about `limit` bytes in evenly spread pieces, the last of them at its end."""
    if byte_count <= limit:
        return decode_bytes(ids, table)
    length = max(1, len(ids) * limit // byte_count // PIECES)
    ends = (len(ids) * (piece + 1) // PIECES for piece in range(PIECES))
    return b"".join(decode_bytes(ids[max(0, end - length) : end], table)[:limit] for end in ends)
