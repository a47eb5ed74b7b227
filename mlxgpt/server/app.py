"""The routes. One thread does all the model's work, as MLX's streams require."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.prefix_cache import PrefixCache
from mlxgpt.loading import short_name
from mlxgpt.records import Json
from mlxgpt.server.address import Address
from mlxgpt.server.answers import Piece, choice_of, joined, pieces_of, usage_of
from mlxgpt.server.requests import API_ROUTES, ApiError, Asked, read_request
from tokenizer import TokenizerError

LARGEST_BODY = 1 << 20  # bytes
AT_ONCE = 16  # requests that take turns, each with a cache of its own. More wait.
Result = TypeVar("Result")


class Service:
    def __init__(self, model: LanguageModel, address: Address) -> None:
        self.model, self.address, self.name = model, address, short_name(model)
        self.network = model.gpt  # which refuses a translator
        self.card = {
            "id": self.name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "mlxgpt",
        }
        self.worker, self.turns = ThreadPoolExecutor(max_workers=1), asyncio.Semaphore(AT_ONCE)
        self.spare: list[PrefixCache] = []  # the last request's, for a conversation's next turn

    def work(self, function: Callable[..., Result], *arguments: Any) -> Awaitable[Result]:
        return asyncio.wrap_future(self.worker.submit(function, *arguments))

    async def answer(self, request: Request) -> Response:
        self.address.admit(request.headers)
        if request.method != "POST":
            if request.path_params.get("name", self.name) != self.name:
                raise ApiError(
                    f"This server has only {self.name}.", "model", "model_not_found", 404
                )
            return as_json(
                self.card if request.path_params else {"object": "list", "data": [self.card]}
            )
        chat = request.url.path == "/v1/chat/completions"
        asked = await self.work(read_request, await read_body(request), self.model, chat)
        chat_object = "chat.completion.chunk" if asked.stream else "chat.completion"
        head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": chat_object if chat else "text_completion",
            "created": int(time.time()),
            "model": self.name,
        }
        pieces = self.write(asked, request)
        if asked.stream:
            events = self.events(head, asked, pieces)
            return StreamingResponse(
                events, headers={"Cache-Control": "no-store"}, media_type="text/event-stream"
            )
        whole = joined([piece async for piece in pieces])
        choices = [choice_of(piece, asked, self.model.tokenizer) for piece in whole]
        return as_json(head | {"choices": choices, "usage": usage_of(asked)})

    async def write(self, asked: Asked, request: Request) -> AsyncIterator[Piece]:
        """It ends early if the client hangs up."""
        async with self.turns:
            cache = self.spare.pop() if self.spare else PrefixCache()
            pieces = pieces_of(asked, self.model, cache)
            try:
                while not await request.is_disconnected():
                    if (piece := await self.work(next, pieces, None)) is None:
                        break
                    yield piece
            finally:
                # The worker takes its tasks in order, so this comes before the cache's next use.
                self.worker.submit(pieces.close)
                self.spare = [cache]

    async def events(
        self, head: Json, asked: Asked, pieces: AsyncIterator[Piece]
    ) -> AsyncIterator[str]:
        begun = -1
        async for piece in pieces:
            opening, begun = piece.index > begun, piece.index
            if piece.text or piece.tokens or piece.finish_reason or (opening and asked.chat):
                choice = choice_of(piece, asked, self.model.tokenizer, opening)
                yield f"data: {json.dumps(head | {'choices': [choice]})}\n\n"
        if asked.stream_usage:
            yield f"data: {json.dumps(head | {'choices': [], 'usage': usage_of(asked)})}\n\n"
        yield "data: [DONE]\n\n"


async def read_body(request: Request) -> Json:
    too_large = ApiError(f"A request may have {LARGEST_BODY:,} bytes. Shorten it.", status=413)
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise too_large
    with suppress(ValueError, RecursionError):
        if isinstance(content := json.loads(body), dict):
            return content
    raise ApiError("Send one JSON object.")


def as_json(content: Json, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


async def refuse(request: Request, error: Exception) -> Response:
    """Any failure, in the API's form."""
    if isinstance(error, HTTPException):
        routes = ", ".join(
            f"{method} {path}" for path, method in API_ROUTES.items() if "{" not in path
        )
        error = ApiError(f"{error.detail}. This server has {routes}.", status=error.status_code)
    elif not isinstance(error, ApiError):
        expected = isinstance(error, MlxgptError | TokenizerError | ClientDisconnect)
        error = ApiError(str(error), status=400 if expected else 500)
    kind = "server_error" if error.status == 500 else "invalid_request_error"
    found = {"message": str(error), "type": kind, "param": error.param, "code": error.code}
    return as_json({"error": found}, error.status)


def server_for(service: Service) -> uvicorn.Server:
    routes = [Route(path, service.answer, methods=[method]) for path, method in API_ROUTES.items()]
    failures = (HTTPException, MlxgptError, TokenizerError, ClientDisconnect, Exception)
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(failures, refuse))
    quiet: Json = {
        "log_config": None,
        "access_log": False,
        "lifespan": "off",
        "proxy_headers": False,
    }
    return uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=2, **quiet))


def run_server(model: LanguageModel, address: Address, on_ready: Callable[[str], None]) -> None:
    service = Service(model, address)
    with service.worker:
        on_ready(address.url)
        server_for(service).run([address.listener])
