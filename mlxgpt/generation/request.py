"""What the engine is asked to do with one prompt, and what has come of it so far."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mlxgpt.config import SampleConfig
from mlxgpt.errors import MlxgptError

READ_ONLY = SampleConfig(max_tokens=0)


class TokenScore(NamedTuple):
    id: int
    log_prob: float
    top: list[tuple[int, float]]  # the likeliest tokens in its place, with their log-probabilities


class Constraint(Protocol):
    """Decides which tokens a reply may go on with."""

    def allowed(self) -> np.ndarray:
        """A truth value for each of the tokenizer's tokens."""

    def accept(self, token: int) -> None: ...

    @property
    def finished(self) -> bool:
        """Whether nothing more may follow."""


class Request:
    """Read a prompt, and draw up to `config.max_tokens` tokens or until one of `ends`.

    `targets` are (position, token) pairs, in order: each token is scored as what follows that
    position of the prompt. With `top`, the drawn tokens are scored too, and every score lists so
    many of the likeliest. With `pooling`, "mean" or "last", the prompt is embedded.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        config: SampleConfig = READ_ONLY,
        ends: Iterable[int] = (),
        *,
        constraint: Constraint | None = None,
        top: int | None = None,
        targets: Sequence[tuple[int, int]] = (),
        pooling: str | None = None,
    ) -> None:
        self.prompt, self.config, self.ends = list(map(int, prompt)), config, set(ends)
        self.constraint, self.top, self.targets, self.pooling = constraint, top, targets, pooling
        self.random = random.Random(config.seed)  # its own, so that no other row changes its draws
        self.drawn: Counter[int] = Counter()  # for the penalties

        self.ids: list[int] = []  # without the token that ended them
        self.scores: list[TokenScore] = []
        self.target_scores: list[TokenScore] = []
        self.embedding = np.zeros((), np.float32)
        self.cached = 0  # tokens of the prompt that were not read, because a prefix was kept
        self.finish_reason: str | None = None  # "stop", "length", "cancelled" or "error"
        self.error: BaseException | None = None

    @property
    def done(self) -> bool:
        return self.finish_reason is not None

    def allowed(self) -> np.ndarray | None:
        """Which tokens may come next, or None if any may."""
        try:
            return self.constraint.allowed() if self.constraint else None
        except MlxgptError as error:
            self.fail(error)
            return None

    def add(self, token: int) -> None:
        """Take the token that was drawn."""
        if token in self.ends:
            self.finish_reason = "stop"
            return
        try:
            if self.constraint:
                self.constraint.accept(token)
        except MlxgptError as error:
            self.fail(error)
            return
        self.ids.append(token)
        self.drawn[token] += 1
        if self.constraint and self.constraint.finished:
            self.finish_reason = "stop"
        elif len(self.ids) == self.config.max_tokens:
            self.finish_reason = "length"

    def fail(self, error: BaseException) -> None:
        self.finish_reason, self.error = "error", error


def scoring(ids: Sequence[int], places: Iterable[int] | None = None) -> Request:
    """A request to score the tokens at these places of a text, or else all but the first."""
    places = range(1, len(ids)) if places is None else places
    return Request(ids[:-1], targets=[(at - 1, ids[at]) for at in places])
