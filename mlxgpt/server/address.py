"""Where the server listens, and whom it answers there."""

import hmac
import ipaddress
import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from mlxgpt.config import require
from mlxgpt.errors import MlxgptError
from mlxgpt.server.requests import ApiError

LOOPBACK_HOST = re.compile(r"(127(\.[0-9]+){3}|localhost|\[::1\])(:[0-9]+)?")


@dataclass(frozen=True)
class Address:
    listener: socket.socket
    loopback: bool
    api_key: str | None

    @property
    def url(self) -> str:
        host, port = self.listener.getsockname()[:2]
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"

    def admit(self, headers: Mapping[str, str]) -> None:
        """Another site's page gives itself away by Origin, or by Host if it rebinds its name.

        Beyond loopback this machine may have any name, and there the key keeps such a page out.
        """
        host = headers.get("host", "").lower()
        own = f"http://{host}"
        if (self.loopback and not LOOPBACK_HOST.fullmatch(host)) or headers.get(
            "origin", own
        ) != own:
            reason = f"Requests from web pages are refused. Use {self.url} from an API client."
            raise ApiError(reason, status=403)
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if self.api_key and not (
            scheme.lower() == "bearer" and hmac.compare_digest(key.encode(), self.api_key.encode())
        ):
            raise ApiError("The API key is missing or wrong.", code="invalid_api_key", status=401)


@contextmanager
def listen(host: str, port: int, api_key: str | None) -> Iterator[Address]:
    require("port", port, 0, 65_535)
    if api_key is not None and not (isinstance(api_key, str) and re.fullmatch("[!-~]+", api_key)):
        raise MlxgptError(
            "An API key is ASCII letters, digits or signs, with no space. Give another."
        )
    try:
        address = ipaddress.ip_address(
            "127.0.0.1" if str(host).lower() == "localhost" else str(host)
        )
    except ValueError:
        raise MlxgptError(f"host is {host!r:.60}. Give an address, such as 127.0.0.1.") from None
    if not (address.is_loopback or api_key):
        raise MlxgptError(
            f"Other machines can reach {address}. Give --api-key, or leave out --host."
        )
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(address), port), family=family)
    except OSError as error:
        raise MlxgptError(
            f"Cannot listen on port {port} of {address}: {os.strerror(error.errno or 0)}. "
            "Give another --port, or 0 for a free one."
        ) from error
    with listener:
        yield Address(listener, address.is_loopback, api_key)
