"""The explorer's server: whom it answers, what it refuses, and how it starts and stops."""

import json
import signal
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.request import Request, url2pathname, urlopen

import pytest
import small_runs
from looked_into import QUESTION, ask, busy, send, serving
from small_runs import command, refusal

from mlxgpt.explorer.server import LARGEST_REQUEST, ROUTES, ExplorerServer


@pytest.fixture(scope="module")
def server(model):
    with serving(model.folder) as running:
        yield running


def test_it_listens_on_loopback_alone(server):
    assert server.listener.getsockname()[0] == "127.0.0.1"


@pytest.mark.parametrize(("method", "path"), ROUTES)
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example", "Origin": "http://127.0.0.1.other.example"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_only_its_own_page_is_answered(server, method, path, headers, status):
    body = json.dumps(QUESTION) if method == "POST" else None
    found, answer = send(server, method, path, body, **headers)
    if found == 400 and path in ("/api/patch", "/api/source", "/api/neurons", "/api/passages"):
        found = 200  # The guard let it through, but these need more than this question and model.
    assert found == status and server.token.encode() not in answer


@pytest.mark.parametrize(("method", "path"), ROUTES)
@pytest.mark.parametrize("query", ["", "?token=", "?token=0", "?token=%E7%8C%AB%FF"])
def test_nothing_is_answered_without_the_token(server, method, path, query):
    status, answer = send(server, method, path, query=query)
    assert (status, json.loads(answer)["code"]) == (403, "token")
    assert server.token.encode() not in answer


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac hands the address to osascript")
def test_the_browser_gets_the_token_from_a_private_file_and_not_as_an_argument(model, monkeypatch):
    launched = []

    def launch(address):
        path = Path(url2pathname(address.removeprefix("file://")))
        launched.extend([path, path.stat().st_mode & 0o777, path.read_text()])

    monkeypatch.setattr("click.launch", launch)
    monkeypatch.setattr(ExplorerServer, "work", lambda server: None)
    url = command("explore", "--model", model.folder).stdout.strip()
    path, mode, content = launched
    assert mode == 0o600 and f'url={url}"' in content and not path.exists()


@pytest.mark.parametrize(
    "path", ["/main.js", "/static/main.js", "/../server.py", "/%2e%2e/page.py", "/api/forward"]
)
def test_no_file_is_served_by_name(server, model, path):
    assert send(server, "GET", path)[0] == 404
    assert send(server, "GET", str(model.folder / "checkpoint.json"))[0] == 404


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        ("", {"Content_Length": str(LARGEST_REQUEST + 1)}, 413),
        ("", {"Content_Length": "-1"}, 400),
        (json.dumps(QUESTION), {"Content_Type": "text/plain"}, 415),
        *((body, {}, 400) for body in ("", "[]", "{", "[" * 60_000, b"\xff")),
    ],
    ids=range(8),
)
def test_a_malformed_request_is_refused(server, body, headers, status):
    assert send(server, "POST", "/api/forward", body, **headers)[0] == status


@pytest.mark.parametrize(
    ("route", "change"),
    [
        *(("forward", {"prompt": prompt}) for prompt in (None, 3, "a" * 4001, "\ud800")),
        *(("forward", {"added": ids}) for ids in (None, [-1], [10**9], [1.0], [True], [0] * 4001)),
        *(("embeddings", {"words": words}) for words in ("a", [""], [None], [-1], ["\ud800"])),
        *((route, {"trained": 1}) for route in ("embeddings", "positions", "learning")),
        *(("learning", change) for change in ({"prompt": ""}, {"added": [-1]}, {"step": 8})),
    ],
)
def test_a_bad_question_gets_a_reason_and_the_server_goes_on(server, route, change):
    status, answer = send(server, "POST", f"/api/{route}", json.dumps(QUESTION | change))
    assert status == 400 and json.loads(answer)["error"].endswith(".")
    assert ask(server, route)


@pytest.mark.parametrize(
    ("route", "field", "value", "code"),
    [
        ("forward", "prompt", 3, None),
        ("forward", "prompt", "a" * 4001, "too_long"),
        ("forward", "added", [0] * 4001, "too_many"),
        ("learning", "added", [10**9], None),
        ("embeddings", "words", ["a", "b"], None),
        ("embeddings", "words", ["a" * 4001], "too_long"),
        ("positions", "trained", 1, None),
        ("positions", "step", "7", None),
    ],
    ids=range(8),
)
def test_a_refusal_names_the_field(server, route, field, value, code):
    question = json.dumps(QUESTION | {field: value})
    answer = json.loads(send(server, "POST", f"/api/{route}", question)[1])
    assert field in answer["error"] and answer.get("code") == code


@pytest.mark.parametrize(
    "address", ["/?token={}", "/?token=", "/api/model?token={}", "/a?token={}"]
)
def test_no_answer_may_be_stored_framed_or_read_by_another_page(server, address):
    connection = HTTPConnection("127.0.0.1", server.port)
    connection.request("GET", address.format(server.token))
    with closing(connection), connection.getresponse() as response:
        assert response.getheader("Cache-Control") == "no-store"
        assert response.getheader("Cross-Origin-Resource-Policy") == "same-origin"
        assert response.getheader("X-Content-Type-Options") == "nosniff"
        assert response.getheader("X-Frame-Options") == "DENY"


def test_a_busy_server_still_says_that_it_is_alive(server):
    with busy(server):
        assert send(server, "GET", "/api/alive")[0] == 200


def test_a_failure_is_answered_and_its_cause_is_printed(server, monkeypatch, caplog):
    monkeypatch.setitem(ROUTES, ("GET", "/api/model"), lambda source, request: 1 / 0)
    status, answer = send(server, "GET", "/api/model")
    assert (status, json.loads(answer)["code"]) == (500, "failed")
    ask(server, "positions")  # The cause is logged just after the answer is sent.
    assert "ZeroDivisionError" in caplog.text


def test_a_port_that_is_taken_is_reported(server, model):
    assert "another --port" in refusal("explore", "--model", model.folder, "--port", server.port)


def test_the_command_serves_until_ctrl_c_even_after_a_learning_step(model):
    with small_runs.process("explore", "--model", model.folder, "--no-browser") as running:
        try:
            url = running.stdout.readline().strip()
            with urlopen(url.replace("/?token=", "/api/model?token=")) as response:
                assert json.load(response)["step"] == 7
            address, body = url.replace("/?", "/api/learning?"), json.dumps(QUESTION).encode()
            with urlopen(Request(address, body, {"Content-Type": "application/json"})) as response:
                assert json.load(response)["updates"]
        finally:
            running.send_signal(signal.SIGINT)
        assert "Traceback" not in running.communicate(timeout=small_runs.PATIENCE)[1]
    assert running.returncode == 0
