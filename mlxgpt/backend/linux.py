"""Make MLX's Linux wheel fast: give it OpenBLAS, and have its kernels vectorised.

The wheel ships the reference BLAS, and builds fused kernels for the oldest x86 chips.
OpenBLAS has to be loaded before MLX is. The compiler is replaced only while mlxgpt's own kernels
are built, so other programs see the user's environment. A Mac needs neither.
"""

import ctypes
import functools
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mlxgpt.backend.kernel_compiler import FLAGS
from mlxgpt.paths import cache_folder

HERE = Path(__file__).parent
PYTHON = os.path.realpath(sys.executable)  # so that `python` and `python3` share their kernels
# Ctrl-C reaches the compiler too, but the step that waits for its kernel has to finish.
WRAPPER = """#!/bin/sh
trap '' INT TERM
exec {} "$@"
"""


@dataclass(frozen=True)
class Tuning:
    """What `tune` achieved."""

    why_slow: str | None = None
    cores: int = 1
    set_blas_threads: Callable[[int], object] = lambda threads: None
    variables: tuple[tuple[str, str], ...] = ()  # those that make MLX use our g++ and cache

    @contextmanager
    def building_kernels(self) -> Iterator[None]:
        """MLX looks for g++ on the PATH. putenv reaches MLX, and leaves os.environ as it is."""
        try:
            for name, value in self.variables:
                os.putenv(name, value)
            yield
        finally:
            for name, _ in self.variables:
                os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)


@functools.cache
def tune() -> Tuning:
    """Set this process up, once. On a failure MLX is left as it ships, and the result says why."""
    if sys.platform != "linux":
        return Tuning()
    if os.environ.get("MLXGPT_PLAIN"):
        return Tuning("MLXGPT_PLAIN is set")
    if "mlx.core" in sys.modules:
        return Tuning("MLX was imported before mlxgpt; import mlxgpt first")
    compiler = shutil.which("g++")
    if compiler is None:
        return Tuning("there is no C++ compiler; install g++")
    try:
        tools = build_tools(compiler)
        openblas = ctypes.CDLL(openblas_library(), ctypes.RTLD_GLOBAL)  # where runtime.so finds it
        ctypes.CDLL(str(tools / "runtime.so"), ctypes.RTLD_GLOBAL)
    except (ImportError, OSError, RuntimeError, subprocess.CalledProcessError) as error:
        return Tuning(f"OpenBLAS could not be set up ({error})")
    path = os.pathsep.join([str(tools), *os.get_exec_path()])
    variables = (("PATH", path), ("MLX_CPU_CACHE_DIR", str(tools / "kernels")))
    # OpenBLAS has counted the cores that we may use, and has read OPENBLAS_NUM_THREADS.
    cores = openblas.scipy_openblas_get_num_threads()
    return Tuning(None, cores, openblas.scipy_openblas_set_num_threads, variables)


def openblas_library() -> str:
    """Found without importing its package, which is slow to look up its own version."""
    package = importlib.util.find_spec("scipy_openblas32")
    if package and package.origin:
        for library in Path(package.origin).parent.glob("lib/libscipy*"):
            return str(library)
    raise ImportError("scipy-openblas32 is not installed")


def build_tools(compiler: str) -> Path:
    """The cache folder with runtime.so and the g++ that MLX will call, made if it is missing."""
    tools = cache_folder() / f"cpu-{fingerprint(compiler)}"
    if not (tools / "runtime.so").exists():
        tools.mkdir(parents=True, exist_ok=True)
        # Each file appears by a rename, because several processes may start at once.
        staging = tools / f"staging-{os.getpid()}"
        wrapper = [PYTHON, "-IS", str(HERE / "kernel_compiler.py"), compiler]
        staging.write_text(WRAPPER.format(shlex.join(wrapper)))
        staging.chmod(0o755)
        staging.replace(tools / "g++")
        command = [compiler, *FLAGS, "-shared", "-fPIC", str(HERE / "runtime.cpp")]
        subprocess.run(
            [*command, "-Wl,--no-as-needed", "-lm", "-lc", "-o", staging],
            check=True,
            capture_output=True,
        )
        staging.replace(tools / "runtime.so")
    return tools


def fingerprint(compiler: str) -> str:
    """Changes with whatever makes built files stale, including a home shared by two chips."""
    with Path("/proc/cpuinfo").open() as lines:
        chip = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    sources = [
        (HERE / name).read_text()
        for name in ("runtime.cpp", "products.h", "tiles.h", "kernel_compiler.py", "kernel.h")
    ]
    mlx = importlib.util.find_spec("mlx.core")
    programs = [
        (path, Path(path).stat().st_mtime) for path in (compiler, mlx and mlx.origin) if path
    ]
    facts = (chip, sources, programs, PYTHON, HERE)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
