"""Token healing: let the model choose the tokens at the end of a prompt.

A prompt may end in the middle of what would be one token, as "I will " does in " go". Its last
tokens are then ones that the model has hardly seen in such a place, and what follows is garbage.
"""

import functools
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

from mlxgpt.config import SampleConfig
from mlxgpt.generation.text_request import TextRequest
from tokenizer import Tokenizer


class Healer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    @functools.cached_property
    def sorted_ids(self) -> list[int]:
        """The ordinary tokens in the order of their bytes, so that those with one start adjoin."""
        ordinary = {*range(self.tokenizer.vocab_size)} - {*self.tokenizer.special_tokens.values()}
        return sorted(ordinary, key=self.tokenizer.token_bytes)

    @functools.cached_property
    def longest(self) -> int:
        return max(len(self.tokenizer.token_bytes(token)) for token in self.sorted_ids)

    def extending(self, end: bytes) -> list[int]:
        """The tokens that start with these bytes and go on past them."""
        ids, bytes_of = self.sorted_ids, self.tokenizer.token_bytes
        first = bisect_right(ids, end, key=bytes_of)
        return ids[
            first : bisect_left(ids, True, first, key=lambda t: bytes_of(t)[: len(end)] > end)
        ]

    def choices(self, ids: Sequence[int]) -> list[list[int]]:
        """For each position of a prompt: its own token, then any that covers the rest and more."""
        choices, end = [[token] for token in ids], b""
        for allowed in reversed(choices):
            if allowed[0] in self.tokenizer.special_tokens.values():
                break
            end = self.tokenizer.token_bytes(allowed[0]) + end
            if len(end) >= self.longest:
                break
            allowed += self.extending(end)
        return choices


class HealedRequest(TextRequest):
    """The end of its prompt is drawn, from the `choices` that `Healer` gives for each position.

    The first of its `ids` may hold the last bytes of the prompt too. Its text does not.
    """

    def __init__(
        self,
        choices: list[list[int]],
        tokenizer: Tokenizer,
        config: SampleConfig,
        ends: Iterable[int] = (),
    ) -> None:
        certain = next((at for at, ids in enumerate(choices) if len(ids) > 1), len(choices))
        super().__init__([ids[0] for ids in choices[:certain]], tokenizer, config, ends)
        self.pending = deque(choices[certain:])

    def allowed(self) -> np.ndarray | None:
        if not self.pending:
            return None
        mask = np.zeros(self.tokenizer.vocab_size, bool)
        mask[self.pending[0]] = True
        return mask

    def add(self, token: int, skipped: int = 0) -> None:
        if self.pending and token == self.pending[0][0]:
            self.prompt.append(self.pending.popleft()[0])
            return
        # This token covers all that was left of the prompt.
        skipped = sum(len(self.tokenizer.token_bytes(ids[0])) for ids in self.pending)
        self.pending.clear()
        super().add(token, skipped)
