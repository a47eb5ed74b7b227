"""Serve the page and its answers on this machine, to whoever has the token in its address."""

import asyncio
import secrets
import socket
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from queue import SimpleQueue

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from mlxgpt import web
from mlxgpt.errors import MlxgptError
from mlxgpt.explorer import why
from mlxgpt.explorer.answers import (
    about_model,
    embedding_map,
    forward_pass,
    learning_step,
    positions,
)
from mlxgpt.explorer.page import page
from mlxgpt.explorer.questions import describe_error
from mlxgpt.explorer.source import Explored
from mlxgpt.records import Json
from mlxgpt.web import Guard, HttpError, json_object, json_response
from tokenizer import TokenizerError


def alive(source: Explored, request: Json) -> Json:
    """Answered without waiting for the model, so that the page can tell slow from suspended."""
    return {}


# All that is served. No part of a request ever names a file.
ROUTES: dict[tuple[str, str], Callable[[Explored, Json], Json | bytes]] = {
    ("GET", "/"): lambda source, request: page(),
    ("GET", "/api/model"): about_model,
    ("POST", "/api/forward"): forward_pass,
    ("POST", "/api/embeddings"): embedding_map,
    ("GET", "/api/alive"): alive,
    ("POST", "/api/positions"): positions,
    ("POST", "/api/learning"): learning_step,
    ("POST", "/api/heads"): why.heads,
    ("POST", "/api/switched"): why.switched_off,
    ("POST", "/api/patch"): why.patch,
    ("POST", "/api/source"): why.sources,
    ("POST", "/api/neurons"): why.neurons,
    ("POST", "/api/passages"): why.passages,
}

ADDRESS = "127.0.0.1"
LARGEST_REQUEST = 65_536
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class ExplorerServer:
    """Requests arrive inside `running`, and the thread that calls `work` answers them in turn."""

    def __init__(self, source: Explored, listener: socket.socket) -> None:
        self.source, self.listener = source, listener
        self.tasks: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        # Other users of this machine can reach the port. They could also listen on it once it is
        # free, and be sent the token by a page that was left open. So each start has its own.
        self.token = secrets.token_hex(24)
        self.url = f"{web.url_of(listener)}/?token={self.token}"

    def running(self) -> AbstractContextManager[web.HttpServer]:
        routes = [
            Route(path, partial(self.answer, (method, path)), methods=[method])
            for method, path in ROUTES
        ]
        guard = Guard(self.require_token, error_response, LARGEST_REQUEST)
        return web.running(guard.around(routes), self.listener, HEADERS)

    def work(self) -> None:
        """Until Ctrl-C, or until `tasks` gives None."""
        for task in iter(self.tasks.get, None):
            task()

    def require_token(self, request: Request) -> None:
        """Not in a cookie, which a browser would send to every other port of this machine."""
        given = request.query_params.get("token", "")
        if not secrets.compare_digest(given.encode(), self.token.encode()):
            reason = "The token is missing or wrong. Open the address that mlxgpt explore printed."
            raise HttpError(reason, code="token", status=403)

    async def answer(self, name: tuple[str, str], request: Request) -> Response:
        route, question = ROUTES[name], {}
        if request.method == "POST":
            media_type = request.headers.get("content-type", "").partition(";")[0]
            if media_type.strip().lower() != "application/json":
                raise HttpError("Send application/json.", status=415)
            question = json_object(await request.body())
        work = partial(route, self.source, question)
        answer = work() if route is alive else await self.in_turn(work)
        return HTMLResponse(answer) if isinstance(answer, bytes) else json_response(answer)

    async def in_turn(self, work: Callable[[], Json | bytes]) -> Json | bytes:
        future: Future[Json | bytes] = Future()

        def task() -> None:
            if future.set_running_or_notify_cancel():  # unless its tab has been closed
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

        self.tasks.put(task)
        return await asyncio.wrap_future(future)


def error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = HttpError("There is nothing here. The page is at /.", status=404)
    if isinstance(error, HttpError):
        return json_response({"error": str(error), "code": error.code}, error.status)
    if isinstance(error, MlxgptError | TokenizerError):
        return json_response(describe_error(error), 400)
    reason = "The explorer failed. Its terminal says why."
    return json_response({"error": reason, "code": "failed"}, 500)
