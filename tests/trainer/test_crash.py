"""What ends a run from outside or within: signals, kill -9, a full disk, a rival, and NaN."""

import resource
import shlex
import shutil
import signal
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
from small_runs import (
    PATIENCE,
    Listener,
    command,
    contents,
    copy,
    final_bits,
    process,
    refusal,
    report,
    steps_saved,
    train,
    unhurried,  # noqa: F401
    wait_for,
    write_text,
)

import mlxgpt
from mlxgpt import records
from mlxgpt.store import checkpoint as checkpoint_files
from mlxgpt.store.checkpoint import Checkpoint
from mlxgpt.store.run import Run
from mlxgpt.trainer.session import Session

FLAGS = [*tiny.FLAGS, "--dropout=0.2"]
SHORT = [*FLAGS, "--steps=9", "--save-every=1"]
ENDLESS = [*FLAGS, "--steps=1000000"]

# `mlxgpt`, but it signals itself just before the first file operation that matches a pattern.
DOOMED = """
import os, re, sys
number, pattern = int(sys.argv.pop(1)), re.compile(sys.argv.pop(1))
from mlxgpt.cli import main

def watch(event, details):
    global pattern
    if pattern and event.startswith(("open", "os.")) and pattern.match(f"{event} {details}"):
        pattern = None
        os.kill(os.getpid(), number)

sys.addaudithook(watch)
main()
"""
STAGING = r"checkpoints/\.partial-\w+"
DEATHS = [
    r"os.rename .*run\.json",  # before there is a run
    r"open .*tokens/held_out\.ids",  # while encoding
    r"os.mkdir .*" + STAGING,  # after the first step, with no checkpoint yet
    r"open .*" + STAGING + r"/tokenizer\.json",  # in the midst of the first save
    r"os.rename .*step-2'",  # with the second written, but not yet in place
    r"os.rename .*" + STAGING + r"/checkpoint\.json",  # the manifest half in place
    r"os.rename \('[^']*step-1'",  # between saving and pruning
    r"os.remove .*optimizer\.safetensors",  # in the midst of pruning
    r"os.rename .*step-9'",  # in the last save
]
pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The same run twice: `whole` in one session, and `stopped` at step 3."""
    folder = tmp_path_factory.mktemp("runs")
    text, options = write_text(folder), dict(steps=9, dropout=0.2)
    train(text, folder / "whole", **options)
    train(text, folder / "stopped", on_event=Listener(stop_at=3), save_every=3, **options)
    assert steps_saved(folder / "stopped") == [3]
    return SimpleNamespace(text=text, whole=folder / "whole", stopped=folder / "stopped")


def doomed(number, pattern, *arguments, **how):
    running = process(int(number), pattern, *arguments, program=("-c", DOOMED), **how)
    notes = running.communicate(timeout=PATIENCE)[1]
    assert "Traceback" not in notes
    return running.returncode, notes


def require_whole(run):
    for checkpoint in map(Checkpoint, Run(run).checkpoints()):
        for name in checkpoint.manifest.files:
            checkpoint.verified(name)


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_ends_as_if_it_never_was(runs, tmp_path):
    run, reached = tmp_path / "run", []
    for pattern in DEATHS:
        how = ["--resume"] if Run(run).exists() else [runs.text, *SHORT]
        status, notes = doomed(signal.SIGKILL, pattern, "train", "--out", run, *how)
        assert status == -signal.SIGKILL, (pattern, notes)
        assert not any(reached) or f"Continuing from step {reached[-1]}." in notes
        require_whole(run)
        reached.append(max(steps_saved(run), default=0))
    assert reached == [0, 0, 0, 0, 1, 1, 3, 4, 8]
    report("train", "--resume", "--out", run)
    assert final_bits(run) == final_bits(runs.whole) and not [*run.rglob(".partial-*")]


@pytest.mark.slow
def test_whatever_a_kill_could_leave_on_disk_can_be_resumed(runs, tmp_path, monkeypatch):
    """Copy the run before each of its file operations, as a kill there would have left it."""
    run, states, watching = tmp_path / "run", {}, [True]

    def watch(event, details):
        if watching and event in ("open", "os.rename", "os.mkdir", "os.remove", "os.rmdir"):
            watching.clear()  # Looking at the run is a file operation too.
            state = frozenset((path, path.stat().st_size) for path in run.rglob("*"))
            if run.exists() and state not in states:
                states[state] = shutil.copytree(run, tmp_path / f"states/{len(states)}/run")
            watching.append(True)

    sys.addaudithook(watch)
    try:
        train(runs.text, run, steps=3, dropout=0.2, save_every=1)
    finally:
        watching.clear()  # A hook cannot be removed.
    assert len(states) > 25
    monkeypatch.setattr(mlxgpt.LanguageModel, "generate", lambda *_, **how: "")  # half the time
    newest = [max(steps_saved(state), default=0) for state in states.values()]
    assert newest == sorted(newest) and set(newest) == {0, 1, 2, 3}
    for state in states.values():
        require_whole(state)
        if Run(state).exists():
            mlxgpt.train(out=state, resume=True)
            assert final_bits(state) == final_bits(run) and not [*state.rglob(".partial-*")]
        else:
            assert not train(runs.text, state, steps=3, on_event=Listener(stop_at=1)).finished


def test_a_second_trainer_is_refused_until_the_first_is_killed(runs, tmp_path):
    run = copy(runs.stopped, tmp_path)
    first = process("train", "--resume", "--out", run, "--steps=1000000", "--save-every=2")
    try:
        while steps_saved(run)[:1] <= [3] and first.poll() is None:
            time.sleep(0.05)
        assert "Another process is training" in refusal("train", "--resume", "--out", run)
        assert "Another process is training" in refusal("train", runs.text, *SHORT, "--out", run)
        assert report("sample", "--model", run, "--max-tokens=2")["step"] > 3
        assert first.poll() is None
    finally:
        first.kill()
        first.communicate()
    steps = steps_saved(run)[0] + 1
    assert report("train", "--resume", "--out", run, "--steps", steps)["step"] == steps


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_prints_the_command_that_resumes(runs, tmp_path, number):
    run = tmp_path / "it's 私の run"
    status, notes = doomed(
        number, "open.*metrics", "train", runs.text, *FLAGS, "--steps=9", "--out", run
    )
    assert status == 130 and "Stopped and saved at step 1" in notes
    program, *arguments = shlex.split(notes.splitlines()[-1])
    assert program == "mlxgpt" and command(*arguments).exit_code == 0
    assert final_bits(run) == final_bits(runs.whole)


@pytest.mark.slow
def test_under_nohup_a_run_outlives_its_terminal(runs, tmp_path):
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    arguments = ["train", runs.text, *FLAGS, "--steps=9", "--out", tmp_path / "run"]
    status, _ = doomed(signal.SIGHUP, "open.*metrics", *arguments, preexec_fn=nohup)
    assert status == 0 and steps_saved(tmp_path / "run")[0] == 9


def test_ctrl_c_within_a_save_lets_it_finish(runs, tmp_path):
    run, pattern = tmp_path / "run", r"os.rename .*step-2'"
    status, _ = doomed(signal.SIGINT, pattern, "train", runs.text, *SHORT, "--out", run)
    assert status == 130 and steps_saved(run) == [2, 1]
    require_whole(run)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_a_signal_while_tokenizing_leaves_nothing_behind(runs, tmp_path, number):
    run, pattern = tmp_path / "run", r"open .*train\.ids"
    status, _ = doomed(number, pattern, "train", runs.text, *SHORT, "--out", run)
    assert status != 0 and not run.exists()


@pytest.mark.slow
def test_a_kill_while_tokenizing_leaves_a_name_that_can_be_used_again(runs, tmp_path):
    run, pattern = tmp_path / "run", r"open .*held_out\.ids"
    doomed(signal.SIGKILL, pattern, "train", runs.text, *SHORT, "--seed=5", "--out", run)
    assert (run / "tokens/train.ids").exists()
    report("train", runs.text, *SHORT, "--out", run)
    assert final_bits(run) == final_bits(runs.whole)


@pytest.mark.parametrize("moved", ["a", "parent"])
@pytest.mark.slow
def test_training_follows_a_folder_that_is_moved(runs, tmp_path, moved):
    old = tmp_path / "parent/a"
    source, new = (old, tmp_path / "b") if moved == "a" else (old.parent, tmp_path / "b/a")

    def move(event):
        if isinstance(event, mlxgpt.Stepped) and event.step == 3:
            source.rename(tmp_path / "b")
            old.mkdir(parents=True)  # Somebody else takes the name.

    result = train(runs.text, old, steps=9, dropout=0.2, save_every=2, on_event=move)
    assert result.run.samefile(new) and result.best_checkpoint.is_dir() and not [*old.iterdir()]
    assert final_bits(new) == final_bits(runs.whole) and Run(new).history()[-1]["step"] == 9


@pytest.mark.parametrize("moment", [(checkpoint_files, "describe_file"), (records, "write_record")])
def test_a_move_in_the_midst_of_a_save_loses_nothing(runs, tmp_path, monkeypatch, moment):
    run, work = copy(runs.stopped, tmp_path), getattr(*moment)

    def moving(path, *rest):
        if ".partial-" in str(path) and run.exists():
            run.rename(tmp_path / "b")
        return work(path, *rest)

    monkeypatch.setattr(*moment, moving)
    report("train", "--resume", "--out", run)
    assert not run.exists() and final_bits(tmp_path / "b") == final_bits(runs.whole)


def test_a_move_to_another_disk_stops_the_run_and_the_copy_resumes(runs, tmp_path):
    def move(event):
        if isinstance(event, mlxgpt.Stepped) and event.step == 3:
            copy(tmp_path / "a", tmp_path)
            shutil.rmtree(tmp_path / "a")

    with pytest.raises(mlxgpt.MlxgptError, match="deleted or moved to another disk"):
        train(runs.text, tmp_path / "a", steps=9, dropout=0.2, save_every=2, on_event=move)
    assert not (tmp_path / "a").exists()
    report("train", "--resume", "--out", tmp_path / "copy")
    assert final_bits(tmp_path / "copy") == final_bits(runs.whole)


def test_a_closed_pipe_ends_the_run_with_a_save(runs, tmp_path):
    running = process("train", runs.text, *ENDLESS, "--out", tmp_path / "run")
    try:
        wait_for(running, "First loss")
        running.stderr.close()
        assert running.wait(PATIENCE) == 1
    finally:
        running.kill()
        running.stdout.close()
    assert steps_saved(tmp_path / "run")[0] > 1
    require_whole(tmp_path / "run")


def test_a_summary_that_nobody_reads_is_no_traceback(runs):
    with process("train", "--resume", "--out", runs.whole) as running:
        running.stdout.close()
        notes = running.stderr.read()
    assert "It finished" in notes and "Traceback" not in notes and "Error" not in notes


@contextmanager
def no_file_over(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_keeps_the_last_checkpoint(runs, tmp_path):
    run = copy(runs.stopped, tmp_path)
    before = contents(run / "checkpoints")
    largest = max(map(len, before.values()))
    for room in (0, 5000, largest - 1):
        with no_file_over(room):
            message = refusal("train", "--resume", "--out", run)
        assert "make room" in message.lower() and contents(run / "checkpoints") == before
    assert f"mlxgpt train --resume --out {run}" in message
    report("train", "--resume", "--out", run)
    assert final_bits(run) == final_bits(runs.whole)


def test_a_disk_that_is_full_from_the_start_leaves_the_name_free(runs, tmp_path):
    with no_file_over(5000):
        message = refusal("train", runs.text, *SHORT, "--out", tmp_path / "run")
    assert f"Cannot write {tmp_path}/run/checkpoints/step-1: File too large" in message
    report("train", runs.text, *SHORT, "--out", tmp_path / "run")
    assert final_bits(tmp_path / "run") == final_bits(runs.whole)


def test_a_nan_stops_the_run_at_once_and_names_the_step(runs, tmp_path, monkeypatch):
    asked, start = [], Session.train

    def poisoned(session):
        def batch_at(step):
            asked.append(step + 1)
            batch = job.batch_at(step)
            return batch | {"weights": batch["weights"] * np.float32("nan" if step == 5 else 1)}

        job = session.job
        session.job = replace(job, batch_at=batch_at)
        start(session)

    monkeypatch.setattr(Session, "train", poisoned)
    run = copy(runs.stopped, tmp_path)
    message = refusal("train", "--resume", "--out", run, "--save-every=4")
    assert "diverged at step 6" in message and "--learning-rate" in message
    assert f"last good checkpoint is {run}/checkpoints/step-4" in message
    assert max(asked) <= 7 and steps_saved(run) == [4, 3]
    assert np.isfinite(mlxgpt.load(run).logits([1, 2])).all()
    monkeypatch.setattr(Session, "train", start)
    notes = report(*shlex.split(message.partition("with one: mlxgpt")[2]))["notes"]
    rates = [Run(each).record().settings["learning_rate"] for each in (run, runs.whole)]
    assert rates[0] < rates[1] / 2 and f"is now {rates[0]}" in notes
    assert steps_saved(run)[0] == 9 and final_bits(run) != final_bits(runs.whole)


def test_weights_that_the_last_step_broke_are_not_saved(runs, tmp_path):
    flags = [*FLAGS, "--steps=1", "--learning-rate=1e30", "--out", tmp_path / "run"]
    message = refusal("train", runs.text, *flags)
    assert "diverged at step 1" in message and "checkpoint" not in message
    assert not steps_saved(tmp_path / "run")


@pytest.mark.parametrize("rate", ["1e6", "1e30"])
def test_after_divergence_the_advised_rate_trains_on_the_tokens_that_were_kept(
    runs, tmp_path, rate
):
    flags = [runs.text, *FLAGS, "--steps=9", "--out", tmp_path / "run"]
    message = refusal("train", *flags, f"--learning-rate={rate}")
    advice = message.partition("such as ")[2].strip(".\n").split()
    result = report("train", *flags, *advice)
    assert "Learning a vocabulary" not in result["notes"]
    assert final_bits(tmp_path / "run") == final_bits(runs.whole)


def test_a_run_that_failed_gives_up_its_name_to_other_settings_too(runs, tmp_path):
    flags = [runs.text, *FLAGS, "--steps=1", "--out", tmp_path / "run"]
    refusal("train", *flags, "--learning-rate=1e30")
    assert report("train", *flags, "--vocab-size=270")["vocab_size"] == 270
