"""The one loop that generates and scores, for any number of requests at once.

A request waits until there is room. Its prompt is then read in pieces, and it joins the running
batch, which gains a token a row at every step. Neither its greedy text nor its seeded draws depend
on the other rows, apart from rounding.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import TypeVar

import mlx.core as mx
import numpy as np

from mlxgpt.backend.device import release_buffers
from mlxgpt.backend.kernels import launch
from mlxgpt.backend.lanes import sampling_cores
from mlxgpt.config import SampleConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.generation import sampler
from mlxgpt.generation.batch import BatchRow, RunningBatch, slots_for
from mlxgpt.generation.choosing import NotANumber, drew_from_nan, next_tokens
from mlxgpt.generation.compiled import CompiledModel
from mlxgpt.generation.prefix_cache import MOST_PREFIXES
from mlxgpt.generation.request import Request
from mlxgpt.generation.scheduler import MOST_ROWS, Scheduler
from mlxgpt.generation.scoring import pool, score_drawn, score_targets
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.messages import ignore
from mlxgpt.model.build import checked_ids
from mlxgpt.model.cache import merge
from mlxgpt.model.gpt import GPT

AnyRequest = TypeVar("AnyRequest", bound=Request)


class Engine:
    """Only one thread at a time may use an engine.

    Tokens from `vocab_size` on are spare rows of a published table, and are never drawn.
    `memory` is the bytes that the caches of all texts may take, and `prefixes` the most to keep.
    """

    def __init__(
        self,
        model: GPT,
        vocab_size: int | None = None,
        memory: float | None = None,
        prefixes: int = MOST_PREFIXES,
    ) -> None:
        self.model, self.compiled = model, CompiledModel(model)
        self.context, self.vocab_size = model.config.context, vocab_size or model.config.vocab_size
        self.scheduler, self.batch = (
            Scheduler(model, memory, prefixes),
            RunningBatch(model.new_cache(0)),
        )
        self.added = False  # whether a request has come since the last step

    def add(self, request: Request) -> None:
        checked_ids([*request.prompt, *(token for _, token in request.targets)], self.model.config)
        if not 0 < len(request.prompt) <= self.context:
            raise MlxgptError(
                f"{len(request.prompt):,} tokens do not fit a context of {self.context:,}."
            )
        self.scheduler.waiting.append(BatchRow(request, list(request.prompt)))
        self.added = True

    def cancel(self, request: Request) -> None:
        """It leaves at the next step."""
        request.finish_reason = request.finish_reason or "cancelled"

    @property
    def busy(self) -> bool:
        return bool(self.batch.rows or self.scheduler.reading or self.scheduler.waiting)

    def step(self) -> list[Request]:
        """Read a piece of some prompts, and draw for each row. Returns the requests that moved."""
        try:
            self.retire()
            if self.added and self.compiled.catch_up():
                self.scheduler.prefixes.shrink(0)  # Another model has read them.
            self.added = False
            if self.batch.rows and self.batch.logits is None:
                self.decode(mx.array([row.tokens[-1:] for row in self.batch.rows]))
            self.scheduler.admit(self.batch.rows)
            moved = self.prefill() + self.draw()
            self.retire()
            self.scheduler.make_room(self.batch.rows)
            # Another thread may take the next step, and could not compute what this one left lazy.
            launch(self.batch.cache.states, self.batch.logits)
        except BaseException as error:  # Ctrl-C too may leave a cache out of step with its rows.
            for row in [*self.batch.rows, *self.scheduler.clear()]:
                if not row.request.done:
                    row.request.fail(error)
            self.batch.select([])
            self.compiled = CompiledModel(self.model)  # It may have been in the middle of a trace.
            raise
        if not self.busy:
            mx.synchronize()  # A program must not exit with work under way.
        release_buffers()
        return moved

    def prefill(self) -> list[Request]:
        """Read the next piece of some prompts. Returns the requests that needed no more."""
        reading = self.scheduler.reading
        rows, length = self.scheduler.next_pass(streaming=bool(self.batch.rows))
        if not rows:
            return []
        starts = [reading[row].lengths[0] for row in rows]
        pieces = [row.tokens[at : at + length] for row, at in zip(rows, starts, strict=True)]
        slots = max(starts) + length
        empty = self.model.new_cache(len(rows))
        cache = merge([reading[row] for row in rows], slots) if any(starts) else empty
        x = sampler.prefill(self.compiled, pieces, cache, length)
        launch(x)
        score_targets(self.compiled, x, rows, starts, self.vocab_size)
        pool(self.model, x, rows, starts)

        ended, joining = [], []
        for line, row in enumerate(rows):
            if cache.lengths[line] < len(row.tokens):
                reading[row] = cache.select([line])
                launch(reading[row].states)
                continue
            if row.awaited:
                self.scheduler.prefixes.keep(row.tokens, cache.select([line]))
            row.fresh = row.awaited = False
            if row.request.config.max_tokens:
                joining.append(line)
            else:
                row.request.finish_reason = "length"
                ended.append(row.request)
        if joining:
            counts = [len(pieces[line]) for line in joining]
            logits = sampler.last_logits(self.compiled, x[mx.array(joining)], counts)
            new = RunningBatch(cache.select(joining), [rows[line] for line in joining], logits)
            self.batch.join(new)
        for row, length in zip(rows, cache.lengths, strict=True):
            if length == len(row.tokens):
                del reading[row]
        return ended

    def draw(self) -> list[Request]:
        """Give every running row its next token."""
        rows, logits = self.batch.rows, self.batch.logits
        if logits is None:
            return []
        requests = [row.request for row in rows]
        tokens = next_tokens(self.compiled, logits[:, : self.vocab_size], requests)
        launch(tokens)
        self.batch.logits = None
        scores = score_drawn(self.compiled, logits, tokens, requests, self.vocab_size)
        # The device starts on the next step before the tokens are read, unless that would delay
        # a first token, or be of no use to a row.
        if all(0 < len(r.ids) < r.config.max_tokens - 1 for r in requests) and self.fits(rows, 1):
            self.decode(tokens)
        drawn = np.array(tokens)[:, 0].tolist()
        for line, (row, token) in enumerate(zip(rows, drawn, strict=True)):
            row.tokens.append(token)
            if drew_from_nan(token, logits, line):
                row.request.fail(NotANumber())
                self.scheduler.prefixes.shrink(0)  # Attention spreads NaN to earlier positions too.
            if not (request := row.request).done:
                request.add(token)
                if line in scores and len(request.scores) < len(request.ids):
                    request.scores.append(scores[line])
        return requests

    def decode(self, tokens: mx.array) -> None:
        cache = self.batch.cache
        cache.resize(slots_for(max(cache.lengths) + 1, self.context))
        self.batch.logits = sampler.decode(self.compiled, tokens, cache)
        launch(self.batch.logits)

    def fits(self, rows: list[BatchRow], more: int = 0) -> bool:
        """Whether these rows fit the context and the memory, with `more` tokens each."""
        longest = max(len(row.tokens) for row in rows) + more
        return longest <= self.context and self.scheduler.fits(len(rows), longest)

    def retire(self) -> None:
        """Take out the rows that have ended, and send back to wait those that no longer fit."""
        staying: list[BatchRow] = []
        for row in self.batch.rows:
            if not row.request.done and len(row.tokens) <= self.context:
                staying.append(row)
        while staying and not self.fits(staying):
            staying.pop()  # the newest
        if len(staying) == len(self.batch.rows):
            return
        for line, row in reversed(list(enumerate(self.batch.rows))):
            if row in staying:
                continue
            if len(row.tokens) > self.context and not row.request.done:
                # Cached keys depend on their positions, so to drop old tokens is to read the rest
                # again. Dropping a quarter at once keeps that rare.
                row.tokens = row.tokens[-(self.context - self.context // 4) :]
            elif not row.request.error:
                self.scheduler.prefixes.keep(row.tokens, self.batch.cache.select([line]))
            if not row.request.done:
                self.scheduler.waiting.appendleft(row)
        self.batch.select([line for line, row in enumerate(self.batch.rows) if row in staying])

    def run(self, requests: Iterable[AnyRequest]) -> Iterator[AnyRequest]:
        """Each request once it has ended, in order. They are taken only as there is room."""
        pending, taken = iter(requests), deque[AnyRequest]()
        with sampling_cores(self.model.config):
            try:
                while True:
                    for request in islice(pending, 4 * MOST_ROWS - len(taken)):
                        self.add(request)
                        taken.append(request)
                    if not taken:
                        return
                    self.step()
                    while taken and taken[0].done:
                        yield succeeded(taken.popleft())
            finally:
                for request in taken:
                    self.cancel(request)

    def finish(
        self, requests: Sequence[Request], progress: Callable[[float], None] = ignore
    ) -> None:
        """Run them all, with prompts of about one length together so that little is padding."""
        by_length = sorted(requests, key=lambda request: len(request.prompt))
        for done, _ in enumerate(self.run(by_length), 1):
            progress(done / len(requests))

    def follow(self, request: Request) -> Generator[None, None, None]:
        """Yield after every step until the request has ended. To close it cancels the request."""
        self.add(request)
        with sampling_cores(self.model.config):
            try:
                while not request.done:
                    self.step()
                    yield
            finally:
                self.cancel(request)
                mx.synchronize()
        succeeded(request)

    def stream(self, request: TextRequest) -> Generator[str, None, None]:
        """The request's text, piece by piece."""
        with closing(self.follow(request)) as steps:
            yield from filter(None, (request.new_text() for _ in steps))
        if rest := request.new_text():  # Another caller's steps may have finished it.
            yield rest


def succeeded(request: AnyRequest) -> AnyRequest:
    if request.error:
        raise request.error
    return request


def generate(model: GPT, prompt: list[int], config: SampleConfig) -> Iterator[int]:
    """The `config.max_tokens` ids that follow these, one by one."""
    request, given = Request(prompt[-model.config.context :], config), 0
    for _ in Engine(model).follow(request):
        yield from request.ids[given:]
        given = len(request.ids)
