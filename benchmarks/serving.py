"""The speed and endurance of `mlxgpt serve`. It needs the `dev` extra.

    python benchmarks/serving.py clients
    python benchmarks/serving.py mlx-lm
    python benchmarks/serving.py checkout FOLDER
    python benchmarks/serving.py schema
    python benchmarks/serving.py soak

Every server gets the same float32 folder and the same BLAS, in a process of its own. Two loads take
turns after a warm-up, and their medians are printed. A speed is all the tokens of the replies over
the time from the first request to the last answer, so it includes reading the prompts. No prompt is
sent twice to a server, and replies are greedy and streamed.
"""

import argparse
import http.client
import itertools
import json
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

import mlxgpt

HERE = Path(__file__).resolve().parents[1]
HOST = "127.0.0.1"
OURS = ["-m", "mlxgpt", "serve"]
# mlxgpt is imported first, so that mlx-lm gets its BLAS. With Python's backlog of five, some of
# the clients that connect at once would be turned away.
THEIR_PROGRAM = """
import mlxgpt, socketserver
from mlx_lm.server import main
socketserver.TCPServer.request_queue_size = 128
main()
"""
THEIRS = ["-c", THEIR_PROGRAM, "--log-level", "ERROR"]
PEOPLE = ["baker", "pilot", "young queen", "retired teacher", "sailor", "painter", "doctor", "spy"]
PLACES = ["Kyoto", "the desert", "a lighthouse", "Lisbon", "an old library", "the far north"]
EVENTS = ["finds a map", "loses a bet", "meets a fox", "builds a boat", "hears a secret"]
SCHEMA = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "story": {"type": "string", "minLength": 2000}},
    "required": ["title", "story"],
    "additionalProperties": False,
}


@dataclass
class Server:
    port: int
    process: subprocess.Popen
    prompts: Iterator[str]


def prompts() -> Iterator[str]:
    """They differ from their first word on, so that only the template's opening can be shared."""
    plots = list(itertools.product(PEOPLE, PLACES, EVENTS))
    random.Random(0).shuffle(plots)
    for number, (person, place, event) in enumerate(itertools.cycle(plots), 1):
        yield f"{number}. Write a long story about a {person} in {place} who {event}."


