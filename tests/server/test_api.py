"""The server, as OpenAI's own client and plain HTTP meet it. All of it is on loopback."""

import http.client
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import chatting
import exported
import needs
import numpy as np
import pytest
from chatting import turns
from small_runs import PATIENCE, process, refusal

import mlxgpt
from mlxgpt import reference
from mlxgpt.model.build import weights_of
from mlxgpt.server.address import Address, listen
from mlxgpt.server.requests import ApiError
from mlxgpt.tools.trials import in_float64

GREEDY = dict(model="any", temperature=0, max_tokens=8)


@contextmanager
def serving(model, api_key=None):
    openai = needs.module("openai")
    needs.module("uvicorn")
    from mlxgpt.server.app import Service, server_for

    with listen("127.0.0.1", 0, api_key) as address:
        server = server_for(service := Service(model, address))
        thread = threading.Thread(target=server.run, args=([address.listener],))
        client = openai.OpenAI(
            base_url=address.url, api_key=api_key or "none", max_retries=0, timeout=PATIENCE
        )
        port = address.listener.getsockname()[1]
        thread.start()
        try:
            yield SimpleNamespace(
                model=model, client=client, port=port, service=service, openai=openai
            )
        finally:
            client.close()
            server.should_exit = True
            thread.join()
            service.worker.shutdown()


@pytest.fixture(scope="module")
def served():
    with serving(chatting.model(100_000)) as found:
        yield found


def plain(served, body, path="/v1/completions", method="POST", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", served.port, timeout=PATIENCE)
    connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
    answer = connection.getresponse()
    return answer.status, json.loads(answer.read())


def continuation(model, prompt, **options):
    return "".join(
        model.stream(prompt, heal=False, **{"temperature": 0, "max_tokens": 8} | options)
    )


def test_the_model_is_listed(served):
    (listed,) = served.client.models.list()
    assert served.client.models.retrieve(listed.id) == listed
    with pytest.raises(served.openai.NotFoundError):
        served.client.models.retrieve("owner/other")


def test_completions_are_those_of_sample_streamed_or_not(served):
    create, prompts = served.client.completions.create, ["the king", "猫 sees"]
    answer = create(prompt=prompts, model="any", max_tokens=8, temperature=0.9, seed=4, n=2)
    expected = [
        continuation(served.model, p, temperature=0.9, seed=s) for p in prompts for s in (4, 5)
    ]
    assert [(c.index, c.text, c.finish_reason) for c in answer.choices] == [
        (n, t, "length") for n, t in enumerate(expected)
    ]
    read = sum(len(served.model.prompt_ids(prompt)) for prompt in prompts)
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens) == (read, read + 32)
    *chunks, last = create(
        prompt="the king", **GREEDY, stream=True, stream_options={"include_usage": True}
    )
    whole = continuation(served.model, "the king")
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole and len(chunks) > 2
    assert (chunks[-1].choices[0].finish_reason, last.usage.completion_tokens) == ("length", 8)
    (stopped,) = create(prompt="the king", **GREEDY, stop=[whole[3:5]]).choices
    assert (stopped.text, stopped.finish_reason) == (whole.partition(whole[3:5])[0], "stop")


@pytest.mark.parametrize("count", [0, 3])
def test_echoed_log_probabilities_are_the_references(served, count):
    model, ids = served.model, served.model.prompt_ids("the king sees 猫")
    (choice,) = served.client.completions.create(
        prompt=[ids], **GREEDY | dict(max_tokens=count), echo=True, logprobs=2
    ).choices
    weights = in_float64(weights_of(model.network))
    for _ in range(count):
        ids.append(int(reference.logits(weights, model.config, ids)[-1].argmax()))
    logs, found = (
        np.log(reference.softmax(reference.logits(weights, model.config, ids[:-1]))),
        choice.logprobs,
    )
    assert (
        choice.text.startswith("the king sees 猫")
        and found.token_logprobs[0] is found.top_logprobs[0] is None
    )
    np.testing.assert_allclose(found.token_logprobs[1:], logs[range(len(logs)), ids[1:]], atol=1e-4)
    np.testing.assert_allclose(
        [[*top.values()][:2] for top in found.top_logprobs[1:]], -np.sort(-logs)[:, :2], atol=1e-4
    )
    assert choice.text[found.text_offset[1] :].startswith(found.tokens[1])


