"""Connect to MLX's ring of processes, and end this process if the ring breaks.

MLX reports a lost peer once, to the operation that is under way. Every later one waits for ever,
in C++ where no signal handler runs, and so does the interpreter's exit.
"""

import atexit
import functools
import json
import logging
import os
import socket
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx

from mlxgpt.errors import MlxgptError

GRACE_SECONDS = 3.0  # for a rank to end by itself once a neighbour has gone
POLL_SECONDS = 0.1
# Probe a silent machine after 20 s, every 10 s, and give up after 4. macOS has its own first name.
KEEP_ALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPALIVE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}


@dataclass(frozen=True)
class Ring:
    rank: int
    hosts: list[str]  # of every rank
    links: list[socket.socket]  # copies of MLX's connections to the two neighbours

    def broken(self) -> bool:
        for link in self.links:
            try:
                if not (connected(link) and link.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)):
                    return True
            except BlockingIOError:
                continue
            except OSError:
                return True
        return False

    def wait_for_a_neighbour_to_end(self) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        while not self.broken() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    @contextmanager
    def watched(self, message: str) -> Iterator[None]:
        """If a neighbour goes during this block, the process ends with status 1, stuck or not."""
        left = threading.Event()

        def watch() -> None:
            while not left.wait(POLL_SECONDS):
                if self.broken() and not left.wait(GRACE_SECONDS):
                    logging.getLogger("mlxgpt").critical(message)
                    os._exit(1)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        except Exception:
            if self.broken():
                atexit.register(os._exit, 1)  # by then, the failure has been reported
            raise
        finally:
            left.set()


@functools.cache
def connect() -> Ring:
    """Join the ring that MLX_RANK and MLX_HOSTFILE describe. MLX does so once for a process."""
    before = open_sockets()
    try:
        group = mx.distributed.init(strict=True, backend="ring")
    except (RuntimeError, ValueError) as error:
        raise MlxgptError(
            f"The ranks could not connect: {error} Start two or more with `mlx.launch --backend "
            "ring`, on addresses and ports that they can all reach."
        ) from error
    # MLX keeps its sockets to itself, so they are known only by being new.
    # Among them are those of attempts that came before the neighbour was listening.
    links = [socket.socket(fileno=os.dup(number)) for number in open_sockets() - before]
    links = [link for link in links if link.family != socket.AF_UNIX and connected(link)]
    for link in links:
        # A machine that sleeps or is unplugged closes nothing.
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in KEEP_ALIVE.keys() & vars(socket).keys():
            link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEP_ALIVE[name])
    addresses = json.loads(Path(os.environ["MLX_HOSTFILE"]).read_text())
    return Ring(group.rank(), [first.rpartition(":")[0] for first, *_ in addresses], links)


def connected(link: socket.socket) -> bool:
    """False after a reset, even if there are bytes left to read."""
    try:
        return bool(link.getpeername())
    except OSError:
        return False


def open_sockets() -> set[int]:
    numbers = set()
    for path in Path("/dev/fd").iterdir():
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            if stat.S_ISSOCK(os.fstat(int(path.name)).st_mode):
                numbers.add(int(path.name))
    return numbers
