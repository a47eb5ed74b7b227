"""Tiny models on disk to look into, and an explorer that serves one."""

import base64
import http.client
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx
import numpy as np
import tiny
from small_runs import PATIENCE

from mlxgpt import reference
from mlxgpt.config import ModelConfig
from mlxgpt.details import ModelDetails
from mlxgpt.explorer.server import ADDRESS, ExplorerServer
from mlxgpt.explorer.source import Explored
from mlxgpt.model.build import weights_of
from mlxgpt.store.checkpoint import CheckpointManifest, Progress, save_checkpoint
from mlxgpt.web import listen
from tokenizer import Tokenizer

PROMPT = "the king sees my cat on day"
MARKUP = "</script><img src=x onerror=alert(1)><!--$saved"
QUESTION = {"prompt": PROMPT, "added": [], "words": [], "trained": True}


@dataclass
class Saved:
    """A checkpoint with random weights, and what the NumPy reference makes of them."""

    folder: Path
    config: ModelConfig
    tokenizer: Tokenizer
    weights: dict

    def activations(self, ids):
        return reference.activations(self.weights, self.config, ids)

    def logits(self, ids):
        return reference.logits(self.weights, self.config, ids)

    def streams(self, ids):
        found = self.activations(ids)
        return [found["embedded"], *(found[f"blocks.{n}"] for n in range(self.config.layers))]

    def lens(self, ids):
        """Each layer's logits."""
        return [reference.lm_head(self.weights, self.config, x) for x in self.streams(ids)]

    def embedding(self, text):
        return self.weights["tokens.weight"][self.tokenizer.encode(text)].mean(axis=0)


def saved(folder, family="mini", tokenizer=None, details=None, step=7, seed=0, **sizes):
    tokenizer = tokenizer or Tokenizer.train(tiny.text(100), 330, split="gpt2")
    config = tiny.config(family, **dict(vocab_size=tokenizer.vocab_size, context=19) | sizes)
    network, weights = tiny.random_model(config, seed)
    manifest = CheckpointManifest(config, step, {}, ModelDetails(**details or {}), Progress())
    save_checkpoint(folder, manifest, tokenizer, weights_of(network), {})
    return Saved(folder, config, tokenizer, weights)


def token_losses(weights, config, ids):
    probs = reference.softmax(reference.logits(weights, config, ids[:-1]))
    return -np.log(probs[range(len(ids) - 1), ids[1:]])


def gradient_by_differences(weights, config, ids):
    """Each weight is nudged by itself, so nothing here knows of backpropagation."""
    return {
        name: np.array(
            [
                reference.derivative(weights, config, ids, name, direction.reshape(weight.shape))
                for direction in np.eye(weight.size)
            ]
        ).reshape(weight.shape)
        for name, weight in weights.items()
    }


def descended(weights, grads, rate):
    return {name: weight - rate * grads[name] for name, weight in weights.items()}


def norm_of(grads, *pieces):
    """Over the weights whose names have all of these pieces between their dots."""
    chosen = (grad for name, grad in grads.items() if set(pieces) <= set(name.split(".")))
    return sum((grad**2).sum() for grad in chosen) ** 0.5


def cosine(a, b):
    return a @ b / ((a * a).sum(axis=-1) * (b @ b)) ** 0.5


@contextmanager
def serving(model, prompt=PROMPT, note=print, port=0, bits=None, token=None):
    with listen(ADDRESS, port) as listener:
        server = ExplorerServer(Explored(model, prompt, note, bits), listener)
        server.token, server.port = token or server.token, listener.getsockname()[1]
        thread = threading.Thread(target=server.work)
        thread.start()
        try:
            with server.running() as server.http:
                yield server
        finally:
            server.tasks.put(mx.clear_streams)  # or the thread may end after Python, and abort
            server.tasks.put(None)
            thread.join()


def serving_again(model, earlier):
    """At the address of an earlier server, as when an ssh tunnel comes back."""
    return serving(model, port=earlier.port, token=earlier.token)


@contextmanager
def blocking(call_soon):
    done = threading.Event()
    call_soon(done.wait)
    try:
        yield
    finally:
        done.set()


def busy(server):
    """Within this block, every question waits its turn."""
    return blocking(server.tasks.put)


def suspended(server):
    """As after Ctrl-Z, connections are still accepted but never answered."""
    return blocking(server.http.servers[0].get_loop().call_soon_threadsafe)


def send(server, method, path, body=None, query=None, **headers):
    path += f"?token={server.token}" if query is None else query
    connection = http.client.HTTPConnection(ADDRESS, server.port, timeout=PATIENCE)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(method, path, body, {"Content-Type": "application/json"} | named)
    with connection.getresponse() as response:
        return response.status, response.read()


def unpack(value):
    if "float32" not in value:
        return value
    return np.frombuffer(base64.b64decode(value["float32"]), "<f4").reshape(value["shape"])


def ask(server, route, **changes):
    body = None if route == "model" else json.dumps(QUESTION | changes)
    status, answer = send(server, "POST" if body else "GET", f"/api/{route}", body)
    assert status == 200, answer
    return json.loads(answer, object_hook=unpack)
