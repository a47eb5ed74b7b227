"""Data parallelism, with real processes on 127.0.0.1."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest
import tiny
from small_runs import PATIENCE, TEXT, process, refusal, report, steps_saved, write_text

from mlxgpt.cli.workers import free_ports
from mlxgpt.store.run import Run

pytestmark = pytest.mark.usefixtures("on_cpu")

# Five rows do not divide among the ranks.
FLAGS = [*tiny.FLAGS, "--batch-size=5", "--dropout=0.2", "--learning-rate=0.02"]
ENDLESS = [*FLAGS, "--steps=100000", "--save-every=2"]


@pytest.fixture
def start(tmp_path):
    """Start `mlxgpt train`, and see to it that the process does not outlive the test."""
    with ExitStack() as stack:

        def started(*flags, **how):
            running = stack.enter_context(process("train", *flags, **{"cwd": tmp_path} | how))
            stack.callback(running.kill)
            return running

        yield started


@pytest.fixture
def machines(tmp_path, start):
    """Ranks as mlx.launch starts them, each in its own folder with its own copy of the text."""

    def launch(*flags, texts=(TEXT, TEXT), extra=((), ())):
        hosts = tmp_path / "hosts.json"
        hosts.write_text(json.dumps([[f"127.0.0.1:{port}"] for port in free_ports(len(texts))]))
        ranks = []
        for rank, text in enumerate(texts):
            (folder := tmp_path / f"machine-{rank}").mkdir(exist_ok=True)
            write_text(folder, text)
            named = dict(MLX_RANK=str(rank), MLX_HOSTFILE=str(hosts), OPENBLAS_NUM_THREADS="1")
            options = dict(cwd=folder, env=os.environ | named | {"TMPDIR": str(tmp_path)})
            ranks.append(start("text.txt", "--out=run", *flags, *extra[rank], **options))
        return ranks

    return launch


def ending(running):
    out, errors = running.communicate(timeout=PATIENCE)
    assert "Traceback" not in errors, errors
    return SimpleNamespace(status=running.returncode, out=out, errors=errors)


def wait_for_a_checkpoint(folder, running):
    while not Run(folder).checkpoints():
        assert running.poll() is None, ending(running)
        time.sleep(0.02)


def require_same_weights(folder, other):
    files = [Run(run).checkpoints()[0] / "model.safetensors" for run in (folder, other)]
    found, expected = (mx.load(str(file)) for file in files)
    for name, weight in expected.items():
        np.testing.assert_allclose(found[name], weight, atol=2e-4, err_msg=name)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return report("train", write_text(folder), *FLAGS, "--steps=8", "--out", folder / "run")


def test_two_machines_match_one_process_and_only_the_first_writes_or_prints(
    machines, alone, tmp_path
):
    first, second = map(ending, machines(*FLAGS, "--steps=8", "--json"))
    assert (first.status, second.status, second.out, second.errors) == (0, 0, "", "")
    assert [path.name for path in (tmp_path / "machine-1").iterdir()] == ["text.txt"]
    assert not [*tmp_path.glob("tmp*")] and "rank 0 of 2" in first.errors
    for name in ("initial_loss", "loss", "train_loss", "tokens", "tokens_seen", "bits_per_byte"):
        assert json.loads(first.out)[name] == pytest.approx(alone[name], rel=1e-5), name
    require_same_weights(tmp_path / "machine-0/run", Path(alone["run"]))


@pytest.mark.slow
def test_ctrl_c_stops_all_workers_and_another_number_goes_on(start, tmp_path):
    text, run = write_text(tmp_path), tmp_path / "run"
    running = start(text, *ENDLESS, "--workers=2", "--out=run", start_new_session=True)
    wait_for_a_checkpoint(run, running)
    os.killpg(running.pid, signal.SIGINT)
    stopped = ending(running)
    assert stopped.status == 130 and "Error" not in stopped.errors
    assert stopped.errors.count("mlxgpt train --resume --out run") == 1

    steps = f"--steps={steps_saved(run)[0] + 4}"
    copy = shutil.copytree(run, tmp_path / "copy")
    three = ending(start("--resume", "--out=run", steps, "--workers=3", "--json"))
    one = report("train", "--resume", "--out", copy, steps)
    assert three.status == 0 and json.loads(three.out)["loss"] == pytest.approx(one["loss"], 1e-5)
    require_same_weights(run, copy)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        (dict(texts=(TEXT, TEXT.replace("king", "kind"))), "differs from rank 0 in its text."),
        (dict(extra=((), ["--seed=1"])), "differs from rank 0 in its seed."),
        (dict(texts=(TEXT, "")), "Rank 1: "),
    ],
    ids=["text", "option", "failure"],
)
@pytest.mark.slow
def test_ranks_that_differ_all_fail_and_the_first_says_why(machines, tmp_path, how, words):
    first, second = map(ending, machines(*FLAGS, **how))
    assert (first.status, second.status, second.errors) == (1, 1, "")
    assert words in first.errors and not (tmp_path / "machine-0/run").exists()


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.slow
def test_when_a_rank_dies_the_other_ends_with_a_message_and_the_run_resumes(
    machines, tmp_path, victim
):
    ranks, run = machines(*ENDLESS), tmp_path / "machine-0/run"
    wait_for_a_checkpoint(run, ranks[0])
    ranks[victim].kill()
    survivor = ending(ranks[1 - victim])
    assert survivor.status == 1 and "lost its connection" in survivor.errors
    steps = steps_saved(run)[0] + 1
    assert report("train", "--resume", "--out", run, "--steps", steps)["step"] == steps


@pytest.mark.slow
def test_a_signal_to_any_rank_stops_all_at_one_step(machines, tmp_path):
    ranks = machines(*ENDLESS)
    wait_for_a_checkpoint(tmp_path / "machine-0/run", ranks[0])
    ranks[1].terminate()
    first, second = map(ending, ranks)
    assert (first.status, second.status, second.errors) == (130, 0, "")
    assert f"saved at step {steps_saved(tmp_path / 'machine-0/run')[0]:,}" in first.errors


@pytest.mark.slow
def test_rank_0s_clock_ends_a_timed_run_for_all(machines):
    first, second = map(ending, machines(*FLAGS, "--minutes=0.03", "--json"))
    assert (first.status, second.status) == (0, 0) and json.loads(first.out)["finished"]


@pytest.mark.slow
def test_a_failed_save_ends_every_rank(machines, tmp_path):
    ranks, run = machines(*ENDLESS), tmp_path / "machine-0/run"
    wait_for_a_checkpoint(run, ranks[0])
    while not (run / "checkpoints").is_file():  # Nothing can be saved below a file.
        shutil.rmtree(run / "checkpoints", ignore_errors=True)
        with suppress(OSError):
            (run / "checkpoints").write_text("")
    first, second = map(ending, ranks)
    assert (first.status, second.status, second.errors) == (1, 1, "")
    assert "Error: " in first.errors and "lost its connection" not in first.errors


def test_workers_end_with_their_launcher_and_free_the_run(start, tmp_path):
    running = start(write_text(tmp_path), *ENDLESS, "--workers=2", "--out=run")
    wait_for_a_checkpoint(tmp_path / "run", running)
    running.kill()
    ending(running)  # The ranks hold its pipes open for as long as they live.
    with Run(tmp_path / "run").locked():
        assert steps_saved(tmp_path / "run")


def test_a_worker_that_is_killed_fails_the_command(start, tmp_path):
    running = start(write_text(tmp_path), *ENDLESS, "--workers=2", "--out=run")
    wait_for_a_checkpoint(tmp_path / "run", running)
    listing = subprocess.check_output(["ps", "-A", "-o", "ppid=", "-o", "pid="], text=True)
    pairs = (map(int, line.split()) for line in listing.splitlines())
    os.kill(min(child for parent, child in pairs if parent == running.pid), signal.SIGKILL)
    ended = ending(running)
    assert ended.status == 1 and "--resume" in ended.errors


@pytest.mark.slow
def test_mlx_launch_starts_the_ranks(alone, tmp_path):
    hosts = ["--hosts=127.0.0.1", "-n2", "--backend=ring", f"--starting-port={two_free_ports()}"]
    command = [Path(sys.executable).with_name("mlx.launch"), *hosts, "--", sys.executable]
    command += ["-m", "mlxgpt", "train", write_text(tmp_path), *FLAGS, "--steps=8", "--json"]
    reading, writing = os.pipe()  # The launcher spins on an input that has ended.
    with os.fdopen(reading) as silent, os.fdopen(writing, "w"):
        how = dict(cwd=tmp_path, stdin=silent, capture_output=True, text=True, timeout=PATIENCE)
        ended = subprocess.run(command, **how)
    assert "rank 0 of 2" in ended.stderr and "WARN" not in ended.stderr
    assert json.loads(ended.stdout)["loss"] == pytest.approx(alone["loss"], rel=1e-5)


def two_free_ports():
    """The first of two in a row."""
    while True:
        [port] = free_ports(1)
        with suppress(OSError, OverflowError), socket.create_server(("127.0.0.1", port + 1)):
            return port


@pytest.mark.slow
def test_a_dry_run_times_the_ranks_together(start, tmp_path):
    ended = ending(start(write_text(tmp_path), *FLAGS, "--workers=2", "--dry-run", "--json"))
    assert ended.status == 0 and json.loads(ended.out)["micro_batch"] == 3


@pytest.mark.parametrize(
    ("flag", "words"), [("-", "standard input"), ("--batch-size=1", "cannot share a batch of 1")]
)
@pytest.mark.slow
def test_what_workers_cannot_share_is_refused_once(start, flag, words):
    ended = ending(start(flag, "--workers=2"))
    assert ended.status == 1 and ended.errors.count("Error") == 1 and words in ended.errors


def test_a_launched_rank_refuses_to_start_workers(monkeypatch):
    monkeypatch.setenv("MLX_RANK", "0")
    assert "Leave out --workers" in refusal("train", "--workers=2")
