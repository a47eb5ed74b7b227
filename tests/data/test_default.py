"""The default text, fetched from a loopback server only."""

import hashlib
import socket
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import needs
import pytest

from mlxgpt.data import default
from mlxgpt.data.dataset import read_corpus
from mlxgpt.data.default import default_text
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution

PLAY = b"First Citizen:\nSpeak.\n" * 50
real_data_folder = default.data_folder


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    site = SimpleNamespace(status=200, body=PLAY, requests=0, hang=None, pause=0)
    site.over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests += 1
            if site.hang == "headers":
                site.over.wait()
                return
            self.send_response(site.status)
            self.send_header("Content-Length", str(len(PLAY)))
            self.end_headers()
            if site.hang == "body":
                site.over.wait()
                return
            for line in site.body.splitlines(keepends=True):
                time.sleep(site.pause)
                self.wfile.write(line)

        def log_message(self, *arguments):
            pass

    server = site.server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}/input.txt"
    monkeypatch.setenv("MLXGPT_DATA_URL", address)
    monkeypatch.setenv("MLXGPT_DATA", str(tmp_path / "named"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(default, "ADDRESS", address)
    monkeypatch.setattr(default, "SHA256", hashlib.sha256(PLAY).hexdigest())
    monkeypatch.setattr(default, "data_folder", lambda: tmp_path / "data")
    yield site
    site.over.set()
    server.shutdown()
    server.server_close()


def test_it_is_downloaded_once(tmp_path, site):
    assert default_text(print) == default_text(print) == tmp_path / "data" / default.NAME
    assert [path.read_bytes() for path in (tmp_path / "data").iterdir()] == [PLAY]
    assert site.requests == 1


@pytest.mark.parametrize("vouched_for", [True, False])
def test_https_needs_no_certificates_of_the_systems(tmp_path, site, monkeypatch, vouched_for):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([needs.program("openssl"), *request], check=True, capture_output=True)
    secure = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    secure.load_cert_chain(certificate, key)
    site.server.socket = secure.wrap_socket(site.server.socket, server_side=True)
    monkeypatch.setenv("MLXGPT_DATA_URL", default.ADDRESS.replace("http", "https"))
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    if vouched_for:
        monkeypatch.setattr("certifi.where", lambda: str(certificate))
        assert default_text(print).read_bytes() == PLAY
    else:
        with pytest.raises(MlxgptError, match="CERTIFICATE_VERIFY_FAILED"):
            default_text(print)


def test_the_named_folder_comes_first(tmp_path, site):
    for name in ("named", "data"):
        (tmp_path / name).mkdir()
        (tmp_path / name / default.NAME).write_bytes(PLAY.replace(b"\n", b"\r\n"))
    assert default_text(print) == tmp_path / "named" / default.NAME
    assert site.requests == 0


def test_a_wrong_copy_is_neither_used_nor_lost(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / default.NAME).write_bytes(b"my own edit")
    notes = []
    assert default_text(notes.append).read_bytes() == PLAY
    assert "SHA-256" in notes[0]
    assert (tmp_path / "data" / "tinyshakespeare.old").read_bytes() == b"my own edit"


def test_a_folder_that_cannot_be_written_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "data").write_text("a file in the way")
    monkeypatch.setattr(default.tempfile, "tempdir", str(tmp_path))
    assert default_text(print).read_bytes() == PLAY


def test_a_slow_download_finishes_and_notes_its_progress(site, monkeypatch):
    monkeypatch.setattr(default, "SILENCE_LIMIT", 1)
    monkeypatch.setattr(default, "SECONDS_BETWEEN_NOTES", 0.2)
    site.pause, notes = 0.015, []  # The 100 lines take longer than the limit.
    assert default_text(notes.append).read_bytes() == PLAY
    sizes = [float(note.split()[1]) for note in notes[1:]]
    assert sizes == sorted(sizes) and sizes[0] < sizes[-1]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 404}, "Not Found"),
        ({"status": 503}, "Service Unavailable"),
        ({"body": PLAY[:99]}, "SHA-256"),
        ({"body": PLAY.upper()}, "SHA-256"),
        ({"hang": "headers"}, "timed out"),
        ({"hang": "body"}, "timed out"),
    ],
)
def test_a_failed_download_is_an_error_and_no_other_text(tmp_path, site, monkeypatch, fault, cause):
    vars(site).update(fault)
    if site.hang:
        monkeypatch.setattr(default, "SILENCE_LIMIT", 0.3)
    with pytest.raises(MlxgptError, match=cause) as caught:
        default_text(print)
    assert str(caught.value).endswith(f"as {tmp_path / 'data' / default.NAME}")
    assert not (tmp_path / "data").exists()


def test_a_mistyped_mirror_is_an_error(monkeypatch):
    monkeypatch.setenv("MLXGPT_DATA_URL", "htp://127.0.0.1/input.txt")
    with pytest.raises(MlxgptError, match="unknown url type"):
        default_text(print)


@pytest.mark.parametrize("failure", [socket.gaierror, ConnectionRefusedError, TimeoutError])
def test_with_no_connection_the_python_manual_stands_in(tmp_path, monkeypatch, failure):
    def connect(*arguments):
        raise failure("no way out")

    notes = []
    with monkeypatch.context() as patch:
        patch.setattr(socket, "create_connection", connect)
        corpus = read_corpus([default_text(notes.append)])
    assert corpus.byte_count > 300_000
    assert 'The "assert" statement' in "".join(corpus.sample())
    assert isinstance(notes[-1], Caution)
    assert "no way out" in notes[-1] and str(tmp_path / "data" / default.NAME) in notes[-1]
    assert default_text(print).read_bytes() == PLAY  # once the network is back


def test_an_installed_package_uses_the_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(default, "__file__", str(tmp_path / "lib/mlxgpt/data/default.py"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert real_data_folder() == tmp_path / "cache" / "mlxgpt"
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
    assert real_data_folder() == tmp_path / usual / "mlxgpt"
    (tmp_path / "lib" / "data").mkdir(parents=True)
    (tmp_path / "lib" / "data" / "README.md").touch()
    (tmp_path / "lib" / "pyproject.toml").touch()
    assert real_data_folder() == tmp_path.resolve() / "lib" / "data"
