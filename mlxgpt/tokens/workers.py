"""Encode chunks in order on several processes.

`multiprocessing` will not do. On macOS it runs the user's script again in every worker, and its
workers outlive a parent that is killed. These are fresh interpreters that end with their pipes.
"""

import os
import pickle
import queue
import subprocess
import sys
from array import array
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import ExitStack, suppress

from mlxgpt.errors import MlxgptError
from mlxgpt.tokens import worker
from mlxgpt.tokens.worker import Chunk
from tokenizer import Tokenizer


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Worker:
    def __init__(self, tokenizer: Tokenizer) -> None:
        reading, writing = os.pipe()
        self.answers = os.fdopen(reading, "rb")
        try:
            # In a session of its own it does not see Ctrl-C, which is the parent's to handle.
            self.process = subprocess.Popen(
                [sys.executable, "-P", worker.__file__, str(writing)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[writing],
                start_new_session=True,
            )
        finally:
            os.close(writing)
        assert self.process.stdin
        self.requests = self.process.stdin
        self.unsent: list[object] = [sys.path, tokenizer]

    def encode(self, chunk: Chunk) -> "array[int]":
        messages, self.unsent = [*self.unsent, chunk], []
        try:
            for message in messages:
                pickle.dump(message, self.requests)
            self.requests.flush()
            ids: array[int] = pickle.load(self.answers)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise MlxgptError(
                "A process that was encoding the text stopped, perhaps for lack of memory. "
                "Close other programs and try again."
            ) from error
        return ids

    def close(self) -> None:
        self.process.wait()
        self.answers.close()
        with suppress(BrokenPipeError):
            self.requests.close()


def encode_chunks(
    tokenizer: Tokenizer, chunks: Iterable[Chunk], processes: int
) -> Generator["array[int]", None, None]:
    """Yield each chunk's ids in order, reading only a few chunks ahead."""
    if processes < 2:
        yield from (worker.encode_chunk(tokenizer, chunk) for chunk in chunks)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    # Chunks go to whoever is free, because a Mac's cores differ in speed.
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def run(chunk: Chunk) -> "array[int]":
        free = idle.get()
        try:
            return free.encode(chunk)
        finally:
            idle.put(free)

    # Unwinding kills the processes, which frees the threads, and only then closes the pipes.
    with ExitStack() as pipes, ThreadPoolExecutor(processes) as threads, ExitStack() as running:
        for _ in range(processes):
            started = Worker(tokenizer)
            running.callback(started.process.kill)
            pipes.callback(started.close)
            idle.put(started)
        pending: deque[Future[array[int]]] = deque()
        for chunk in chunks:
            pending.append(threads.submit(run, chunk))
            if len(pending) > 3 * processes:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
