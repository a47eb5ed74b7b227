"""Sentences with their translations, as ids and batches."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from mlxgpt.data.corpus import SAMPLE_BYTES
from mlxgpt.data.examples import Row
from mlxgpt.tokens.batches import padded
from mlxgpt.tokens.windows import Batch
from tokenizer import END_OF_TEXT, Tokenizer

START_OF_TEXT = "<|startoftext|>"
SPECIAL_TOKENS = (START_OF_TEXT, END_OF_TEXT)


class EncodedPair(NamedTuple):
    source: list[int]
    target: list[int]  # between the start token and the end token

    @property
    def length(self) -> int:
        """The positions that its longer side takes. The end token is written but never read."""
        return max(len(self.source), len(self.target) - 1)


def learn_shared_tokenizer(rows: Sequence[Row], vocab_size: int, split: str) -> Tokenizer:
    """One vocabulary for both languages, from the first few megabytes."""
    sentences = [sentence for row in rows for sentence in row.cells.values()]
    ends = accumulate(len(sentence.encode()) for sentence in sentences)
    sample = sentences[: sum(end <= SAMPLE_BYTES for end in ends)]
    return Tokenizer.train(sample, vocab_size, split=split, special_tokens=SPECIAL_TOKENS)


def start_and_end(tokenizer: Tokenizer) -> tuple[int, int]:
    return tokenizer.special_tokens[START_OF_TEXT], tokenizer.special_tokens[END_OF_TEXT]


def encode_pairs(rows: Iterable[Row], tokenizer: Tokenizer, context: int) -> list[EncodedPair]:
    """Those that fit the context. Cutting a pair would teach the model to leave things out."""
    (start, end), encode = start_and_end(tokenizer), tokenizer.encode
    pairs = (EncodedPair(encode(r["source"]), [start, *encode(r["target"]), end]) for r in rows)
    return [pair for pair in pairs if pair.length <= context]


def pair_batch(examples: Sequence[EncodedPair], context: int) -> Batch:
    """Both sides are padded to one length, so that batches come in few shapes."""
    sides = [(source, target[:-1], target[1:]) for source, target in examples]
    ids = padded([side for row in sides for side in row], context, fill=-1)
    source, inputs, targets = ids[0::3], ids[1::3], ids[2::3]
    return {
        "source": np.maximum(source, 0),
        "present": source >= 0,
        "inputs": np.maximum(inputs, 0),
        "targets": np.maximum(targets, 0),
        "weights": (targets >= 0).astype(np.float32),
    }
