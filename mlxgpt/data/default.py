"""Find, fetch or stand in for the text that is trained on when none is named."""

import codecs
import hashlib
import os
import queue
import sys
import tempfile
import threading
from pathlib import Path

from mlxgpt.disk import new_file
from mlxgpt.messages import Notify
from mlxgpt.paths import path_of, writing

NAME = "tinyshakespeare.txt"
ADDRESS = (
    "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
)
SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
BYTE_LIMIT = 2_000_000
SECONDS_LIMIT = 6.0


def default_text(note: Notify) -> Path:
    """Return a file of Shakespeare or, when that cannot be had, of the Python manual."""
    kept = data_folder() / NAME
    named = os.environ.get("MLXGPT_DATA")
    for path in dict.fromkeys([path_of(named) / NAME, kept] if named else [kept]):
        try:
            with path.open("rb") as file:
                if is_shakespeare(file.read(BYTE_LIMIT)):
                    return path
            note(f"Passing over {path}: its SHA-256 is not tinyshakespeare's.")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            note(f"Passing over {path}: {error.strerror}.")

    address = os.environ.get("MLXGPT_DATA_URL") or ADDRESS
    note(f"Downloading Shakespeare (1.1 MB) from {address}")
    answer = download(address)
    if isinstance(answer, bytes):
        return keep(answer, kept)
    note(
        f"Shakespeare could not be fetched ({answer}), so the text is the Python manual instead. "
        f"For Shakespeare, save {ADDRESS} as {kept}"
    )
    return keep(python_manual().encode(), kept.with_name("python-manual.txt"))


def data_folder() -> Path:
    """data/ in a clone, and the user's cache folder when installed."""
    root = Path(__file__).resolve().parents[2]
    if (root / "pyproject.toml").is_file() and (root / "data" / "README.md").is_file():
        return root / "data"
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return path_of(os.environ.get("XDG_CACHE_HOME") or usual) / "mlxgpt"


def is_shakespeare(content: bytes) -> bool:
    # A copy saved by hand may have gained a BOM or CRLF, which reading takes away again.
    clean = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return hashlib.sha256(clean).hexdigest() == SHA256


def download(address: str) -> bytes | str:
    """Return the checked text, or the reason why there is none, within the time limit."""
    import http.client
    import ssl
    import urllib.request

    import certifi

    # python.org's Python for macOS trusts no certificate until the user installs some.
    trust = ssl.create_default_context()
    trust.load_verify_locations(certifi.where())
    answers: queue.SimpleQueue[bytes | str] = queue.SimpleQueue()

    def fetch() -> None:
        try:
            with urllib.request.urlopen(address, None, SECONDS_LIMIT + 1, context=trust) as reply:
                content = reply.read(BYTE_LIMIT)
            answers.put(content if is_shakespeare(content) else "the download's SHA-256 is wrong")
        except (OSError, ValueError, http.client.HTTPException) as error:
            answers.put(str(getattr(error, "reason", error)))

    # A socket's timeout covers neither the name look-up nor a server that trickles, and
    # neither can be interrupted. A daemon thread can be left behind.
    threading.Thread(target=fetch, daemon=True).start()
    try:
        return answers.get(timeout=SECONDS_LIMIT)
    except queue.Empty:
        return f"it took more than {SECONDS_LIMIT:g} seconds"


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
