"""The engine's thread, and how requests reach it from the event loop and tokens come back."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue

from mlxgpt.backend.lanes import sampling_cores
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.request import Request, TokenScore
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.web import HttpError


@dataclass(frozen=True)
class Delta:
    """What one request has gained since its last delta."""

    index: int  # of the request, among those that were submitted together
    text: str
    scores: list[TokenScore]
    finish_reason: str | None


@dataclass
class Subscription:
    """Where a request's deltas go. The engine never waits for them to be read."""

    index: int
    deliver: Callable[[Delta], None]
    stream: bool  # If not, there is one delta, at the end.
    scores_sent: int = 0

    def publish(self, request: Request) -> None:
        if request.done or self.stream:
            text = request.new_text() if isinstance(request, TextRequest) else ""
            scores, self.scores_sent = request.scores[self.scores_sent :], len(request.scores)
            if text or scores or request.done:
                self.deliver(Delta(self.index, text, scores, request.finish_reason))


class EngineWorker:
    """The event loop calls `submit`. All else is for the one thread that made the worker."""

    def __init__(self, model: LanguageModel) -> None:
        self.model, self.engine = model, model.engine()
        self.tasks: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.subscriptions: dict[Request, Subscription] = {}

    @contextmanager
    def submit(
        self, requests: Sequence[Request], stream: bool = False
    ) -> Iterator[AsyncIterator[Delta]]:
        """The deltas of these requests, until all have ended. To leave the block cancels them."""
        queue: asyncio.Queue[Delta] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def deliver(delta: Delta) -> None:
            loop.call_soon_threadsafe(queue.put_nowait, delta)

        self.tasks.put(partial(self.add, requests, deliver, stream))
        try:
            yield deltas_from(queue, requests)
        finally:
            self.tasks.put(partial(self.cancel, requests))

    def work(self) -> None:
        """Step the engine for as long as it is busy. Until Ctrl-C, or until `tasks` gives None."""
        with sampling_cores(self.model.config):
            while True:
                if self.engine.busy and self.tasks.empty():
                    self.step()
                elif task := self.tasks.get():
                    task()
                else:
                    return

    def add(
        self, requests: Sequence[Request], deliver: Callable[[Delta], None], stream: bool
    ) -> None:
        for index, request in enumerate(requests):
            self.subscriptions[request] = Subscription(index, deliver, stream)
            try:
                self.engine.add(request)
            except Exception as error:
                request.fail(error)
                self.publish([request])

    def cancel(self, requests: Iterable[Request]) -> None:
        for request in requests:
            if self.subscriptions.pop(request, None):
                self.engine.cancel(request)

    def step(self) -> None:
        try:
            moved = self.engine.step()
        except Exception:  # Every request has ended with this error, and the engine is empty.
            logging.getLogger(__name__).exception("The model failed.")
            moved = list(self.subscriptions)
        self.publish(moved)

    def publish(self, requests: Iterable[Request]) -> None:
        for request in requests:
            if subscription := self.subscriptions.get(request):
                if request.done:  # First, so that a request with an answer is no longer listed.
                    del self.subscriptions[request]
                subscription.publish(request)


async def deltas_from(
    queue: asyncio.Queue[Delta], requests: Sequence[Request]
) -> AsyncIterator[Delta]:
    running = len(requests)
    while running:
        delta = await queue.get()
        if delta.finish_reason == "error":
            error = requests[delta.index].error
            if isinstance(error, MlxgptError):  # the request's own fault, so it is not retried
                raise HttpError(str(error))
            raise HttpError(f"The model failed: {error}", status=500)
        running -= delta.finish_reason is not None
        yield delta
