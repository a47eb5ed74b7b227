"""The tuned path on Linux, and what happens where it cannot be had."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
import tiny
from small_runs import write_text

from mlxgpt.backend.kernel_compiler import vectorisable
from mlxgpt.backend.kernels import compiled
from mlxgpt.backend.linux import tune

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux needs tuning")

TRAIN = """
import mlxgpt, tiny
result = mlxgpt.train({text!r}, out={out!r}, steps=3, on_event=print, **tiny.OPTIONS)
print("sampled", len(mlxgpt.load({out!r}).generate("the", max_tokens=5)) > 3)
"""


@pytest.mark.parametrize(
    ("first", "environment", "reason"),
    [
        ("import mlx.core", {}, "MLX was imported before mlxgpt"),
        ("", {"PATH": ""}, "no C++ compiler"),
        ("", {"XDG_CACHE_HOME": os.devnull}, "OpenBLAS could not be set up"),
    ],
)
@pytest.mark.slow
def test_without_tuning_it_works_and_says_why_once(tmp_path, first, environment, reason):
    (tmp_path / "text").write_text(tiny.text(), encoding="utf-8")
    script = first + TRAIN.format(text=str(tmp_path / "text"), out=str(tmp_path / "run"))
    # MLX's own kernel builds would take a minute, and are not what is tested.
    environment = os.environ | environment | {"MLX_DISABLE_COMPILE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(tiny.__file__).parent,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.stdout.count(reason) == 1, done.stderr
    assert "sampled True" in done.stdout


def test_this_process_is_tuned():
    assert tune().why_slow is None


@pytest.mark.parametrize(("rows", "inner", "columns"), [(1, 5, 7), (7, 5, 1), (1, 5, 1), (3, 5, 7)])
@pytest.mark.parametrize("turn_left", [False, True])
@pytest.mark.parametrize("turn_right", [False, True])
def test_products_match_numpy_in_every_layout(rows, inner, columns, turn_left, turn_right):
    rng = np.random.default_rng(0)

    def matrix(height, width, turned):
        """A corner of a larger array, so that its rows do not follow each other in memory."""
        whole = rng.normal(size=(11, 13)).astype(np.float32)
        pair = (whole.T, mx.array(whole).T) if turned else (whole, mx.array(whole))
        return [array[:height, :width] for array in pair]

    (a, left), (b, right) = matrix(rows, inner, turn_left), matrix(inner, columns, turn_right)
    c, added = matrix(rows, columns, False)
    np.testing.assert_allclose(left @ right, a @ b, atol=1e-5)
    found = mx.addmm(added, left, right, alpha=2, beta=3)
    np.testing.assert_allclose(found, 2 * a @ b + 3 * c, atol=1e-5)


KERNEL = """
import mlxgpt
import mlx.core as mx
import numpy as np
from mlxgpt.backend.kernels import compiled

fused = compiled(lambda x, column, turned: mx.exp(x - column) * turned.T + 0.25)
for width in (3, 256, 700):  # less than a run, just one, and several
    rng = np.random.default_rng(width)
    x, column, turned = (rng.normal(size=s) for s in [(5, width), (5, 1), (width, 5)])
    found = fused(mx.array(x), mx.array(column), mx.array(turned))
    np.testing.assert_allclose(found, np.exp(x - column) * turned.T + 0.25, rtol=1e-4, atol=1e-5)
"""


def test_mlxs_strided_kernels_are_rewritten_and_still_match_numpy(tmp_path):
    """If a new MLX wrote its loops in another way, they would stay right but become slow."""
    compiler = tmp_path / "g++"  # the real one, which first keeps a copy of each source
    compiler.write_text(
        f'#!/bin/sh\nfor a; do case $a in *.cpp) cat "$a" >> {tmp_path}/sources;; esac; done\n'
        f'exec {shutil.which("g++")} "$@"\n'
    )
    compiler.chmod(0o755)
    changes = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", KERNEL], env=os.environ | changes, check=True)
    sources = (tmp_path / "sources").read_text()
    assert sources.count("side_by_side(") >= 3 and "#pragma GCC ivdep" in sources


def test_unfamiliar_kernel_source_is_left_alone():
    source = "for (int i = 0; i < n; ++i) { y[i] = x[i]; }"
    assert vectorisable(source) == source


CHILDREN = """
import os, subprocess, tiny

