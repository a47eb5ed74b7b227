"""What `serve` and `explore` share: where they listen, whom they answer, and how they run.

HTTP gets a thread of its own, and the model's work stays on the thread that started the server.
So Ctrl-C interrupts that work as it does in any other command, and no thread that has used MLX is
still ending while Python exits, which would abort the process.
"""

import asyncio
import ipaddress
import json
import os
import re
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from mlxgpt.bounds import require
from mlxgpt.errors import MlxgptError
from mlxgpt.records import Json
from tokenizer import TokenizerError

# With any port, because ssh may forward another.
LOOPBACK_HOST = re.compile(r"(127(\.[0-9]+){3}|localhost|\[::1\])(:[0-9]+)?")
SEND_SECONDS = 10  # that a client may be silent before its request is whole
READ_SECONDS = 60  # that a client may leave a full buffer unread
KEEP_ALIVE_SECONDS = 75  # Longer than clients keep a connection, so they never reuse a closed one.


class HttpError(MlxgptError):
    """`code` names the cause for programs, and `param` names the field that is at fault."""

    def __init__(
        self, message: str, param: str | None = None, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        self.param, self.code, self.status = param, code, status


def ip_address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        return ipaddress.ip_address("127.0.0.1" if host.lower() == "localhost" else host)
    except ValueError:
        raise MlxgptError(f"host is {host!r:.60}. Give an address, such as 127.0.0.1.") from None


def listen(host: str, port: int) -> socket.socket:
    require("port", port, 0, 65_535)
    address = ip_address_of(host)
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(address), port), family=family)
    except OSError as error:
        raise MlxgptError(
            f"Cannot listen on port {port} of {address}: {os.strerror(error.errno or 0)}. "
            "Give another --port, or 0 for a free one."
        ) from error
    # Connections inherit this. Without it, a small write waits 40 ms for the last one's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@dataclass(frozen=True)
class Guard:
    """Stands before a server's routes. It decides who is answered, and how much they may send."""

    authorize: Callable[[Request], None]  # raises unless the request has the key or the token
    error_response: Callable[[Request, Exception], Response]
    largest_body: int  # bytes
    loopback: bool = True
    origins: Sequence[str] = ()  # of other web pages that may send requests; "*" is all

    def around(self, routes: Sequence[Route]) -> ASGIApp:
        async def handler(request: Request, error: Exception) -> Response:
            return self.error_response(request, error)

        # Starlette answers any other Exception too, and then leaves it for uvicorn to log.
        handlers = dict.fromkeys((HTTPException, MlxgptError, TokenizerError, Exception), handler)
        app = Starlette(
            routes=routes, middleware=[Middleware(self.middleware)], exception_handlers=handlers
        )
        if not self.origins:
            return app
        return CORSMiddleware(
            app,
            self.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Retry-After"],
        )

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            request = Request(scope, receive)
            try:
                self.require_allowed_page(request.headers)
                self.authorize(request)
                body = await self.read_body(request)
            except HttpError as error:
                await self.error_response(request, error)(scope, receive, send)
            except ClientDisconnect:
                return
            else:
                await until_hang_up(app, body, scope, receive, send)

        return guarded

    def require_allowed_page(self, headers: Mapping[str, str]) -> None:
        """Another site's page gives itself away by Origin, or by Host if it rebinds its name.

        Beyond loopback this machine may have any name, and there the key keeps such a page out.
        """
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if self.loopback and not LOOPBACK_HOST.fullmatch(host):
            reason = "Requests for another host are refused. Use the address that was printed."
            raise HttpError(reason, status=403)
        if origin not in (None, f"http://{host}", *self.origins) and "*" not in self.origins:
            raise HttpError("Requests from other web pages are refused.", code="origin", status=403)

    async def read_body(self, request: Request) -> bytes:
        reason = f"A request may have {self.largest_body:,} bytes. Shorten the text."
        if int(request.headers.get("content-length", 0)) > self.largest_body:
            raise HttpError(reason, status=413)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self.largest_body:
                raise HttpError(reason, status=413)
        return bytes(body)


async def until_hang_up(
    app: ASGIApp, body: bytes, scope: Scope, receive: Receive, send: Send
) -> None:
    """Run a route on a body that is read already, and cancel it if its client hangs up."""
    messages: asyncio.Queue[Message] = asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": body})
    route = asyncio.ensure_future(app(scope, messages.get, send))
    hang_up = asyncio.ensure_future(receive())  # After the body, nothing else can arrive.
    hang_up.add_done_callback(lambda _: route.cancel())
    try:
        with suppress(asyncio.CancelledError):
            await route
    finally:
        hang_up.cancel()


def json_object(body: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(content := json.loads(body), dict):
            return content
    raise HttpError("Send one JSON object.")


def json_response(content: Json, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


class Connection(H11Protocol):
    """Drops a client that stops sending its request, or reading the answer. uvicorn would wait."""

    deadline_timer: asyncio.TimerHandle | None = None

    def drop_after(self, seconds: float | None) -> None:
        if self.deadline_timer:
            self.deadline_timer.cancel()
        if seconds is not None:
            unsent = self.transport.get_write_buffer_size()
            self.deadline_timer = self.loop.call_later(seconds, self.drop_if_stuck, seconds, unsent)

    def drop_if_stuck(self, seconds: float, unsent: int) -> None:
        if self.transport.get_write_buffer_size() < unsent:  # It is reading, if slowly.
            self.drop_after(seconds)
        else:
            self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.drop_after(SEND_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.drop_after(None)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if not self.flow.write_paused:
            whole = self.cycle and not (self.cycle.more_body or self.cycle.response_complete)
            self.drop_after(None if whole else SEND_SECONDS)

    def pause_writing(self) -> None:
        super().pause_writing()
        self.drop_after(READ_SECONDS)

    def resume_writing(self) -> None:
        super().resume_writing()
        self.drop_after(None)


class HttpServer(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The model's work has ended, so there is no answer to wait for. Hang up on everyone."""
        for server in self.servers:
            server.close()
        while self.server_state.connections or self.server_state.tasks:
            for connection in self.server_state.connections:
                connection.transport.abort()
            await asyncio.sleep(0.001)


@contextmanager
def running(
    app: ASGIApp, listener: socket.socket, headers: Mapping[str, str] | None = None
) -> Iterator[HttpServer]:
    """Answer HTTP in the background for as long as the block lasts. Every answer has `headers`."""
    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        headers=list((headers or {}).items()),
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    server = HttpServer(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.should_exit = True
        thread.join()
