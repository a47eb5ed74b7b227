"""Keep the caches of recent texts, so that a prompt that starts like one is not read again."""

from dataclasses import dataclass

from mlxgpt.backend.kernels import launch
from mlxgpt.model.cache import Cache
from mlxgpt.tokens.chat_template import shared_length

MOST_PREFIXES = 32


@dataclass(frozen=True, eq=False)
class Prefix:
    ids: list[int]
    cache: Cache  # of one row
    nbytes: int


class PrefixCache:
    def __init__(self, most: int) -> None:
        self.most = most
        self.prefixes: list[Prefix] = []  # the last used at the end

    def longest(self, ids: list[int]) -> tuple[Prefix | None, int]:
        """The kept text that saves reading the most of these ids, and how many."""
        best, known = None, 0
        for prefix in reversed(self.prefixes):
            if len(prefix.ids) > known and prefix.ids[: known + 1] == ids[: known + 1]:
                shared = shared_length(prefix.ids, ids)
                if prefix.cache.reversible or shared == len(prefix.ids):
                    best, known = prefix, shared
        return best, known

    def take(self, prefix: Prefix, length: int) -> Cache:
        """A cache of its first tokens, which may be extended. The kept one stays as it is."""
        # Sharing no more than a system message does not make it the same conversation.
        if 2 * length > len(prefix.ids):
            self.prefixes.remove(prefix)
            self.prefixes.append(prefix)
        return prefix.cache.cut_back(length)

    def keep(self, ids: list[int], cache: Cache) -> None:
        """`cache` has one row, which holds the start of `ids`. It replaces any that it extends."""
        ids = ids[: cache.lengths[0]]
        if not ids or self.longest(ids)[1] == len(ids):
            return
        cache.resize(len(ids))
        launch(cache.states)  # Until it is computed, it holds on to the batch that it came from.
        others = [old for old in self.prefixes if ids[: len(old.ids)] != old.ids]
        self.prefixes = [*others, Prefix(ids, cache, cache.nbytes)][-self.most :]

    def shrink(self, budget: float) -> None:
        """Forget the least recently used, until the rest fit in so many bytes."""
        while self.prefixes and self.nbytes > budget:
            del self.prefixes[0]

    @property
    def nbytes(self) -> int:
        return sum(prefix.nbytes for prefix in self.prefixes)
