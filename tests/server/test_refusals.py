"""Whom the server answers, and how it refuses what it cannot."""

import socket

import exported
import pytest
from chatting import turns
from small_runs import PATIENCE, refusal

from mlxgpt import web
from mlxgpt.server.access import Access
from tokenizer import Tokenizer

from .serving import CHAT, EMBEDDINGS, GREEDY, HOST, TEXT, serving

PAGE = "http://localhost:3000"
PREFLIGHT = dict(
    Access_Control_Request_Method="POST", Access_Control_Request_Headers="authorization, x-client"
)
BAD_TEXT = [
    ({"temperature": "hot"}, "temperature"),
    ({"temperature": float("nan")}, "temperature"),
    ({"temprature": 1}, "temprature"),
    ({"top_p": 2}, "top_p"),
    ({"top_k": True}, "top_k"),
    ({"max_tokens": -1}, "max_tokens"),
    ({"n": 10**6}, "n"),
    ({"prompt": ["a", "b"], "n": 65}, "n"),
    *(({"stop": stop}, "stop") for stop in ([1], "", ["a"] * 17)),
    ({"stream": "yes"}, "stream"),
    ({"stream_options": {"include_usage": 1}}, "stream_options"),
    ({"logprobs": 21}, "logprobs"),
    *(({"prompt": prompt}, "prompt") for prompt in ([1, 10**6], [], [1] * 100_001, ["a", 1])),
    ({"frequency_penalty": 3}, "frequency_penalty"),
    ({"logit_bias": {"5": 1}}, "logit_bias"),
    ({"best_of": 2}, "best_of"),
    ({"suffix": "a"}, "suffix"),
    ({"messages": []}, "messages"),
    ({"prompt": "\ud800"}, None),
    ({"\ud800": 1}, None),
    ("[1", None),
]
BAD_CHAT = [
    ({"messages": None}, "messages"),
    ({"messages": "Human: a"}, "messages"),
    ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages"),
    ({"top_logprobs": 2}, "top_logprobs"),
    ({"logprobs": 2}, "logprobs"),
    ({"max_completion_tokens": 1.5}, "max_completion_tokens"),
    ({"echo": True}, "echo"),
    ({"modalities": ["audio"]}, "modalities"),
    ({"functions": [{"name": "f"}]}, "functions"),
    ({"tools": [{"type": "web_search"}]}, "tools"),
    ({"tool_choice": "sometimes"}, "tool_choice"),
    ({"reasoning_effort": "some"}, "reasoning_effort"),
    ({"chat_template_kwargs": {"style": "terse"}}, "chat_template_kwargs.style"),
    ({"response_format": {"type": "json_schema"}}, "response_format"),
    ({"response_format": {"type": "yaml"}}, "response_format"),
]
BAD_EMBEDDINGS = [
    *(
        ({"input": given}, "input")
        for given in (None, [], [[]], [-1], ["a"] * 2049, "猫" * 100_001)
    ),
    ({"input": "a", "dimensions": 3}, "dimensions"),
    ({"input": "a", "encoding_format": "hex"}, "encoding_format"),
]
BAD = [
    *((TEXT, *case) for case in BAD_TEXT),
    *((CHAT, {"messages": turns("a")} | body, param) for body, param in BAD_CHAT),
    *((EMBEDDINGS, *case) for case in BAD_EMBEDDINGS),
]


@pytest.mark.parametrize(("path", "body", "param"), BAD, ids=[str(case[2]) for case in BAD])
def test_a_bad_request_gets_the_apis_error_with_its_field(served, path, body, param):
    status, answer = served.ask(body, path)
    error = answer["error"]
    assert (status, error["param"], error["type"]) == (400, param, "invalid_request_error")
    assert (param or "") in error["message"].lower()


@pytest.mark.parametrize("path", [TEXT, CHAT, EMBEDDINGS])
def test_a_text_far_past_the_context_is_refused_without_being_tokenised_whole(
    with_tools, monkeypatch, path
):
    text, read, encode = "the king " * 100_000, [], Tokenizer.encode

    def counting(tokenizer, text, **options):
        read.append(len(text))
        return encode(tokenizer, text, **options)

    monkeypatch.setattr(Tokenizer, "encode", counting)
    body = {TEXT: dict(prompt=text), CHAT: dict(messages=turns(text)), EMBEDDINGS: dict(input=text)}
    assert with_tools.ask(body[path], path)[1]["error"]["code"] == "context_length_exceeded"
    assert 0 < sum(read) < len(text) / 10


