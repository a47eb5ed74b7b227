"""Training on this machine's own device, and what is done for a Mac's, on a stand-in for one."""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest
import tiny
from small_runs import Listener, as_a_user, ended, train, write_text

import mlxgpt
from mlxgpt import reference
from mlxgpt.backend import device
from mlxgpt.model.build import weights_of

WORKING_SET = 5_726_633_984  # what Metal recommends on an 8 GB Mac


def test_the_default_device_trains_and_resumes_to_the_same_losses_up_to_rounding(tmp_path):
    """A GPU adds up in any order, so its runs agree closely but not bit for bit."""
    text, options, whole, rest = write_text(tmp_path), dict(steps=30), Listener(), Listener()
    train(text, tmp_path / "whole", on_event=whole, **options)
    train(text, tmp_path / "parts", on_event=Listener(stop_at=14), **options)
    mlxgpt.train(out=tmp_path / "parts", resume=True, on_event=rest)
    assert rest.losses == pytest.approx({n: whole.losses[n] for n in range(16, 31)}, abs=5e-3)
    assert whole.losses[30] < whole.losses[1] - 0.1
    model, ids = mlxgpt.load(tmp_path / "parts"), [5, 270, 33, 9]
    weights = {name: np.array(w, np.float64) for name, w in weights_of(model.network).items()}
    expected = reference.logits(weights, model.config, ids)
    np.testing.assert_allclose(model.logits(ids), expected, atol=1e-3)


def test_the_callers_limits_and_random_numbers_outlast_training_and_loading(tmp_path):
    mx.random.seed(2**40 + 7)
    expected = [mx.random.uniform().item() for _ in range(2)]
    mx.random.seed(2**40 + 7)
    before = mx.set_memory_limit(3_000_000_001), mx.set_cache_limit(5_000_003)
    first = mx.random.uniform().item()
    mlxgpt.load(train(write_text(tmp_path), tmp_path / "run", steps=2).run)
    after = mx.set_memory_limit(before[0]), mx.set_cache_limit(before[1])
    assert after == (3_000_000_001, 5_000_003)
    assert [first, mx.random.uniform().item()] == expected


@pytest.fixture
def mac(monkeypatch):
    info = {"device_name": "Apple M2", "max_recommended_working_set_size": WORKING_SET}
    limits = {"memory": 1, "cache": 2, "wired": 3}

    def setter(kind):
        def set_limit(limit):
            before, limits[kind] = limits[kind], limit
            return before

        return set_limit

    monkeypatch.setattr(mx, "device_info", lambda: info)
    monkeypatch.setattr(mx.metal, "is_available", lambda: True)
    monkeypatch.setattr(device, "on_gpu", lambda: True)
    for kind in limits:
        monkeypatch.setattr(mx, f"set_{kind}_limit", setter(kind))
    return SimpleNamespace(info=info, limits=limits)


@pytest.mark.parametrize(("asked", "wired"), [("", 3), ("0", 3), ("1", WORKING_SET)])
def test_memory_is_wired_only_on_request_and_limits_are_put_back(mac, monkeypatch, asked, wired):
    monkeypatch.setenv("MLXGPT_WIRED", asked)
    assert device.memory_budget() == WORKING_SET
    with pytest.raises(KeyboardInterrupt), device.memory_limits(7e9, 3e8, roomy=True):
        assert mac.limits == {"memory": 7e9, "cache": 3e8, "wired": wired}
        raise KeyboardInterrupt
    assert mac.limits == {"memory": 1, "cache": 2, "wired": 3}


@pytest.mark.parametrize("chip", ["M1", "M2 Max", "M3", "M4 Pro", "M10"])
def test_only_m1_and_m2_are_warned_of_bfloat16(mac, chip):
    mac.info["device_name"] = f"Apple {chip}"
    assert device.speed_warnings("float32") == []
    assert len(device.speed_warnings("bfloat16")) == (chip in ("M1", "M2 Max"))


def test_a_mac_is_kept_awake_for_as_long_as_it_trains(tmp_path, monkeypatch):
    log, seen = tmp_path / "log", []
    (tmp_path / "caffeinate").write_text(f"#!/bin/sh\necho $$ $@ > '{log}'\nexec sleep 600\n")
    (tmp_path / "caffeinate").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(device, "sys", SimpleNamespace(platform="darwin"))

    def look(event):
        if isinstance(event, mlxgpt.Stepped):
            deadline = time.monotonic() + 60
            while not (log.exists() and log.read_text()) and time.monotonic() < deadline:
                time.sleep(0.01)
            seen[:] = log.read_text().split()
            os.kill(int(seen[0]), 0)

    train(write_text(tmp_path), tmp_path / "run", steps=2, on_event=look)
    assert seen[1:] == ["-i", "-w", str(os.getpid())]
    with pytest.raises(ProcessLookupError):
        os.kill(int(seen[0]), 0)


def test_an_unknown_failure_is_not_explained_away():
    assert device.advice_for("[matmul] Last dimension of first input must match") is None


def test_an_unknown_device_is_refused():
    result = ended("check", env=os.environ | {"MLXGPT_DEVICE": "npu"})
    assert result.status == 1 and "MLXGPT_DEVICE is 'npu'" in result.errors


def test_a_folder_on_the_path_need_not_be_readable(tmp_path):
    (tmp_path / "locked").mkdir(mode=0)
    environment = os.environ | {"PATH": f"{tmp_path}/locked{os.pathsep}{os.environ['PATH']}"}
    flags = [write_text(tmp_path), *tiny.FLAGS, "--steps=1", "--out", tmp_path / "run"]
    result = ended("train", *flags, env=environment, preexec_fn=as_a_user)
    assert result.status == 0 and "slower" not in result.errors


WITHOUT_MLX = """
import platform, sys
sys.modules["mlx"] = None
if sys.argv.pop(1) == "intel":
    import click, numpy
    sys.platform, platform.machine = "darwin", lambda: "x86_64"
from mlxgpt.cli import main
main()
"""
NEED_MLX = ["sample", "train", "tokenizer encode a --model=b", "eval", "check", "explore"]


@pytest.mark.parametrize(
    ("python", "words"), [("other", "sample"), *(("intel", words) for words in NEED_MLX)]
)
def test_without_mlx_the_cause_and_the_remedy_are_named(tmp_path, python, words):
    result = ended(python, *words.split(), program=("-c", WITHOUT_MLX), cwd=tmp_path)
    remedy = "built for Intel" if python == "intel" else f"{sys.executable} -m pip install"
    assert result.status == 1 and "MLX cannot be imported" in result.errors
    assert remedy in result.errors and not [*Path(tmp_path).iterdir()]
