"""The default text, fetched from a loopback server only."""

import hashlib
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import needs
import pytest

from mlxgpt.data import default
from mlxgpt.data.dataset import read_corpus
from mlxgpt.data.default import default_text

PLAY = b"First Citizen:\nSpeak.\n" * 50
real_data_folder = default.data_folder


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    site = SimpleNamespace(status=200, body=PLAY, requests=0, hang=False, over=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests += 1
            self.send_response(site.status)
            self.send_header("Content-Length", str(len(PLAY)))
            self.end_headers()
            if site.hang:
                site.over.wait()
            self.wfile.write(site.body)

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
    notes = []
    assert (default_text(notes.append).read_bytes() == PLAY) == vouched_for
    assert vouched_for or "CERTIFICATE_VERIFY_FAILED" in notes[-1]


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


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 404}, "Not Found"),
        ({"body": PLAY[:99]}, "SHA-256"),
        ({"body": PLAY.upper()}, "SHA-256"),
        ({"hang": True}, "more than 0.2 seconds"),
        ({}, "more than 0.2 seconds"),
    ],
)
def test_the_python_manual_stands_in(tmp_path, site, monkeypatch, fault, cause):
    def look_up_for_ever(*arguments):
        site.over.wait()
        raise socket.gaierror

    vars(site).update(fault)
    if not fault:
        monkeypatch.setattr(socket, "getaddrinfo", look_up_for_ever)
    if "seconds" in cause:
        monkeypatch.setattr(default, "SECONDS_LIMIT", 0.2)
    notes = []
    corpus = read_corpus([default_text(notes.append)])
    assert corpus.byte_count > 300_000
    assert 'The "assert" statement' in "".join(corpus.sample())
    for part in ("Shakespeare could not be fetched", cause, str(tmp_path / "data" / default.NAME)):
        assert part in notes[-1]
    assert not (tmp_path / "data" / default.NAME).exists()


def test_an_installed_package_uses_the_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(default, "__file__", str(tmp_path / "lib/mlxgpt/data/default.py"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert real_data_folder() == tmp_path / "cache" / "mlxgpt"
    (tmp_path / "lib" / "data").mkdir(parents=True)
    (tmp_path / "lib" / "data" / "README.md").touch()
    (tmp_path / "lib" / "pyproject.toml").touch()
    assert real_data_folder() == tmp_path.resolve() / "lib" / "data"
