"""Serve the page and its answers on this machine, to whoever has the token in its address."""

import json
import re
import secrets
import socketserver
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs

from mlxgpt.errors import MlxgptError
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
from tokenizer import TokenizerError


def alive(source: Explored, request: Json) -> Json:
    """Answered without waiting for the worker, so that the page can tell slow from suspended."""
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
}

ADDRESS = "127.0.0.1"
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")  # any port: ssh may forward another
LARGEST_REQUEST = 65_536
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str, code: str | None = None) -> None:
        super().__init__(reason)
        self.status, self.code = status, code


class Server(socketserver.ThreadingTCPServer):
    """Each connection has a thread, but one thread does all the work, as MLX's streams require."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, source: Explored, port: int = 0) -> None:
        self.source, self.worker = source, ThreadPoolExecutor(max_workers=1)
        try:
            super().__init__((ADDRESS, port), Handler)
        except OSError as error:
            raise MlxgptError(
                f"Cannot listen on port {port}: {error.strerror}. Leave out --port for a free one."
            ) from error
        # Other users of this machine can reach the port. They could also listen on it once it is
        # free, and be sent the token by a page that was left open. So each start has its own.
        self.token = secrets.token_hex(24)

    @property
    def url(self) -> str:
        return f"http://{ADDRESS}:{self.server_address[1]}/?token={self.token}"

    def server_close(self) -> None:
        super().server_close()
        self.worker.shutdown()


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10  # seconds that a silent client may hold its thread

    def do_GET(self) -> None:
        try:
            self.require_own_page()
            path, _, query = self.path.partition("?")
            self.require_token(query)
            route = ROUTES.get((self.command, path))
            if route is None:
                raise Refusal(HTTPStatus.NOT_FOUND, "There is nothing here. The page is at /.")
            request = self.read_request() if self.command == "POST" else {}
            work = partial(route, self.server.source, request)
            answer = work() if route is alive else self.server.worker.submit(work).result()
        except Refusal as refusal:
            self.send(refusal.status, {"error": str(refusal), "code": refusal.code})
        except (MlxgptError, TokenizerError) as error:
            self.send(HTTPStatus.BAD_REQUEST, describe_error(error))
        except (ConnectionError, TimeoutError):  # of the connection, which can take no answer
            raise
        except Exception:
            self.server.handle_error(self.request, self.client_address)
            reason = "The explorer failed. Its terminal says why."
            self.send(HTTPStatus.INTERNAL_SERVER_ERROR, {"error": reason, "code": "failed"})
        else:
            self.send(HTTPStatus.OK, answer)

    do_POST = do_GET

    def require_own_page(self) -> None:
        """Another site's page gives itself away by Origin, or by Host if it rebinds its name."""
        host = self.headers.get("Host", "")
        own = f"http://{host}"
        if not OWN_HOST.fullmatch(host) or self.headers.get("Origin", own) != own:
            raise Refusal(HTTPStatus.FORBIDDEN, "Requests from other web pages are refused.")

    def require_token(self, query: str) -> None:
        """Not in a cookie, which a browser would send to every other port of this machine."""
        given = parse_qs(query).get("token", [""])[0]
        if not secrets.compare_digest(given.encode(), self.server.token.encode()):
            reason = "The token is missing or wrong. Open the address that mlxgpt explore printed."
            raise Refusal(HTTPStatus.FORBIDDEN, reason, code="token")

    def read_request(self) -> Json:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch("[0-9]{1,18}", length):
            raise Refusal(HTTPStatus.LENGTH_REQUIRED, "Give the request's Content-Length.")
        if int(length) > LARGEST_REQUEST:
            reason = f"A request may have {LARGEST_REQUEST:,} bytes. Shorten the text."
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
        body = self.rfile.read(int(length))
        if self.headers.get_content_type() != "application/json":
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send application/json.")
        with suppress(ValueError, RecursionError):
            if isinstance(request := json.loads(body), dict):
                return request
        raise Refusal(HTTPStatus.BAD_REQUEST, "Send one JSON object.")

    def send(self, status: HTTPStatus, answer: Json | bytes) -> None:
        kind = "text/html" if isinstance(answer, bytes) else "application/json"
        body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        self.send_response(status)
        for name, value in (HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # A tab that is closed does not wait for its answer.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Keep quiet: the page asks for news every few seconds."""
