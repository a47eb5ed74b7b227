"""Give the names in a row new spellings, so that a model has to copy them and cannot recall them.

A name here is any token that a row repeats far more often than the whole text does. Text that a
model has not seen is full of new names, but after one pass its training text has none.
"""

import random
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from itertools import groupby, islice

import numpy as np

from mlxgpt.data.hashing import scramble
from mlxgpt.tokens.folder import Tokens
from mlxgpt.tokens.windows import Batch

FEWEST_USES, BURST = 3, 10  # A name is used so often in its row, and so many times its usual rate.
PIECE_BYTES = 3
COUNTED_TOKENS = 1 << 22


def shape_of(piece: bytes) -> tuple[object, ...]:
    """Such as a capital and small letters, or a kanji. Part of a character is like no other."""
    text = piece.decode(errors="replace")
    kinds = (
        (unicodedata.category(c), unicodedata.name(c, "").split(" ")[0]) if c.isalnum() else c
        for c in text
    )
    return (piece,) if "\ufffd" in text else tuple(kind for kind, _ in groupby(kinds))


def with_renaming(
    batch_at: Callable[[int], Batch], tokens: Tokens, rate: float, seed: int
) -> Callable[[int], Batch]:
    """Replace each name, with probability `rate`, by the same random tokens all through its row."""
    if not rate:
        return batch_at
    tokenizer, counted = tokens.tokenizer, tokens.train[:: -(-len(tokens.train) // COUNTED_TOKENS)]
    usual = np.bincount(counted, minlength=tokenizer.vocab_size) / len(counted)
    alike = defaultdict(list)
    for token in range(tokenizer.vocab_size):
        if len(piece := tokenizer.token_bytes(token)) <= PIECE_BYTES and (
            token > 255 or usual[token]
        ):
            alike[shape_of(piece)].append(token)

    def new_name(token: int, rng: random.Random) -> list[int]:
        """Each short piece of the token becomes a random one of the same shape."""
        piece, parts = tokenizer.token_bytes(token), tokenizer.parts(token)
        if parts and len(piece) > PIECE_BYTES:
            return [new for part in parts for new in new_name(part, rng)]
        others = alike[shape_of(piece)] or [token]
        return [others[int(rng.random() * len(others))]]

    def renamed_at(step: int) -> Batch:
        batch = batch_at(step)
        for row, (inputs, targets) in enumerate(
            zip(batch["inputs"], batch["targets"], strict=True)
        ):
            # Python promises that `random()` gives the same numbers in every version.
            rng = random.Random(scramble(f"{seed} {step} {row} names"))
            ids = [int(inputs[0]), *targets.tolist()]
            used, counts = np.unique(ids, return_counts=True)
            names = used[counts >= np.maximum(FEWEST_USES, BURST * usual[used] * len(inputs))]
            new = {name: new_name(name, rng) for name in names.tolist() if rng.random() < rate}
            ids = list(islice((t for old in ids for t in new.get(old, [old])), len(ids)))
            inputs[:], targets[:] = ids[:-1], ids[1:]
        return batch

    return renamed_at
