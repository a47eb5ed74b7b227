"""Which requests the engine takes next, and which pieces of their prompts it reads together."""

import functools
from collections import deque
from itertools import islice

from mlxgpt.backend.device import memory_budget
from mlxgpt.generation.batch import BLOCK, BatchRow, slots_for
from mlxgpt.generation.prefix_cache import PrefixCache
from mlxgpt.model.build import weights_of
from mlxgpt.model.cache import Cache
from mlxgpt.model.gpt import GPT

MOST_ROWS = 64  # that are being read or continued
MOST_MEMORY = 2e9  # bytes, for the caches of all texts
PIECE = 256  # the most tokens of one prompt in a pass
PASS_TOKENS = 2048  # of all prompts in a pass, unless rows are waiting for their next token
LENGTH_STEP = 4  # A pass is padded to a multiple, so that few shapes are compiled.
WORTH_SHARING = 32  # A prompt waits for another's cache, if that saves it so many tokens.


class Scheduler:
    def __init__(self, model: GPT, memory: float | None, prefixes: int) -> None:
        self.context = model.config.context
        self.waiting: deque[BatchRow] = deque()
        self.reading: dict[BatchRow, Cache] = {}  # each with what has been read of its prompt
        self.prefixes, self.empty = PrefixCache(prefixes), model.new_cache()
        # Half of what is free, because a batch is copied when a row joins or leaves.
        free = memory_budget() - sum(array.nbytes for array in weights_of(model).values())
        self.memory = min(max(free / 2, MOST_MEMORY / 8), MOST_MEMORY) if memory is None else memory
        self.row_bytes = functools.cache(functools.partial(row_bytes, model))

    def bytes_for(self, rows: int, longest: int) -> int:
        """Every row of a batch has as many slots as the longest."""
        return rows * self.row_bytes(slots_for(longest, self.context))

    def fits(self, rows: int, longest: int) -> bool:
        """A lone row always runs."""
        return rows == 1 or self.bytes_for(rows, longest) <= self.memory

    def make_room(self, running: list[BatchRow]) -> None:
        """Kept prefixes get the memory that the rows leave."""
        lengths = [len(row.tokens) for row in [*running, *self.reading]]
        self.prefixes.shrink(self.memory - self.bytes_for(len(lengths), max(lengths, default=0)))

    def admit(self, running: list[BatchRow]) -> None:
        """Begin to read waiting prompts, in order of arrival, for as long as they fit."""
        self.waiting = deque(row for row in self.waiting if not row.request.done)
        self.reading = {row: cache for row, cache in self.reading.items() if not row.request.done}
        lengths = [len(row.tokens) for row in [*running, *self.reading]]
        # Each arrival copies the batch. So when many wait, several enter at once.
        if self.waiting and MOST_ROWS - len(lengths) >= min(len(self.waiting), MOST_ROWS // 4):
            for row in list(islice(self.waiting, 4 * MOST_ROWS)):
                # With a block to grow in, so that it is not sent back at once.
                longest = max([*lengths, len(row.tokens)]) + BLOCK
                if len(lengths) == MOST_ROWS or not self.fits(len(lengths) + 1, longest):
                    break
                if self.begin(row):
                    lengths.append(len(row.tokens))
        self.make_room(running)

    def begin(self, row: BatchRow) -> bool:
        """Start a row from the longest kept prefix, unless a longer one is being read now."""
        skippable = row.skippable
        prefix, known = self.prefixes.longest(skippable)
        wanted = skippable[: known + WORTH_SHARING]
        if self.empty.reversible and len(wanted) == known + WORTH_SHARING:
            for other in self.reading:
                if other.tokens[: len(wanted)] == wanted:
                    other.awaited = True
                    return False
        self.reading[row] = self.prefixes.take(prefix, known) if prefix else self.empty.select([0])
        self.waiting.remove(row)
        if row.fresh:
            row.request.cached = known
        return True

    def next_pass(self, streaming: bool) -> tuple[list[BatchRow], int]:
        """The rows to read together, and the length of the pass. Long prompts take turns."""
        budget = PIECE if streaming else PASS_TOKENS
        rows: list[BatchRow] = []
        length = real = latest = 0
        for row, cache in self.reading.items():
            start = cache.lengths[0]
            count = min(len(row.tokens) - start, PIECE)
            longest, furthest, size = max(length, count), max(latest, start), len(rows) + 1
            # An earlier position costs only its keys and values, which is less than a new one.
            affordable = size * (longest + furthest // 4) <= budget
            little_padding = size * longest <= 1.25 * (real + count) + 4 * LENGTH_STEP
            if not rows or (affordable and little_padding and furthest + longest <= self.context):
                rows, length, latest, real = [*rows, row], longest, furthest, real + count
        for row in rows:
            self.reading[row] = self.reading.pop(row)  # to the back
        padding = -length % LENGTH_STEP if length > 1 else 0
        return rows, min(length + padding, self.context - latest)

    def clear(self) -> list[BatchRow]:
        """Drop every row, and return them."""
        rows, self.reading, self.waiting = [*self.reading, *self.waiting], {}, deque()
        return rows


def row_bytes(model: GPT, slots: int) -> int:
    """MLX is lazy, so this cache is measured and never allocated."""
    cache = model.new_cache()
    cache.resize(slots)
    return cache.nbytes
