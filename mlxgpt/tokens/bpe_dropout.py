"""Split the same text into other tokens each time, so that it is harder to memorise.

After Provilkov, Emelianenko and Voita, "BPE-Dropout" (2020). They skip merges while encoding.
Here merges are undone afterwards, which needs the stored tokens alone.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from mlxgpt.data.hashing import scramble
from mlxgpt.tokens.windows import Batch
from tokenizer import Tokenizer


def with_bpe_dropout(
    batch_at: Callable[[int], Batch], tokenizer: Tokenizer, rate: float, seed: int
) -> Callable[[int], Batch]:
    """Resegment every other row. The rest keep the tokens that prompts and held-out text have."""

    def resegmented_at(step: int) -> Batch:
        batch = batch_at(step)
        inputs, targets = batch["inputs"], batch["targets"]
        rows, context = inputs.shape
        for row in range(step % 2, rows, 2):
            # Python promises that `random()` gives the same numbers in every version.
            rng = random.Random(scramble(f"{seed} {step} {row}"))
            ids = [int(inputs[row, 0]), *targets[row].tolist()]
            ids = list(islice(resegmented(ids, tokenizer, rate, rng), context + 1))
            inputs[row], targets[row] = ids[:-1], ids[1:]
        return batch

    return resegmented_at if rate else batch_at


def resegmented(
    ids: Iterable[int], tokenizer: Tokenizer, rate: float, rng: random.Random
) -> Iterator[int]:
    """Each merged token is split into its two parts with probability `rate`, and so are those."""
    for id in ids:
        parts = tokenizer.parts(id)
        if parts and rng.random() < rate and not cuts_character(tokenizer, parts[1]):
            yield from resegmented(parts, tokenizer, rate, rng)
        else:
            yield id


def cuts_character(tokenizer: Tokenizer, second_part: int) -> bool:
    """The qwen2 split keeps characters whole, so a model gains nothing from seeing one cut."""
    return tokenizer.split == "qwen2" and 0x80 <= tokenizer.token_bytes(second_part)[0] < 0xC0