def seen():
    return subprocess.check_output("env"), dict(os.environ)

before, later = seen(), []
import mlxgpt
look = lambda event: later.append(seen())
mlxgpt.train({text!r}, out={out!r}, steps=2, on_event=look, **tiny.OPTIONS)
later += [seen() for _ in mlxgpt.load({out!r}).stream("the", max_tokens=3)]
print(len(later) > 9, all(found == before for found in [*later, seen()]))
"""


def test_a_script_and_the_programs_that_it_starts_keep_their_environment(tmp_path):
    script = CHILDREN.format(text=str(write_text(tmp_path)), out=str(tmp_path / "run"))
    found = subprocess.check_output([sys.executable, "-c", script], cwd=Path(tiny.__file__).parent)
    assert found.split() == [b"True", b"True"]


FUSED = {
    "exp": lambda m, x, y: m.exp(100 * x) + m.exp(x - y),
    "sigmoid": lambda m, x, y: y * (mx.sigmoid(30 * x) if m is mx else 1 / (1 + np.exp(-30 * x))),
    "roots": lambda m, x, y: m.sqrt(m.square(x) + 1) / y - m.log(y) + m.power(y, x),
    "waves": lambda m, x, y: m.sin(x) * m.cos(-y),
    "choices": lambda m, x, y: m.where((x < y) & (x >= -y), m.maximum(x, 0), m.minimum(x, y)),
    "an op that only MLX's header has": lambda m, x, y: m.tanh(x) * y,
}


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_kernels_built_with_the_small_header_match_numpy(name):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(3, 333)).astype("f4"), rng.uniform(0.5, 2, 333).astype("f4")
    x = np.where(np.abs(x - 0.88) < 0.02, 0, x)  # Like MLX's own, exp overflows a little early.
    x[0, :2] = np.nan, 0
    found = compiled(partial(FUSED[name], mx))(mx.array(x), mx.array(y))
    np.testing.assert_allclose(found, FUSED[name](np, x, y), rtol=2e-5, atol=2e-6)


def test_bfloat16_kernels_round_as_mlxs_own_ops_do():
    x, y = (mx.random.normal((500,), key=mx.random.key(n)).astype(mx.bfloat16) for n in (0, 1))

    def work(x, y):
        return (x * y + x) / (y * y + 1)

    assert mx.array_equal(compiled(work)(x, y), work(x, y))


QUANTIZED = """
import mlxgpt, exported
from mlxgpt.api.serve import quantized
model = quantized(exported.model("llama", width=32, heads=2, layers=1), 8)
fast = model.logits([1, 2])
with mlxgpt.as_written():
    assert abs(fast - model.logits([1, 2])).max() < 1e-4
"""


def test_quantised_products_are_right_when_another_blas_takes_mlxs_calls():
    other = next(Path(mx.__file__).parents[1].glob("mlx_cpu.libs/libblas*"))
    environment = os.environ | {"LD_PRELOAD": str(other), "MLX_DISABLE_COMPILE": "1"}
    command, folder = [sys.executable, "-c", QUANTIZED], Path(tiny.__file__).parent
    subprocess.run(command, cwd=folder, env=environment, check=True)


@pytest.mark.parametrize(("given", "expected"), [({}, 1000), ({"MLX_BFS_MAX_WIDTH": "7"}, 7)])
def test_lanes_get_a_wide_queue_after_mlx_has_evaluated_with_its_own(given, expected):
    script = """
import mlxgpt, mlx.core as mx
from mlxgpt.backend.kernels import launch
mx.set_default_device(mx.cpu)
mx.eval(mx.ones(3) + 1)
mx.async_eval = lambda *arrays: print(mx.config.get("MLX_BFS_MAX_WIDTH", -1))
launch(mx.ones(3))
"""
    found = subprocess.check_output([sys.executable, "-c", script], env=os.environ | given)
    assert int(found) == expected
