"""Many clients at once, of which some hang up, stop reading or meet a failure."""

import json
import random
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import IncompleteRead
from urllib.request import Request, urlopen

import chatting
import pytest
from chatting import turns
from small_runs import PATIENCE, process

import mlxgpt
from mlxgpt import web
from mlxgpt.generation import sampler
from mlxgpt.server import app

from .serving import (
    CHAT,
    GREEDY,
    HOST,
    TEXT,
    Script,
    continuation,
    script_replies,
    serving,
    wait_until,
)

ENDLESS = dict(prompt="the king", temperature=0, max_tokens=99_000)


def test_of_many_clients_those_that_stay_get_what_they_would_get_alone(served):
    rng = random.Random(0)
    cases = [
        (dict(prompt=f"day {n} " * rng.randint(1, 9), seed=n, max_tokens=rng.randint(1, 12)), way)
        for n, way in enumerate(rng.choices(["whole", "streamed", "dropped"], k=90))
    ]

    def ask(case):
        fields, way = case
        if way == "whole":
            return served.ask(fields)[1]["choices"][0]["text"]
        if way == "streamed":
            *events, done = served.response(fields | dict(stream=True)).body.split(b"data: ")[1:]
            assert done == b"[DONE]\n\n"
            return "".join(json.loads(event)["choices"][0]["text"] for event in events)
        with closing(served.send(ENDLESS | dict(stream=True))) as connection:
            if fields["seed"] % 2:  # The others hang up before any answer.
                with connection.getresponse() as response:
                    response.readline()

    with ThreadPoolExecutor(32) as clients:
        found = list(clients.map(ask, cases))
    wait_until(lambda: not (served.worker.subscriptions or served.worker.engine.busy))
    for (fields, way), text in zip(cases, found, strict=True):
        assert way == "dropped" or text == continuation(served.model, **fields, temperature=1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_is_cancelled_whether_it_runs_or_waits(served, stream):
    with closing(served.send(ENDLESS | dict(stream=stream, n=128))):
        requests = served.requests_in_engine(128)
        wait_until(lambda: requests[0].ids)
    wait_until(lambda: not served.worker.engine.busy)
    assert {request.finish_reason for request in requests} == {"cancelled"}
    assert not requests[-1].ids and not served.worker.subscriptions


def test_past_its_limit_the_server_says_to_retry(served, openai, monkeypatch):
    monkeypatch.setattr(app, "MOST_REQUESTS", 2)
    with serving(served.model) as small, closing(small.send(ENDLESS)):
        with closing(small.send(ENDLESS | dict(stream=True))):
            small.requests_in_engine(2)
            response = small.response(GREEDY)
            assert (response.status, response.getheader("Retry-After")) == (429, "1")
            with pytest.raises(openai.RateLimitError):
                small.client.completions.create(prompt="a", **GREEDY)
            assert small.client.models.list().data
        small.requests_in_engine(1)
        assert small.ask(GREEDY)[0] == 200


def test_a_client_that_does_not_read_stalls_nobody_and_is_dropped(served, monkeypatch):
    paused, pause_writing = threading.Event(), web.Connection.pause_writing

    def noting(connection):
        pause_writing(connection)
        paused.set()

    def send_without_reading(served):
        connection = served.send(ENDLESS | dict(stream=True, logprobs=20, n=8))
        assert paused.wait(PATIENCE)
        paused.clear()
        return closing(connection)

    monkeypatch.setattr(web.Connection, "pause_writing", noting)
    with serving(served.model) as served:
        served.listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        with send_without_reading(served):
            assert served.ask(GREEDY)[0] == 200 and len(served.worker.subscriptions) >= 8
        served.requests_in_engine(0)
        monkeypatch.setattr(web, "READ_SECONDS", 0.05)
        with send_without_reading(served):
            served.requests_in_engine(0)


def test_reading_one_request_does_not_stop_anothers_tokens(served, monkeypatch):
    begun, release, read = threading.Event(), threading.Event(), app.embeddings

    def slow(*arguments):
        begun.set()
        release.wait(PATIENCE)
        return read(*arguments)

    monkeypatch.setattr(app, "embeddings", slow)
    with closing(served.send(dict(input="a"), "/v1/embeddings")) as waiting:
        assert begun.wait(PATIENCE)
        assert served.ask(GREEDY | dict(messages=turns("a")), CHAT)[0] == 200
        release.set()
        assert waiting.getresponse().status == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_midway_is_an_error_and_the_server_goes_on(
    served, openai, monkeypatch, caplog, stream
):
    steps, decode, chunks = iter(range(5)), sampler.decode, []

    def failing(*arguments):
        if next(steps, None) is None:
            raise RuntimeError("out of memory")
        return decode(*arguments)

    with monkeypatch.context() as patch, pytest.raises(openai.APIError, match="out of memory"):
        patch.setattr(sampler, "decode", failing)
        for chunk in served.client.completions.create(model="any", **ENDLESS, stream=stream):
            chunks.append(chunk)
    assert bool(chunks) == stream and "RuntimeError" in caplog.text
    assert served.ask(GREEDY)[0] == 200


def test_a_constraint_that_fails_ends_its_own_request_only(served, monkeypatch):
    def stuck(script):
        raise mlxgpt.MlxgptError("No token fits.")

    script_replies(monkeypatch, "a")
    monkeypatch.setattr(Script, "allowed", stuck)
    with closing(served.send(ENDLESS)):
        (other,) = served.requests_in_engine(1)
        status, answer = served.ask(dict(messages=turns("a")), CHAT)
        assert (status, answer["error"]["message"], other.done) == (400, "No token fits.", False)
    served.requests_in_engine(0)


def test_ctrl_c_in_the_middle_of_a_reply_ends_the_command_quietly(tmp_path):
    folder = mlxgpt.export(chatting.model(100_000), tmp_path / "mine")
    with process("serve", "--model", folder, "--port=0") as running:
        try:
            url = running.stdout.readline().strip()
            request = Request(
                url.removesuffix("/v1") + TEXT, json.dumps(ENDLESS | dict(stream=True)).encode()
            )
            response = urlopen(request)
            assert url.startswith(f"http://{HOST}:") and b'"model": "mine"' in response.readline()
        finally:
            running.send_signal(signal.SIGINT)
        with response, pytest.raises(IncompleteRead):
            response.read()
        notes = running.communicate(timeout=PATIENCE)[1]
    assert running.returncode == 0 and notes.endswith("Ctrl-C ends the server.\n")
