"""The device that MLX computes on: its name, its memory, and its ways of failing."""

import ctypes
import os
import re
import resource
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import mlx.core as mx

from mlxgpt.backend.linux import tune
from mlxgpt.bounds import require_choice

# The fraction of its memory that Metal recommends on an 8 GB Mac, used where nobody recommends one.
USABLE_MEMORY = 2 / 3
CPU_CACHE = 16e6
SPARE_BUFFERS = 100e6  # bytes that MLX may keep for reuse while it generates
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h
# glibc cannot report its settings. These are its defaults, once it has seen large allocations.
MALLOC_DEFAULTS = {M_MMAP_MAX: 65_536, M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 64 << 20}

if _chosen := os.environ.get("MLXGPT_DEVICE", "").lower():
    require_choice("MLXGPT_DEVICE", _chosen, ("cpu",))
    mx.set_default_device(mx.cpu)


def on_gpu() -> bool:
    return mx.default_device() == mx.gpu


def device_name() -> str:
    name = mx.device_info()["device_name"]
    if on_gpu():
        return f"{name} (GPU)"
    cores = tune().cores
    return f"{name} (CPU, {cores} {'core' if cores == 1 else 'cores'})"


def speed_warnings(precision: str = "float32") -> list[str]:
    """Why this device will be slower than it could be."""
    lines = []
    if not on_gpu() and (why := tune().why_slow):
        lines.append(f"MLX will be many times slower than it can be on this CPU, because {why}.")
    if precision == "bfloat16" and not on_gpu():
        lines.append("A CPU has no fast bfloat16 products: float32 is much quicker here.")
    elif precision == "bfloat16" and re.match(r"Apple M[12]\b", device_name()):
        lines.append("An M1 or M2 has no native bfloat16: it saves memory, but may be slower.")
    return lines


def memory_budget() -> float:
    """Bytes that training may use without making the machine swap."""
    info = mx.device_info()
    installed = info.get("total_memory") or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return float(info.get("max_recommended_working_set_size") or USABLE_MEMORY * int(installed))


@contextmanager
def memory_limits(arrays: float, cache: float, roomy: bool) -> Iterator[None]:
    """Hold MLX to `arrays` bytes, of which a GPU may keep up to `cache` as freed buffers.

    The limit refuses nothing. Past it, MLX empties its cache and finishes the work under way
    before it allocates more. `roomy` says that the budget has memory to spare.
    """
    with ExitStack() as undo:
        # Each setter returns the value that it replaces.
        undo.callback(mx.set_memory_limit, mx.set_memory_limit(int(arrays)))
        undo.callback(mx.set_cache_limit, mx.set_cache_limit(int(cache if on_gpu() else CPU_CACHE)))
        if on_gpu() and mx.metal.is_available():
            # Opt-in, because wired memory is never swapped out and is reported to have caused
            # kernel panics. Metal refuses to wire more than it recommends.
            if os.environ.get("MLXGPT_WIRED") == "1":
                wired = int(min(arrays, memory_budget()))
                undo.callback(mx.set_wired_limit, mx.set_wired_limit(wired))
        elif sys.platform == "linux":
            # MLX's cache reuses a buffer only for an array of its size. The C library's heap
            # reuses it for any, without page faults, but its gaps can add a third to the arrays.
            libc = ctypes.CDLL(None)
            undo.callback(libc.malloc_trim, 0)
            tuned = {M_MMAP_THRESHOLD: 1 << 20, M_TRIM_THRESHOLD: -1}
            for name, value in (tuned | {M_MMAP_MAX: 0} if roomy else tuned).items():
                libc.mallopt(name, value)
                undo.callback(libc.mallopt, name, MALLOC_DEFAULTS[name])
        undo.callback(mx.clear_cache)
        yield


def release_buffers() -> None:
    """MLX keeps a freed buffer for another array of its size. A growing cache never asks again."""
    if mx.get_cache_memory() > SPARE_BUFFERS:
        mx.clear_cache()


@contextmanager
def kept_awake() -> Iterator[None]:
    """Keep a Mac from idle sleep. With -w, caffeinate ends even if this process is killed."""
    with ExitStack() as undo:
        if sys.platform == "darwin":
            with suppress(OSError):
                command = ["caffeinate", "-i", "-w", str(os.getpid())]
                undo.callback(undo.enter_context(subprocess.Popen(command)).terminate)
        yield


def peak_memory() -> int:
    """The most bytes held so far: by the whole process, or by MLX's arrays if that is more."""
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return max(resident * (1 if sys.platform == "darwin" else 1024), mx.get_peak_memory())


def advice_for(failure: str) -> str | None:
    """What to do about an abort that MLX or Metal describes in these words, if it is known."""
    words = failure.lower()
    if "impacting interactivity" in words or "gpu timeout" in words:
        return (
            "macOS stopped the GPU because the display was waiting for it. Let the display sleep, "
            "set AGX_RELAX_CDM_CTXSTORE_TIMEOUT=1, or take smaller pieces with a lower --memory."
        )
    exhausted = ("insufficient memory", "outofmemory", "out of memory", "malloc]", "bad_alloc")
    if any(sign in words for sign in exhausted):
        return "The device ran out of memory. Close other programs, or give a lower --memory."
    return None
