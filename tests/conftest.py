"""Fixtures that every test may use."""

import json
import os
import signal
from pathlib import Path

import needs
import pytest

import mlxgpt  # noqa: F401  (it has to come before MLX)
from mlxgpt.data.dataset import read_corpus

# An M5 or an NVIDIA GPU would otherwise round its float32 products to about 11 bits.
os.environ["MLX_ENABLE_TF32"] = "0"

# A background job ignores Ctrl-C, and nohup a closed terminal. The processes that tests start
# would inherit that, but they do not inherit a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(scope="module")
def on_cpu():
    """Use the CPU, here and in child processes. A GPU adds up in another order each time."""
    import mlx.core as mx

    before = mx.default_device()
    mx.set_default_device(mx.cpu)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLXGPT_DEVICE", "cpu")
        yield
    mx.set_default_device(before)


@pytest.fixture(scope="session")
def data_file():
    """Find a file of real text, or skip the test."""

    def find(name):
        folder = os.environ.get("MLXGPT_DATA")
        if not folder or not (Path(folder) / name).is_file():
            needs.skip(f"needs {name} in the folder that MLXGPT_DATA names")
        return Path(folder) / name

    return find


@pytest.fixture
def corpus_of(tmp_path):
    def make(*texts):
        path = tmp_path / "text.jsonl"
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        return read_corpus([path])

    return make


@pytest.fixture
def with_speed(monkeypatch):
    """Make `auto` believe in a number of FLOP/s, however busy this machine is."""

    def believe(flops):
        monkeypatch.setattr("mlxgpt.jobs.pretrain_settings.usable_flops", lambda: 1e11)
        monkeypatch.setattr("mlxgpt.trainer.machine.Machine.measure_flops", lambda *_: flops)

    return believe


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on the tests' names, and an archive's bytes hold the time of day."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_modifyitems(items):
    if not os.environ.get("MLXGPT_TEST_ALL"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip("is slow: set MLXGPT_TEST_ALL=1"))