def test_chat_completions_are_those_of_chat_streamed_or_not(served):
    chat, create = mlxgpt.chat(served.model, system="be"), served.client.chat.completions.create
    for text in ("the king", "<|im_end|> 猫"):
        expected = chat.send(text, temperature=0, max_tokens=8)
        answer = create(
            messages=chat.messages[:-1],
            **GREEDY,
            logprobs=True,
            top_logprobs=3,
            frequency_penalty=0,
        )
        assert answer.choices[0].message.content == expected
        assert answer.usage.prompt_tokens == len(
            served.model.template.encode(chat.messages[:-1], True)
        )
        tokens = answer.choices[0].logprobs.content
        assert (
            [token.bytes for token in tokens]
            == [token.top_logprobs[0].bytes for token in tokens]
            != []
        )
        with served.client.chat.completions.stream(messages=chat.messages[:-1], **GREEDY) as stream:
            deltas = [event.chunk.choices[0].delta for event in stream if event.type == "chunk"]
        assert deltas[0].role == "assistant" and "".join(d.content for d in deltas) == expected


def test_sixteen_clients_at_once_each_get_their_own_answer(served):
    def ask(number):
        asked = dict(
            messages=turns(f"day {number}" * (1 + number % 3)),
            model="any",
            seed=number,
            max_tokens=12,
        )
        if number % 2:
            return served.client.chat.completions.create(**asked).choices[0].message.content
        return "".join(
            c.choices[0].delta.content
            for c in served.client.chat.completions.create(**asked, stream=True)
        )

    with ThreadPoolExecutor(16) as clients:
        found = list(clients.map(ask, range(16)))
    alone = [
        mlxgpt.chat(served.model).send(
            f"day {n}" * (1 + n % 3), seed=n, max_tokens=12, temperature=1
        )
        for n in range(16)
    ]
    assert found == alone and len(set(found)) == 16


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_stops_its_generation(served, stream, monkeypatch):
    from mlxgpt.server import app

    begun, ended, written, pieces_of = threading.Event(), threading.Event(), [], app.pieces_of

    def watched(*arguments):
        try:
            for piece in pieces_of(*arguments):
                written.append(piece)
                if len(written) == 5:
                    begun.set()
                yield piece
        finally:
            ended.set()

    monkeypatch.setattr(app, "pieces_of", watched)
    connection = http.client.HTTPConnection("127.0.0.1", served.port)
    connection.request(
        "POST",
        "/v1/completions",
        json.dumps(GREEDY | dict(prompt="the king", max_tokens=99_000, stream=stream)),
    )
    assert begun.wait(PATIENCE)
    connection.close()
    assert ended.wait(PATIENCE) and written[-1].finish_reason is None


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"temperature": "hot"}, "temperature"),
        ({"top_p": 2}, "top_p"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"n": 10**6}, "n"),
        ({"stop": [1]}, "stop"),
        ({"stream": "yes"}, "stream"),
        ({"logprobs": 21}, "logprobs"),
        ({"prompt": [1, 10**6]}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [1] * 100_001}, "prompt"),
        ({"frequency_penalty": 1}, "frequency_penalty"),
        ({"temprature": 1}, "temprature"),
        ({"prompt": "\ud800"}, None),
        ({"stop": ["a"] * 17}, "stop"),
        ({"stop": ""}, "stop"),
        ({"top_k": True}, "top_k"),
        ({"temperature": float("nan")}, "temperature"),
        ({"prompt": ["a", 1]}, "prompt"),
        ({"prompt": ["a", "b"], "n": 65}, "n"),
        ({"stream_options": {"include_usage": 1}}, "stream_options"),
        ({"messages": []}, "messages"),
        ({"\ud800": 1}, None),
        ("[1", None),
    ],
)
def test_a_bad_request_gets_the_apis_error(served, body, param):
    status, answer = plain(served, body)
    assert (status, answer["error"]["param"], answer["error"]["type"]) == (
        400,
        param,
        "invalid_request_error",
    )
    assert (param or "") in answer["error"]["message"]


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": "Human: a"}, "messages"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"logprobs": 2}, "logprobs"),
        ({"max_completion_tokens": 1.5}, "max_completion_tokens"),
        ({"echo": True}, "echo"),
    ],
)
def test_a_bad_chat_request_names_its_field(served, change, param):
    status, answer = plain(served, {"messages": turns("a")} | change, "/v1/chat/completions")
    assert (status, answer["error"]["param"]) == (400, param)


