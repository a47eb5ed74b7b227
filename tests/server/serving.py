"""A server on loopback, ways to talk to it, and ways to steer and watch its engine."""

import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property

import mlx.core as mx
import needs
import numpy as np
from small_runs import PATIENCE

from mlxgpt.generation.reply import ChatPrompt
from mlxgpt.server.access import Access
from mlxgpt.server.app import ApiServer
from mlxgpt.web import listen

HOST = "127.0.0.1"
TEXT, CHAT, EMBEDDINGS = "/v1/completions", "/v1/chat/completions", "/v1/embeddings"
GREEDY = dict(model="any", temperature=0, max_tokens=8)
# Tools and thinking are written as Qwen3 writes them.
TOOL_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n<tools>{{ tools | tojson }}</tools><|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{{ message.content.split('</think>')[-1] }}"
    "{% for call in message.tool_calls %}"
    "{{ '<tool_call>\\n' }}{{ call.function | tojson }}{{ '\\n</tool_call>' }}"
    "{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}{% endif %}"
)


class Served(ApiServer):
    @cached_property
    def client(self):
        key, openai = self.access.api_key or "none", needs.module("openai")
        return openai.OpenAI(base_url=self.url, api_key=key, max_retries=0, timeout=PATIENCE)

    def send(self, body, path=TEXT, method="POST", **headers):
        """The open connection. To close it hangs up."""
        connection = http.client.HTTPConnection(*self.listener.getsockname(), timeout=PATIENCE)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, json.dumps(body) if type(body) is dict else body, named)
        return connection

    def response(self, *arguments, **headers):
        with closing(self.send(*arguments, **headers)) as connection:
            response = connection.getresponse()
            response.body = response.read()
        return response

    def ask(self, *arguments, **headers):
        response = self.response(*arguments, **headers)
        return response.status, json.loads(response.body)

    def requests_in_engine(self, count):
        """Wait until so many are running or waiting."""
        wait_until(lambda: len(self.worker.subscriptions) == count)
        return list(self.worker.subscriptions)


@contextmanager
def serving(model, api_key=None, origins=(), notes=None):
    with listen(HOST, 0) as listener, ThreadPoolExecutor(1) as thread:
        server = thread.submit(
            Served, model, listener, Access(HOST, api_key, origins), notes
        ).result()
        with server.running():
            work = thread.submit(server.worker.work)
            try:
                yield server
            finally:
                server.worker.tasks.put(None)
                thread.submit(mx.clear_streams)  # or the thread may end after Python, and abort
                work.result()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def continuation(model, prompt, **options):
    options = {"temperature": 0, "max_tokens": 8} | options
    return "".join(model.stream(prompt, heal=False, **options))


class Script:
    """A constraint that allows these tokens only."""

    finished = False

    def __init__(self, ids, vocab_size):
        self.ids, self.vocab_size = list(ids), vocab_size

    def allowed(self):
        return np.arange(self.vocab_size) == self.ids[0]

    def accept(self, token):
        del self.ids[0]


def script_replies(monkeypatch, text):
    """Make a random model reply with this text. Returns the prompts that it is given."""
    prompts, unscripted = [], ChatPrompt.request

    def scripted(prompt, *arguments):
        request, model = unscripted(prompt, *arguments), prompt.model
        ids = [*model.tokenizer.encode(text), model.reply_ends[0]]
        request.constraint = Script(ids, model.tokenizer.vocab_size)
        prompts.append(model.tokenizer.decode(request.prompt))
        return request

    monkeypatch.setattr(ChatPrompt, "request", scripted)
    return prompts
