"""Stopping, resuming and extending a run, and what is refused on the way."""

import os
import random
import shlex
import shutil
import signal
from types import SimpleNamespace

import pytest
import tiny
from small_runs import (
    TEXT,
    Listener,
    command,
    contents,
    copy,
    final_bits,
    forged,
    refusal,
    report,
    steps_saved,
    train,
    unhurried,  # noqa: F401
    write_text,
)

import mlxgpt
from mlxgpt.store.run import Run
from mlxgpt.trainer import interrupts
from mlxgpt.trainer.events import Note, Stepped

OPTIONS = dict(steps=12, dropout=0.2, save_every=3)
pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The same run twice: `whole` in one session, and `stopped` at step 8."""
    folder = tmp_path_factory.mktemp("runs")
    text, heard = write_text(folder), Listener()
    train(text, folder / "whole", on_event=heard, **OPTIONS)
    train(text, folder / "stopped", on_event=Listener(stop_at=7), **OPTIONS)
    assert steps_saved(folder / "stopped") == [8, 6]
    return SimpleNamespace(
        text=text, whole=folder / "whole", stopped=folder / "stopped", losses=heard.losses
    )


def test_every_loss_weight_and_moment_is_the_same_after_three_stops(runs, tmp_path):
    out, sessions = tmp_path / "run", [Listener(stop_at=step) for step in (1, 4, 10, None)]
    results = [train(runs.text, out, on_event=sessions[0], **OPTIONS)]
    results += [mlxgpt.train(out=out, resume=True, on_event=heard) for heard in sessions[1:]]
    # When a step is reported the next is under way, and that one is finished too.
    assert [result.step for result in results] == [2, 5, 11, 12]
    assert [result.finished for result in results] == [False, False, False, True]
    assert [pair for heard in sessions for pair in heard.losses.items()] == [*runs.losses.items()]
    assert final_bits(out) == final_bits(runs.whole)
    assert (results[-1].tokens_seen, results[-1].initial_loss) == (12 * 4 * 12, runs.losses[1])


def test_adamw_resumes_bit_for_bit_too(runs, tmp_path):
    options = dict(steps=6, optimizer="adamw")
    train(runs.text, tmp_path / "whole", **options)
    train(runs.text, tmp_path / "parts", on_event=Listener(stop_at=2), **options)
    mlxgpt.train(out=tmp_path / "parts", resume=True)
    assert final_bits(tmp_path / "parts") == final_bits(tmp_path / "whole")


def test_the_first_command_may_be_repeated_with_resume(runs, tmp_path):
    run = copy(runs.stopped, tmp_path)
    report("train", runs.text, *tiny.FLAGS, "--steps=12", "--dropout=.2", "--out", run, "--resume")
    assert final_bits(run) == final_bits(runs.whole)


def test_a_finished_run_is_left_alone_or_extended(runs, tmp_path):
    run = copy(runs.whole, tmp_path)
    before = contents(run)
    again = report("train", "--resume", "--out", run)
    assert "a larger total for --steps or --minutes" in again["notes"] and contents(run) == before
    assert "Give a larger --steps" in refusal("train", "--resume", "--out", run, "--steps=11")
    stopped = mlxgpt.train(out=run, resume=True, steps=30, on_event=Listener(stop_at=13))
    assert stopped.best_checkpoint.name == "step-12"  # nothing shows that step 14 is better
    longer = report("train", "--resume", "--out", run)  # The new length is remembered.
    assert (longer["step"], longer["tokens_seen"]) == (30, 30 * 4 * 12)
    assert longer["loss"] < again["loss"]


def test_a_run_cannot_be_cut_to_where_it_stands(runs, tmp_path):
    run = copy(runs.stopped, tmp_path)
    assert "at step 8 already" in refusal("train", "--resume", "--out", run, "--steps=8")
    assert contents(run) == contents(runs.stopped)


@pytest.mark.parametrize("option", ["--seed=1", "--batch-size=5", "--width=32", "--held-out=0.2"])
def test_other_settings_are_refused(runs, tmp_path, option):
    run = copy(runs.stopped, tmp_path)
    message = refusal("train", "--resume", "--out", run, option)
    assert option[2:].partition("=")[0] in message and "Leave that option out" in message
    assert contents(run) == contents(runs.stopped)


def test_changed_text_is_refused_and_moved_or_deleted_text_is_not(runs, tmp_path):
    text, run = write_text(tmp_path), tmp_path / "run"
    train(text, run, on_event=Listener(stop_at=2), **OPTIONS)
    before = contents(run)
    text.write_text(TEXT.replace("king", "kind", 1))
    assert "has changed" in (message := refusal("train", "--resume", "--out", run))
    assert "Restore it" in message and "finetune" in message and contents(run) == before
    text.unlink()
    moved = copy(run, tmp_path)
    report("train", "--resume", "--out", run)
    report("train", runs.text, "--resume", "--out", moved)
    assert final_bits(run) == final_bits(moved) == final_bits(runs.whole)


def test_a_setting_that_is_newer_than_the_run_takes_its_default(runs, tmp_path):
    run = copy(runs.stopped, tmp_path)
    with forged(run / "run.json") as record:
        del record["settings"]["precision"], record["settings"]["classes"]
    result = report("train", "--resume", "--out", run, "--precision=float32")
    assert "Continuing from step 8" in result["notes"]
    assert final_bits(run) == final_bits(runs.whole)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-1])


def swap_with_older(path):
    shutil.copyfile(path.parent.with_name("step-6") / path.name, path)


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("model.safetensors", truncate),
        ("optimizer.safetensors", swap_with_older),
        ("tokenizer.json", os.unlink),
        ("checkpoint.json", lambda path: path.write_bytes(b"")),
    ],
)
def test_a_damaged_checkpoint_is_passed_over_and_kept(runs, tmp_path, name, harm):
    run = copy(runs.stopped, tmp_path)
    harm(run / "checkpoints/step-8" / name)
    notes = report("train", "--resume", "--out", run)["notes"]
    assert f"step-8/{name}" in notes and "Falling back to step-6" in notes
    assert final_bits(run) == final_bits(runs.whole)
    assert (run / "checkpoints/damaged-1-step-8").is_dir()


def test_checkpoints_of_another_run_or_step_are_passed_over(runs, tmp_path):
    run = copy(runs.stopped, tmp_path)
    shutil.copytree(runs.whole / "checkpoints/step-12", run / "checkpoints/step-12")
    shutil.copytree(run / "checkpoints/step-6", run / "checkpoints/step-9")
    notes = report("train", "--resume", "--out", run)["notes"]
    assert "step-12 belongs to another run" in notes and "step-9 holds step 6" in notes
    assert "Continuing from step 8" in notes and final_bits(run) == final_bits(runs.whole)


def test_with_every_checkpoint_damaged_nothing_is_touched(runs, tmp_path):
    run = copy(runs.stopped, tmp_path)
    for path in run.glob("checkpoints/*/model.safetensors"):
        truncate(path)
    before = contents(run)
    assert "step-6/model.safetensors is damaged" in refusal("train", "--resume", "--out", run)
    assert contents(run) == before


@pytest.mark.parametrize(
    ("name", "part", "change"),
    [
        ("run.json", "settings", {"layers": 10**9}),
        ("run.json", "settings", {"files": [7]}),
        ("run.json", "settings", {"held_out": "much"}),
        ("checkpoints/step-8/checkpoint.json", "progress", {"seconds": "many"}),
        ("checkpoints/step-8/checkpoint.json", "config", {"heads": 4}),
    ],
)
def test_a_forged_record_is_named(runs, tmp_path, name, part, change):
    run = copy(runs.stopped, tmp_path)
    shutil.rmtree(run / "checkpoints/step-6")
    with forged(run / name) as record:
        record[part] |= change
    assert name in refusal("train", "--resume", "--out", run)


def test_any_forged_setting_resumes_or_gives_a_clear_error(runs, tmp_path):
    rng, run = random.Random(0), copy(runs.whole, tmp_path)
    whole, refused = (run / "run.json").read_text(), 0
    values = [None, True, -1, 10**29, 10**400, float("nan"), "", "\0", "\ud800", [], ["\0"], {}]
    for _ in range(70):
        (run / "run.json").write_text(whole)
        with forged(run / "run.json") as record:
            table = record["settings"] if rng.random() < 0.9 else record
            name = rng.choice(sorted(table.keys() - {"steps"}))  # More would be trained.
            table[name] = rng.choice(values)
        result = command("train", "--resume", "--out", run)
        assert result.exit_code == 0 or "Error: " in result.stderr
        refused += result.exit_code
    assert 40 < refused < 70


def test_nothing_that_exists_is_overwritten(runs, tmp_path):
    run, notes = copy(runs.stopped, tmp_path), tmp_path / "notes"
    notes.mkdir()
    (notes / ".partial-thesis").write_text("mine")
    before = contents(tmp_path)
    start = ("train", runs.text, *tiny.FLAGS, "--out")
    assert f"mlxgpt train --resume --out {run}" in refusal(*start, run)
    assert "never overwritten" in refusal(*start, notes)
    assert "choose another place with --out" in refusal(*start, notes / ".partial-thesis")
    assert "no run to resume" in refusal(*start, notes, "--resume")
    assert contents(tmp_path) == before


def test_a_listener_that_fails_costs_no_steps(runs, tmp_path):
    def fail(event):
        if isinstance(event, Stepped) and event.step == 7:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        train(runs.text, tmp_path / "run", on_event=fail, **OPTIONS)
    assert final_bits(tmp_path / "run") == final_bits(runs.stopped)


def test_ctrl_c_is_answered_at_once_but_never_in_the_midst_of_a_line():
    def hear(event):
        if event == "a line":
            signal.raise_signal(signal.SIGINT)
        heard.append(event)

    heard, idle = [], interrupts.Listener(hear)
    with interrupts.stop_requests(idle.ask_to_stop):
        signal.raise_signal(signal.SIGTERM)
    assert idle.wants_stop and heard == [Note(interrupts.STOPPING)]
    heard, busy = [], interrupts.Listener(hear)
    with interrupts.stop_requests(busy.ask_to_stop):
        busy("a line")
    assert busy.wants_stop and heard == ["a line"]


def test_only_a_later_ctrl_c_quits_without_saving(runs, tmp_path, monkeypatch):
    def press_twice(event):
        heard(event)
        if isinstance(event, Stepped) and event.step == 4:
            os.kill(os.getpid(), signal.SIGINT)

    heard, handler = Listener(stop_at=4), signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(interrupts, "ECHO_SECONDS", 3600)
    assert train(runs.text, tmp_path / "echo", on_event=press_twice, **OPTIONS).step == 5
    monkeypatch.setattr(interrupts, "ECHO_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        train(runs.text, tmp_path / "my run", on_event=press_twice, **OPTIONS)
    assert steps_saved(tmp_path / "my run") == [3] and signal.getsignal(signal.SIGINT) is handler
    advice = heard.notes.partition("Stopped without saving")[2].partition("with: mlxgpt")[2]
    assert command(*shlex.split(advice)).exit_code == 0
    assert final_bits(tmp_path / "my run") == final_bits(runs.whole)


def test_the_log_has_each_step_once_after_a_fall_back(runs, tmp_path):
    run = copy(runs.whole, tmp_path)
    shutil.rmtree(run / "checkpoints/step-12")
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 13, "train_lo')
    report("train", "--resume", "--out", run)
    steps = [[entry["step"] for entry in Run(each).history()] for each in (run, runs.whole)]
    assert steps[0] == steps[1] and steps[0][:2] == [0, 1]
