"""`--workers N`: run a command as N ranks on this machine, and end as they do.

`mlx.launch` starts ranks in the same way, but it exits with 0 whatever became of them.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from mlxgpt.backend.linux import tune
from mlxgpt.cli import main
from mlxgpt.errors import MlxgptError

LOOPBACK = "127.0.0.1"
GRACE = 15  # seconds that rank 0 has to say why it ends, once another rank has failed
PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_ranks(arguments: list[str], count: int) -> int:
    """Run `mlxgpt ARGUMENTS` on each rank, and return the exit status of rank 0."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        hosts = Path(folder, "hosts.json")
        hosts.write_text(json.dumps([[f"{LOOPBACK}:{port}"] for port in free_ports(count)]))
        ranks = [start(arguments, rank, count, hosts, stack) for rank in range(count)]
        for number in PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under nohup
                before = signal.signal(number, lambda number, _: ranks[0].send_signal(number))
                stack.callback(signal.signal, number, before)
        while ranks[0].poll() is None and not any(rank.poll() for rank in ranks):
            time.sleep(0.05)
        deadline = time.monotonic() + GRACE
        while ranks[0].poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        statuses = [rank.poll() for rank in ranks]
    if statuses[0] is not None and statuses[0] >= 0:
        return statuses[0]
    rank, status = next((rank, status) for rank, status in enumerate(statuses) if status)
    how = signal.strsignal(-status) if status < 0 else f"status {status}"
    raise MlxgptError(
        f"Rank {rank} ended ({how}), and the others with it. "
        "Saved checkpoints are safe: add --resume to the command to continue."
    )


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def start(
    arguments: list[str], rank: int, count: int, hosts: Path, stack: ExitStack
) -> "subprocess.Popen[bytes]":
    environment = os.environ | {
        "MLX_RANK": str(rank),
        "MLX_HOSTFILE": str(hosts),
        "OPENBLAS_NUM_THREADS": str(max(tune().cores // count, 1)),
        "PYTHONPATH": os.pathsep.join(sys.path),  # A clone need not be installed.
        "TMPDIR": str(hosts.parent),  # so that a rank that is killed leaves nothing behind
    }
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    pin = partial(keep_to_own_cores, rank, count) if sys.platform == "linux" else None
    process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, preexec_fn=pin)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def keep_to_own_cores(rank: int, count: int) -> None:
    """A rank that waits spins on two threads, which would slow the rank that it waits for."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[rank % len(cores) :: count])


def end_with_the_launcher() -> None:
    """Its pipe closes even after kill -9. A rank left behind would keep the run locked."""
    os.read(0, 1)
    os._exit(1)


def interrupt_once(number: int, frame: object) -> None:
    """Ctrl-C comes from the terminal and again from the launcher, in the midst of tidying up."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


if __name__ == "__main__":
    signal.signal(
        signal.SIGINT, interrupt_once if os.environ["MLX_RANK"] == "0" else signal.SIG_IGN
    )
    threading.Thread(target=end_with_the_launcher, daemon=True).start()
    main(prog_name="mlxgpt")