@contextmanager
def serving(folder: Path, program: list[str] = OURS, checkout: Path = HERE) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, *program, "--model", folder, "--host", HOST, "--port", str(port)]
    environment = os.environ | {"PYTHONPATH": str(checkout), "HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=checkout, env=environment, stdout=log, stderr=log)
        try:
            while not listens(port):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"The server did not start:\n{log.read()}")
                time.sleep(0.2)
            yield Server(port, process, prompts())
        finally:
            process.send_signal(signal.SIGTERM)
            process.wait()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def chunks_of(server: Server, prompt: str, **fields) -> Iterator[dict]:
    """A streamed reply. To close this hangs up."""
    body = {"messages": [{"role": "user", "content": prompt}], "temperature": 0, "stream": True}
    body |= {"stream_options": {"include_usage": True}, **fields}
    with closing(http.client.HTTPConnection(HOST, server.port)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        with connection.getresponse() as response:
            if response.status != 200:
                raise RuntimeError(response.read().decode())
            for line in response:
                if line.strip() == b"data: [DONE]":
                    return
                if line.startswith(b"data: "):
                    yield json.loads(line.removeprefix(b"data: "))
    raise RuntimeError("A reply broke off.")


def tokens_per_second(server: Server, clients: int, each: int, tokens: int, **fields) -> float:
    def client(own: list[str]) -> int:
        replies = [list(chunks_of(server, prompt, max_tokens=tokens, **fields)) for prompt in own]
        return sum(chunks[-1]["usage"]["completion_tokens"] for chunks in replies)

    work = [list(itertools.islice(server.prompts, each)) for _ in range(clients)]
    with ThreadPoolExecutor(clients) as threads:
        start = time.perf_counter()
        return sum(threads.map(client, work)) / (time.perf_counter() - start)


def in_turns(rounds: int, loads: dict[str, Callable[[], float]]) -> None:
    """Print the speeds of two loads, and the first over the second."""
    speeds = [[load() for load in loads.values()] for _ in range(rounds + 1)][1:]
    for name, own in zip(loads, zip(*speeds, strict=True), strict=True):
        print(f"{name}: {statistics.median(own):.1f} tokens/s ({min(own):.1f} to {max(own):.1f})")
    ratios = [first / second for first, second in speeds]
    print(f"ratio: {statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})")


def clients(folder: Path, options: argparse.Namespace) -> None:
    """Many clients at once, against one."""
    with serving(folder) as server:
        load = partial(tokens_per_second, server, tokens=options.tokens)
        many = {f"{options.clients} clients": partial(load, options.clients, 1)}
        in_turns(options.rounds, many | {"one client": partial(load, 1, 2)})


def mlx_lm(folder: Path, options: argparse.Namespace) -> None:
    """Many clients at once, here and on mlx_lm.server."""
    load = partial(tokens_per_second, clients=options.clients, each=1, tokens=options.tokens)
    with serving(folder) as ours, serving(folder, THEIRS) as theirs:
        in_turns(options.rounds, {"mlxgpt": partial(load, ours), "mlx-lm": partial(load, theirs)})


def checkout(folder: Path, options: argparse.Namespace) -> None:
    """One client, here and on another checkout of mlxgpt."""
    load, other = (
        partial(tokens_per_second, clients=1, each=2, tokens=options.tokens),
        options.other,
    )
    with serving(folder) as ours, serving(folder, checkout=other.resolve()) as theirs:
        in_turns(options.rounds, {"this": partial(load, ours), str(other): partial(load, theirs)})


def schema(folder: Path, options: argparse.Namespace) -> None:
    """One client, with a schema and without. The schema keeps a reply going to its limit."""
    required = {"type": "json_schema", "json_schema": {"name": "story", "schema": SCHEMA}}
    with serving(folder) as server:
        load = partial(tokens_per_second, server, 1, 2, options.tokens)
        in_turns(options.rounds, {"with": partial(load, response_format=required), "without": load})


def soak(folder: Path, options: argparse.Namespace) -> None:
    """Many requests, of which every third is dropped midway. The others must be answered whole."""

    def ask(number: int, prompt: str) -> str:
        if number % 3 == 2:  # It asks for much more, so that a failure to cancel it would show.
            with closing(chunks_of(server, prompt, max_tokens=100 * options.tokens)) as chunks:
                list(itertools.islice(chunks, max(options.tokens // 2, 1)))
            return "dropped"
        *chunks, last = chunks_of(server, prompt, max_tokens=options.tokens)
        reason, count = (
            chunks[-1]["choices"][0]["finish_reason"],
            last["usage"]["completion_tokens"],
        )
        whole = reason == "stop" or (reason, count) == ("length", options.tokens)
        return "whole" if whole else "cut short"

    outcomes, start = [], time.perf_counter()
    with serving(folder) as server, ThreadPoolExecutor(options.clients) as threads:
        for outcome in threads.map(ask, range(options.requests), server.prompts):
            outcomes.append(outcome)
            if len(outcomes) % max(options.requests // 10, 1) == 0:
                resident = psutil.Process(server.process.pid).memory_info().rss / 1e9
                seconds = time.perf_counter() - start
                print(f"{len(outcomes):5} requests {seconds:4.0f} s {resident:6.3f} GB", flush=True)
    print(", ".join(f"{outcomes.count(name)} {name}" for name in ("whole", "dropped", "cut short")))
    sys.exit("cut short" in outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    for measure, defaults in {
        clients: {"clients": 16, "tokens": 64, "rounds": 3},
        mlx_lm: {"clients": 16, "tokens": 64, "rounds": 3},
        checkout: {"tokens": 64, "rounds": 5},
        schema: {"tokens": 64, "rounds": 5},
        soak: {"clients": 32, "tokens": 8, "requests": 1000},
    }.items():
        command = commands.add_parser(measure.__name__.replace("_", "-"), help=measure.__doc__)
        command.set_defaults(measure=measure)
        command.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
        for name, default in defaults.items():
            command.add_argument(f"--{name}", type=int, default=default)
        if measure is checkout:
            command.add_argument("other", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.measure(mlxgpt.export(options.model, Path(scratch) / "model", bits=32), options)


if __name__ == "__main__":
    main()
