"""What the layers remember of a batch of texts, so that each position is computed only once.

Each text is a row, with a length of its own. Rows can leave a batch, and batches can be joined.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import mlx.core as mx

from mlxgpt.errors import MlxgptError

State = tuple[mx.array, ...]  # Each has a row for every text.
MaskRule = Callable[[mx.array, int], mx.array]  # from the queries' positions and the keys' count


class TokenSpan:
    """Where the T new tokens of one forward pass stand in each text."""

    def __init__(self, start: mx.array, counts: mx.array, length: int) -> None:
        self.start = start  # (B,), or (1,) if all rows have the same
        self.counts = counts  # (B,): how many of the T are real. Padding follows them.
        self.length, self.rows = length, mx.arange(len(counts))[:, None]
        self.masks: dict[tuple[MaskRule, int], mx.array] = {}

    @cached_property
    def positions(self) -> mx.array:  # (B, T) or (1, T)
        return self.start[:, None] + mx.arange(self.length)

    def mask(self, rule: MaskRule, keys: int) -> mx.array:  # (B, 1, T, S)
        """Layers with the same rule share one mask."""
        if (rule, keys) not in self.masks:
            mask = rule(self.positions.flatten(), keys)
            self.masks[rule, keys] = mask.reshape(-1, 1, self.length, keys)
        return self.masks[rule, keys]


@dataclass
class LayerCache:
    """A state of a fixed size, such as a recurrent one. It cannot go back to a shorter text."""

    state: State
    span: TokenSpan = field(default=None, kw_only=True)  # type: ignore[assignment]
    reversible: ClassVar[bool] = False

    def resized(self, slots: int) -> Self:
        """With room for texts of this length."""
        return replace(self)


@dataclass
class KVCache(LayerCache):
    """Keys and values, each (B, H, S, D). The mask hides the slots past a row's own length."""

    mask_rule: MaskRule
    reversible: ClassVar[bool] = True

    def extend(self, k: mx.array, v: mx.array) -> tuple[mx.array, mx.array, mx.array]:
        """Store the new keys and values. Returns all of them, and the mask, (B, 1, T, S)."""
        keys, values = self.state = self.write(self.state[0], k), self.write(self.state[1], v)
        return keys, values, self.span.mask(self.mask_rule, keys.shape[2])

    def write(self, slots: mx.array, new: mx.array) -> mx.array:
        new = new.astype(slots.dtype)
        if len(self.span.start) == 1:
            return mx.slice_update(slots, new, self.span.start, [2])
        slots = slots[:]  # Assignment would otherwise change the caller's array too.
        slots[self.span.rows, :, self.span.positions] = new.swapaxes(1, 2)
        return slots

    def resized(self, slots: int) -> Self:
        if (more := slots - self.state[0].shape[2]) > 0:
            grown = (mx.pad(x, [(0, 0), (0, 0), (0, more), (0, 0)]) for x in self.state)
            return replace(self, state=tuple(grown))
        # A copy, because a slice would keep the whole of the longer array alive.
        return replace(self, state=tuple(mx.contiguous(x[:, :, :slots]) for x in self.state))


@dataclass
class Cache:
    """Every layer's cache, for texts of these lengths."""

    layers: list[Any]  # each a LayerCache, of the kind that its layer made
    lengths: list[int]
    context: int  # the longest text that the model can read
    slots: int = 0  # the longest text that there is room for

    def advance(self, length: int, counts: Sequence[int] | None = None) -> list[Any]:
        """The layers' caches, ready for a pass over `length` more positions of every row.

        `counts` says how many of them are real in each row, if some are padding.
        """
        if (end := max(self.lengths) + length) > self.context:  # MLX does not check indices.
            raise MlxgptError(f"{end} tokens do not fit a context of {self.context}.")
        self.resize(max(self.slots, end))
        counts = counts or [length] * len(self.lengths)
        starts = self.lengths if len(set(self.lengths)) > 1 else self.lengths[:1]
        span = TokenSpan(mx.array(starts), mx.array(list(counts)), length)
        for layer in self.layers:
            layer.span = span
        self.lengths = [old + new for old, new in zip(self.lengths, counts, strict=True)]
        return self.layers

    def resize(self, slots: int) -> None:
        if slots != self.slots:
            self.layers, self.slots = [layer.resized(slots) for layer in self.layers], slots

    def select(self, rows: Sequence[int]) -> "Cache":
        """A cache of these rows. One may be named several times."""
        if list(rows) == list(range(len(self.lengths))):
            return replace(self, layers=[replace(layer) for layer in self.layers])
        chosen = mx.array(list(rows))
        layers = [replace(old, state=tuple(x[chosen] for x in old.state)) for old in self.layers]
        return replace(self, layers=layers, lengths=[self.lengths[row] for row in rows])

    def cut_back(self, length: int) -> "Cache":
        """A cache of the first tokens of each row. Only a reversible one can be made shorter."""
        return replace(self.select(range(len(self.lengths))), lengths=[length] * len(self.lengths))

    @property
    def reversible(self) -> bool:
        return all(layer.reversible for layer in self.layers)

    @property
    def states(self) -> list[State]:
        return [layer.state for layer in self.layers]

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for state in self.states for x in state)


def merge(caches: Sequence[Cache], slots: int) -> Cache:
    """One cache with all the rows of these, in order."""
    for each in caches:
        each.resize(slots)
    if len(caches) == 1:
        return caches[0]
    layers = []
    for alike in zip(*(each.layers for each in caches), strict=True):
        parts = zip(*(layer.state for layer in alike), strict=True)
        layers.append(replace(alike[0], state=tuple(mx.concatenate(list(p)) for p in parts)))
    return replace(caches[0], layers=layers, lengths=[n for each in caches for n in each.lengths])