def test_other_pages_other_names_and_large_bodies_are_refused(served):
    assert served.ask({"max_tokens": 1}, Host="localhost:9")[0] == 200
    assert served.ask({}, Host="site.example")[0] == 403
    status, answer = served.ask({}, Origin=PAGE)
    assert status == 403 and "--allow-origin" in answer["error"]["message"]
    preflight = served.response(None, TEXT, "OPTIONS", Origin=PAGE, **PREFLIGHT)
    assert (preflight.status, preflight.getheader("Access-Control-Allow-Origin")) == (403, None)
    assert served.ask(b"", Content_Length=str(1 << 30))[0] == 413
    assert served.ask(iter([b" " * (1 << 20), b"{}"]))[0] == 413
    assert (served.ask({}, "/v1/images")[0], served.ask(None, TEXT, "GET")[0]) == (404, 405)


def test_an_allowed_origin_gets_its_preflight_and_can_read_answers_and_errors():
    key = dict(Authorization="Bearer secret")
    with serving(exported.model("modern"), "secret", ["app://notes.md", f"{PAGE}/"]) as served:

        def seen_by(origin, *arguments, **headers):
            response = served.response(*arguments, Origin=origin, **headers)
            return response.status, response.getheader("Access-Control-Allow-Origin")

        for origin in (PAGE, "app://notes.md"):
            assert seen_by(origin, None, TEXT, "OPTIONS", **PREFLIGHT) == (200, origin)
            assert seen_by(origin, GREEDY | dict(stream=True), **key) == (200, origin)
        assert seen_by(PAGE, GREEDY) == (401, PAGE)
        assert seen_by(PAGE, GREEDY, Host="site.example", **key)[0] == 403
        for origin in (f"{PAGE}0", "null"):
            assert seen_by(origin, None, TEXT, "OPTIONS", **PREFLIGHT) == (400, None)
            assert seen_by(origin, GREEDY, **key) == (403, None)


def test_any_origin_needs_the_key_and_a_base_model_says_that_it_cannot_chat(openai):
    with serving(exported.model("modern"), "secret", ["*"]) as served:
        client = served.client.with_options(default_headers={"Origin": PAGE})
        assert client.completions.create(prompt="a", **GREEDY).choices[0].text
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").models.list()
        with pytest.raises(openai.BadRequestError, match="never taught to chat"):
            client.chat.completions.create(messages=turns("a"), **GREEDY)


def test_origins_are_compared_as_browsers_send_them():
    given = ["HTTPS://Chat.Example:443/", "http://[::1]:8080", "http://a:80", "file://"]
    expected = ["https://chat.example", "http://[::1]:8080", "http://a", "file://"]
    assert Access(HOST, None, given).origins == expected


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--host=0.0.0.0", "Give --api-key"),
        ("--allow-origin=*", "Give --api-key"),
        ("--allow-origin=null", "Give --api-key"),
        ("--allow-origin=localhost:3000", "not an origin"),
        (f"--allow-origin={PAGE}/chat", "not an origin"),
        ("--api-key=two words", "no space"),
    ],
)
def test_unsafe_or_mistyped_options_are_refused_before_any_listening(option, words, monkeypatch):
    monkeypatch.setattr(socket, "create_server", None)
    assert words in refusal("serve", option)


def test_beyond_loopback_the_machine_may_have_any_name():
    guard = web.Guard(print, print, 0, loopback=False)
    guard.require_allowed_page({"host": "my-mac.local"})
    with pytest.raises(web.HttpError, match="other web pages"):
        guard.require_allowed_page({"host": "my-mac.local", "origin": PAGE})


def test_a_port_that_is_taken_is_reported(served):
    assert "Give another --port" in refusal("serve", f"--port={served.listener.getsockname()[1]}")


@pytest.mark.parametrize(
    "sent",
    [b"", b"POST /v1/comp", b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"],
)
def test_a_client_that_falls_silent_is_dropped(served, monkeypatch, sent):
    monkeypatch.setattr(web, "SEND_SECONDS", 0.1)
    with socket.create_connection(served.listener.getsockname(), PATIENCE) as silent:
        silent.sendall(sent)
        assert silent.recv(1) == b""
