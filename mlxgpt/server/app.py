"""The routes. Each reads its request on a spare thread, and then waits for the engine's."""

import asyncio
import json
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager
from functools import partial

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from mlxgpt import web
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import short_name
from mlxgpt.records import Json
from mlxgpt.retrieval.chat import greedy_by_default
from mlxgpt.retrieval.notes import IndexedNotes
from mlxgpt.server.access import Access
from mlxgpt.server.completions import PendingCompletion, chat_completion, text_completion
from mlxgpt.server.embeddings import embeddings
from mlxgpt.server.worker import Delta, EngineWorker
from mlxgpt.web import Guard, HttpError, json_response
from tokenizer import TokenizerError

LARGEST_BODY = 1 << 20  # bytes
MOST_REQUESTS = 128  # running or waiting. Each holds a socket, and a Mac gives a program 256.
EMBEDDED_AT_ONCE = 32  # inputs, so that other clients do not wait behind a whole library
ROUTE_NAMES = "GET /v1/models, and POST /v1/completions, /v1/chat/completions and /v1/embeddings"
Respond = Callable[[Response], Awaitable[None]]
RouteHandler = Callable[[bytes, Respond], Awaitable[None]]  # is given the body


class ApiServer:
    """Requests arrive inside `running`, and the thread that made this answers in `worker.work`."""

    def __init__(
        self,
        model: LanguageModel,
        listener: socket.socket,
        access: Access,
        notes: IndexedNotes | None = None,
    ) -> None:
        if notes:
            model.template  # noqa: B018  (A model that cannot chat is refused before any request.)
        self.notes, self.chat_model = notes, greedy_by_default(model) if notes else model
        self.model, self.listener, self.access = model, listener, access
        self.worker, self.name = EngineWorker(model), short_name(model)
        self.url, self.created = f"{web.url_of(listener)}/v1", int(time.time())
        self.slots = asyncio.Semaphore(MOST_REQUESTS)

    def running(self) -> AbstractContextManager[web.HttpServer]:
        def text(raw: bytes) -> PendingCompletion:
            return text_completion(raw, self.model)

        def chat(raw: bytes) -> PendingCompletion:
            return chat_completion(raw, model=self.chat_model, notes=self.notes)

        handlers: dict[str, RouteHandler] = {
            "/v1/completions": partial(self.complete, text),
            "/v1/chat/completions": partial(self.complete, chat),
            "/v1/embeddings": self.embed,
        }
        routes = [Route(path, self.models) for path in ("/v1/models", "/v1/models/{name:path}")]
        for path, handler in handlers.items():
            routes.append(Route(path, Admitted(handler, self.slots), methods=["POST"]))
        access = self.access
        guard = Guard(
            access.require_key, error_response, LARGEST_BODY, access.loopback, access.origins
        )
        return web.running(guard.around(routes), self.listener)

    async def models(self, request: Request) -> Response:
        card = {"id": self.name, "object": "model", "created": self.created, "owned_by": "mlxgpt"}
        if not (name := request.path_params.get("name")):
            return json_response({"object": "list", "data": [card]})
        if name != self.name:
            raise HttpError(f"This server has only {self.name}.", "model", "model_not_found", 404)
        return json_response(card)

    async def complete(
        self,
        read: Callable[[bytes], PendingCompletion],
        raw: bytes,
        respond: Respond,
    ) -> None:
        completion = await asyncio.to_thread(read, raw)
        envelope = completion.envelope(self.name)
        with self.worker.submit(completion.requests, completion.body.stream) as deltas:
            if completion.body.stream:
                chunks = events(completion, envelope, deltas)
                headers = {"Cache-Control": "no-store"}
                await respond(StreamingResponse(chunks, 200, headers, "text/event-stream"))
            else:
                wholes = [delta async for delta in deltas]
                await respond(await asyncio.to_thread(whole_response, completion, envelope, wholes))

    async def embed(self, raw: bytes, respond: Respond) -> None:
        pending = await asyncio.to_thread(embeddings, raw, self.model)
        # Texts of about one length are read together, so that little of a pass is padding.
        requests = sorted(pending.requests, key=lambda request: len(request.prompt))
        for first in range(0, len(requests), EMBEDDED_AT_ONCE):
            with self.worker.submit(requests[first : first + EMBEDDED_AT_ONCE]) as deltas:
                async for _ in deltas:
                    pass
        await respond(await asyncio.to_thread(lambda: json_response(pending.response(self.name))))


class Admitted:
    """A route that holds one of the server's slots until the last of its answer has been sent."""

    def __init__(self, handler: RouteHandler, slots: asyncio.Semaphore) -> None:
        self.handler, self.slots = handler, slots

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.slots.locked():
            reason = f"The server has {MOST_REQUESTS} requests already. Try again shortly."
            raise HttpError(reason, code="rate_limit_exceeded", status=429)
        async with self.slots:
            raw = await Request(scope, receive).body()
            await self.handler(raw, lambda response: response(scope, receive, send))


def whole_response(completion: PendingCompletion, envelope: Json, deltas: list[Delta]) -> Response:
    in_order = sorted(deltas, key=lambda delta: delta.index)
    choices = [completion.choices[delta.index].format(delta) for delta in in_order]
    usage = {"usage": completion.usage()}
    return json_response(envelope | {"choices": choices} | usage | completion.citations)


async def events(
    completion: PendingCompletion, envelope: Json, deltas: AsyncIterator[Delta]
) -> AsyncIterator[str]:
    """The status has been sent by now, so a failure is an event, which clients raise."""
    citations = completion.citations  # They go into the first chunk only.
    try:
        async for delta in deltas:
            if choice := completion.choices[delta.index].format(delta):
                yield event(envelope | {"choices": [choice]} | citations)
                citations = {}
                # A backlog is sent without any waiting, so let a hang-up and other streams in.
                await asyncio.sleep(0)
    except MlxgptError as error:
        yield event(error_body(as_http_error(error)))
        return
    if completion.body.stream_options.include_usage:
        yield event(envelope | {"choices": [], "usage": completion.usage()})
    yield "data: [DONE]\n\n"


def event(content: Json) -> str:
    return f"data: {json.dumps(content)}\n\n"


def as_http_error(error: Exception) -> HttpError:
    if isinstance(error, HTTPException):
        return HttpError(
            f"{error.detail}. This server has {ROUTE_NAMES}.", status=error.status_code
        )
    if isinstance(error, HttpError) and error.code == "origin":
        reason = f"{error} To let this one in, start the server with --allow-origin."
        return HttpError(reason, code=error.code, status=error.status)
    if isinstance(error, HttpError):
        return error
    if isinstance(error, MlxgptError | TokenizerError):
        return HttpError(str(error))
    return HttpError("The server failed. Its terminal says why.", status=500)


def error_body(error: HttpError) -> Json:
    kind = {429: "rate_limit_error", 500: "server_error"}.get(error.status, "invalid_request_error")
    return {
        "error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}
    }


def error_response(request: Request, error: Exception) -> Response:
    failure = as_http_error(error)
    response = json_response(error_body(failure), failure.status)
    if failure.status == 429:
        response.headers["Retry-After"] = "1"
    return response


def run_server(
    model: LanguageModel,
    listener: socket.socket,
    access: Access,
    on_ready: Callable[[str], None],
    notes: IndexedNotes | None = None,
) -> None:
    server = ApiServer(model, listener, access, notes)
    with server.running():
        on_ready(server.url)
        server.worker.work()
