"""Who may use the server: other machines, other web pages, and the key that they need."""

import hmac
import re
from collections.abc import Iterable

from starlette.requests import Request

from mlxgpt.errors import MlxgptError
from mlxgpt.web import HttpError, ip_address_of

ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9._-]*|\[[0-9a-f:]+\])(:[0-9]+)?")
ANY_PAGE = ("*", "null")  # Any page can make its origin "null", by putting itself in a sandbox.


class Access:
    """Whatever lets strangers in needs a key."""

    def __init__(self, host: str, api_key: str | None, origins: Iterable[str] = ()) -> None:
        self.loopback, self.api_key = ip_address_of(host).is_loopback, api_key
        self.origins = [as_browsers_send(origin) for origin in origins]
        if api_key is not None and not re.fullmatch("[!-~]+", api_key):
            raise MlxgptError(
                "An API key is ASCII letters, digits or signs, with no space. Give another."
            )
        if not (self.loopback or api_key):
            raise MlxgptError(
                f"Other machines can reach {host}. Give --api-key, or leave out --host."
            )
        for origin in self.origins:
            if origin in ANY_PAGE and not api_key:
                raise MlxgptError(
                    f"The origin {origin} lets in any web page that you visit. Give --api-key, "
                    "or name your client's origin, such as http://localhost:3000."
                )

    def require_key(self, request: Request) -> None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if self.api_key and not (
            scheme.lower() == "bearer" and hmac.compare_digest(key.encode(), self.api_key.encode())
        ):
            raise HttpError("The API key is missing or wrong.", code="invalid_api_key", status=401)


def as_browsers_send(origin: str) -> str:
    """In lower case, without a last slash, and without the scheme's usual port."""
    plain = re.sub(r"(?<!/)/\Z", "", origin.lower())
    if plain not in ANY_PAGE and not ORIGIN.fullmatch(plain):
        raise MlxgptError(
            f"{origin!r:.60} is not an origin. Give a scheme, a host and any port, with no path, "
            "such as http://localhost:3000."
        )
    return plain.removesuffix({"http": ":80", "https": ":443"}.get(plain.partition(":")[0], ""))
