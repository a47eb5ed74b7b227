"""Find, fetch or stand in for the text that is trained on when none is named."""

import codecs
import hashlib
import os
import tempfile
import time
from pathlib import Path

from mlxgpt.disk import new_file
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, Notify, size_in_words
from mlxgpt.paths import cache_folder, path_of, writing

NAME = "tinyshakespeare.txt"
ADDRESS = (
    "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
)
SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
BYTE_LIMIT = 2_000_000
SILENCE_LIMIT = 20.0  # seconds without a byte. The whole download has no limit.
SECONDS_BETWEEN_NOTES = 3.0


class Offline(Exception):
    """No connection could be made."""


def default_text(note: Notify) -> Path:
    """Return a file of Shakespeare or, when there is no network, of the Python manual."""
    kept = data_folder() / NAME
    named = os.environ.get("MLXGPT_DATA")
    for path in dict.fromkeys([path_of(named) / NAME, kept] if named else [kept]):
        try:
            with path.open("rb") as file:
                if is_shakespeare(file.read(BYTE_LIMIT)):
                    return path
            note(f"Skipping {path}: its SHA-256 is not tinyshakespeare's.")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            note(f"Skipping {path}: {error.strerror}.")

    address = os.environ.get("MLXGPT_DATA_URL") or ADDRESS
    note(f"Downloading Shakespeare (1.1 MB) from {address}")
    remedy = f"save {ADDRESS} as {kept}"
    try:
        return keep(download(address, note), kept)
    except Offline as error:
        note(
            Caution(
                f"Shakespeare could not be fetched, as there is no connection ({error}). "
                f"The text is the Python manual instead. For Shakespeare, {remedy}"
            )
        )
        return keep(python_manual().encode(), kept.with_name("python-manual.txt"))
    except ValueError as error:
        raise MlxgptError(
            f"The download of Shakespeare failed ({error}). "
            f"Try again, name a text file of your own, or {remedy}"
        ) from error


def data_folder() -> Path:
    """data/ in a clone, and the user's cache folder when installed."""
    root = Path(__file__).resolve().parents[2]
    if (root / "pyproject.toml").is_file() and (root / "data" / "README.md").is_file():
        return root / "data"
    return cache_folder()


def is_shakespeare(content: bytes) -> bool:
    # A copy saved by hand may have gained a BOM or CRLF, which reading takes away again.
    clean = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return hashlib.sha256(clean).hexdigest() == SHA256


def download(address: str, note: Notify) -> bytes:
    """The checked text. Any failure but `Offline` is a ValueError that gives the cause."""
    import ssl
    from http.client import HTTPException
    from urllib.error import URLError
    from urllib.request import urlopen

    import certifi

    # python.org's Python for macOS trusts no certificate until the user installs some.
    trust = ssl.create_default_context()
    trust.load_verify_locations(certifi.where())
    content, noted = bytearray(), time.monotonic()
    try:
        with urlopen(address, timeout=SILENCE_LIMIT, context=trust) as reply:
            while len(content) < BYTE_LIMIT and (piece := reply.read1(1 << 16)):
                content += piece
                if time.monotonic() - noted > SECONDS_BETWEEN_NOTES:
                    note(f"Downloaded {size_in_words(len(content))} so far.")
                    noted = time.monotonic()
    except (OSError, HTTPException) as error:
        # urllib wraps only the errors of connecting. With a wrong certificate, a server answered.
        cause = error.reason if isinstance(error, URLError) else None
        if isinstance(cause, OSError) and not isinstance(cause, ssl.SSLCertVerificationError):
            raise Offline(cause) from error
        raise ValueError(cause or error) from error
    if not is_shakespeare(bytes(content)):
        raise ValueError(f"the {size_in_words(len(content))} that arrived have the wrong SHA-256")
    return bytes(content)


def python_manual() -> str:
    """The pages behind `help()`, which ship with CPython."""
    from pydoc_data.topics import topics

    return "\n".join(dict.fromkeys(topics.values()))


def keep(content: bytes, path: Path) -> Path:
    """Write `path` whole or not at all. Where its folder is read-only, use a temporary one."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with new_file(path) as staging:
            staging.write_bytes(content)
            if path.name == NAME and path.exists() and path.read_bytes() != content:
                path.replace(path.with_suffix(".old"))  # It may be the user's own edit.
        return path
    except OSError:
        with writing(tempfile.gettempdir(), "name a text file"):
            spare = Path(tempfile.mkdtemp(prefix="mlxgpt-")) / path.name
            spare.write_bytes(content)
        return spare
