"""The ranks that train one model together. A process that is alone is a world of size 1."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import mlx.core as mx
import numpy as np
from mlx.nn.utils import average_gradients
from mlx.utils import tree_flatten, tree_map

from mlxgpt.distributed.ring import connect
from mlxgpt.errors import MlxgptError
from mlxgpt.version import __version__

Tree = TypeVar("Tree")


class RankFailed(MlxgptError):
    """A failure that every rank knows of. Rank 0 reports it for all."""


def launched() -> bool:
    """Whether `mlx.launch` or `--workers` started this process as one of several."""
    hosts = os.environ.get("MLX_HOSTFILE")
    # For a single host, the launcher writes an empty line.
    return "MLX_RANK" in os.environ and not (hosts and os.stat(hosts).st_size <= 1)  # noqa: PTH116


@dataclass(frozen=True)
class World:
    """Every rank must call these methods in the same order, because each waits for the rest.

    They wait on the CPU, because macOS aborts work that keeps its GPU waiting for seconds.
    """

    rank: int = 0
    size: int = 1
    local_size: int = 1  # ranks that share this machine's memory, this one included

    def all_gather(self, value: Any, failure: str | None = None) -> list[Any]:
        """Each rank's value, which may be anything that JSON holds.

        A rank that has failed sends its `failure` instead, and the call then raises on every
        rank. So whatever can fail on one rank alone has to be followed by a call of this.
        """
        if self.size == 1:
            return [value]
        message = json.dumps([value, failure], default=str).encode()
        longest = int(mx.distributed.all_max(mx.array(len(message)), stream=mx.cpu))
        padded = np.frombuffer(message.ljust(longest), np.uint8)
        rows = mx.distributed.all_gather(mx.array(padded[None]), stream=mx.cpu)
        mx.eval(rows)  # A lost rank is reported here, where NumPy cannot swallow the error.
        values, failures = zip(*(json.loads(row.tobytes()) for row in np.array(rows)), strict=True)
        for rank, failure in enumerate(failures):
            if failure is not None:
                raise RankFailed(f"Rank {rank}: {failure}" if rank else failure)
        return list(values)

    def all_mean(self, arrays: Tree) -> Tree:
        """The mean over the ranks, sent as one message."""
        if self.size == 1:
            return arrays
        # As a list, because MLX would take the dots in a name for levels of the tree.
        leaves = list(dict(tree_flatten(arrays)).values())
        with mx.stream(mx.cpu):
            means = iter(average_gradients(leaves, all_reduce_size=sys.maxsize))
        averaged: Tree = tree_map(lambda _: next(means), arrays)
        mx.eval(averaged)
        return averaged

    def broadcast(self, array: mx.array) -> mx.array:
        """Rank 0's array."""
        array = mx.distributed.all_sum(mx.zeros_like(array) if self.rank else array)
        mx.eval(array)
        return array

    def require_agreement(self, facts: dict[str, Any]) -> None:
        """Fail on every rank unless all have the same facts. One that is None counts as absent."""
        first, *others = self.all_gather(facts | {"version": __version__})
        for rank, other in enumerate(others, 1):
            if names := [name for name in other | first if other.get(name) != first.get(name)]:
                raise RankFailed(
                    f"Rank {rank} differs from rank 0 in its {', '.join(names).replace('_', '-')}. "
                    "Give every machine the same text, options and version of mlxgpt."
                )


@contextmanager
def join_world() -> Iterator[World]:
    """The world that this process was launched in. If any rank fails or is lost, all end."""
    if not launched():
        yield World()
        return
    ring = connect()
    world = World(ring.rank, len(ring.hosts), ring.hosts.count(ring.hosts[ring.rank]))
    lost = (
        f"Rank {ring.rank} lost its connection to another rank. "
        "Saved checkpoints are safe: add --resume to the command to continue."
    )
    with ring.watched(f"Error: {lost}"):
        try:
            try:
                yield world
            except (MlxgptError, OSError) as error:
                if not isinstance(error, RankFailed):
                    world.all_gather(None, failure=str(error))
                raise
            world.all_gather(None)  # A rank that left before the others would look lost to them.
        except RankFailed:
            if world.rank:  # mlx.launch kills all ranks when one fails, so let rank 0 say why.
                ring.wait_for_a_neighbour_to_end()
            raise
        except RuntimeError as error:
            if "[ring]" in str(error):
                raise MlxgptError(lost) from error
            raise