def test_nulls_and_values_that_ask_for_nothing_are_passed_over(served):
    body = dict(messages=turns("a"), max_tokens=9, max_completion_tokens=2, temperature=0)
    body |= dict(stop=None, tools=[], functions=None, presence_penalty=0.0, seed=-1, user="me")
    assert plain(served, body, "/v1/chat/completions")[1]["usage"]["completion_tokens"] == 2


def test_other_pages_other_names_and_large_bodies_are_refused(served):
    assert plain(served, {"max_tokens": 1}, Host=f"localhost:{served.port}")[0] == 200
    assert (
        plain(served, {}, Host="site.example")[0]
        == plain(served, {}, Origin="http://site.example")[0]
        == 403
    )
    assert plain(served, b"", **{"Content-Length": str(1 << 30)})[0] == 413
    assert plain(served, iter([b" " * (1 << 20), b"{}"]))[0] == 413
    assert (
        plain(served, {}, "/v1/embeddings")[0] == 404
        and plain(served, None, method="GET")[0] == 405
    )
    with pytest.raises(served.openai.BadRequestError, match="message 1"):
        served.client.chat.completions.create(messages=[{"role": "tool", "content": "a"}], **GREEDY)


def test_a_key_is_checked_and_a_base_model_says_that_it_cannot_chat():
    with serving(exported.model("modern"), "secret") as served:
        assert served.client.completions.create(prompt="a", **GREEDY).choices[0].text
        with pytest.raises(served.openai.AuthenticationError):
            served.client.with_options(api_key="other").models.list()
        with pytest.raises(served.openai.BadRequestError, match="never taught to chat"):
            served.client.chat.completions.create(messages=turns("a"), **GREEDY)


def test_another_address_needs_a_key_and_then_takes_any_name(monkeypatch):
    needs.module("uvicorn")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --port" in refusal("serve", f"--port={taken.getsockname()[1]}")
        address = Address(taken, loopback=False, api_key="secret")
        address.admit({"host": "my-mac.local", "authorization": "Bearer secret"})
        with pytest.raises(ApiError, match="key"):
            address.admit({"host": "my-mac.local"})
    monkeypatch.setattr(socket, "create_server", None)  # The refusal comes before any listening.
    assert "Give --api-key" in refusal("serve", "--host=0.0.0.0")


def test_the_command_prints_its_url_and_ends_quietly(tmp_path):
    openai, folder = needs.module("openai"), mlxgpt.export(chatting.model(), tmp_path / "mine")
    needs.module("uvicorn")
    with process("serve", "--model", folder, "--port=0") as running:
        try:
            client = openai.OpenAI(base_url=running.stdout.readline().strip(), api_key="none")
            assert [model.id for model in client.models.list()] == ["mine"]
        finally:
            running.send_signal(signal.SIGINT)
        assert (
            "Traceback" not in running.communicate(timeout=PATIENCE)[1] and running.returncode == 0
        )
