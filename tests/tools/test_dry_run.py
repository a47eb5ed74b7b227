"""What is forecast against what happens: --dry-run, and the length of --preset auto."""

import json
from pathlib import Path
from types import SimpleNamespace

import mlx.core as mx
import pytest
import tiny
from small_runs import command, contents, refusal, report, write_text

import mlxgpt
from mlxgpt.config import TrainConfig
from mlxgpt.sizes import training_flops_per_token
from mlxgpt.store.run import Run
from mlxgpt.tools import dry_run
from mlxgpt.trainer import clock, machine, parallel
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.parallel import CompiledStep


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dry_run, "TIMED_SECONDS", 0.02)
    monkeypatch.setattr(dry_run, "matmul_peak", lambda precision: 1e15)


def test_a_dry_run_writes_nothing_and_forecasts_the_real_run(tmp_path):
    flags = [write_text(tmp_path), *tiny.FLAGS, "--vocab-size=5000", "--width=64", "--steps=3"]
    flags += ["--preset=mlp", "--window=3", "--out=run"]
    forecast = report("train", *flags, "--dry-run")
    assert [path.name for path in tmp_path.iterdir()] == ["text.txt"]
    real = report("train", *flags, "--save-every=1")
    assert "window 3" in forecast["notes"] and forecast["steps"] == real["step"]
    for name in ("parameters", "vocab_size", "forecast_memory"):
        assert forecast[name] == real[name]
    assert "Leave out --dry-run" in command("train", *flags, "--dry-run").stdout


def test_the_disk_forecast_is_the_most_that_a_run_holds(tmp_path, monkeypatch):
    """The best and the last scored checkpoints are both older than the newest two."""
    flags = [write_text(tmp_path), *tiny.FLAGS, "--width=64", "--steps=8"]
    forecast, sizes, prune = report("train", *flags, "--dry-run"), [], Run.prune
    reasons = {1: "evaluate", 2: "evaluate", 8: "end"}
    monkeypatch.setattr(clock.Clock, "reason_to_pause", lambda _, n, done: reasons.get(n, "save"))

    def measured(run, keep):
        sizes.append(sum(map(len, contents(run.folder).values())))
        prune(run, keep)

    monkeypatch.setattr(Run, "prune", measured)
    report("train", *flags, "--learning-rate=3")  # so that step 2 is worse than step 1
    assert forecast["disk"] == pytest.approx(max(sizes), rel=0.03)


def test_a_dry_run_takes_no_step_of_a_model_that_is_slow_here(tmp_path, monkeypatch):
    monkeypatch.setattr(dry_run, "matmul_peak", lambda precision: 1e10)
    monkeypatch.setattr(CompiledStep, "__call__", None)
    text = write_text(tmp_path, tiny.text(900))
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    found = report("train", text, "--preset=gpt2", "--optimizer=adamw", "--memory=64", "--dry-run")
    assert "estimated from a matrix product" in found["notes"]
    assert mx.get_peak_memory() < before + 1e6
    flops = 6 * (found["parameters"] - 1024 * 768) + 12 * 12 * 1024 * 768
    assert found["tokens_per_second"] == pytest.approx(0.8 * 1e10 / flops)


def test_a_dry_run_refuses_what_the_run_would(tmp_path):
    assert "at least 13" in refusal("train", write_text(tmp_path, "x"), *tiny.FLAGS, "--dry-run")
    assert command("train", "--dry-run", "--resume").exit_code == 2
    with pytest.raises(mlxgpt.MlxgptError, match=r"Call mlxgpt\.dry_run"):
        mlxgpt.train(dry_run=True)


@pytest.fixture
def now(monkeypatch):
    """A clock that only training moves: 0.1 s for each row, and 0.5 s for each update."""
    now = SimpleNamespace(seconds=0.0)
    fake = SimpleNamespace(monotonic=lambda: now.seconds, perf_counter=lambda: now.seconds)
    for module in (clock, dry_run, machine):
        monkeypatch.setattr(module, "time", fake)
    monkeypatch.setattr(Machine, "of", lambda world, memory: Machine(started=0))

    monkeypatch.setattr(parallel, "compiled", lambda function, **state: function)

    def work(batch, fixed):
        now.seconds += 0.1 * len(batch["inputs"]) + fixed
        return mx.array(1.0), mx.array(1.0)

    def score(batches):
        now.seconds += 0.1 / 3 * sum(len(batch["inputs"]) for batch in batches)
        return 1.0, 1.0

    monkeypatch.setattr("mlxgpt.jobs.text.scorer", lambda *_: score)
    monkeypatch.setattr(CompiledStep, "__call__", lambda self, batch, rate: work(batch, 0.5))
    monkeypatch.setattr(CompiledStep, "sums", lambda self, batch: work(batch, 0))
    return now


@pytest.mark.parametrize("length", [dict(steps=40), dict(minutes=2), dict(steps=99, minutes=1)])
@pytest.mark.slow
def test_the_time_of_whole_batches_is_forecast_from_a_few_rows(tmp_path, monkeypatch, now, length):
    monkeypatch.setattr(dry_run, "usable_flops", lambda: 1)  # too slow to time a whole batch
    options = tiny.OPTIONS | length | dict(batch_size=25, held_out=0)
    forecast = mlxgpt.dry_run(write_text(tmp_path), **options)
    assert now.seconds < 3 and forecast.tokens_per_second == pytest.approx(25 * 12 / 3)
    now.seconds = 0
    result = mlxgpt.train(tmp_path / "text.txt", **options)
    assert forecast.seconds == pytest.approx(now.seconds, rel=0.06)
    assert forecast.steps == pytest.approx(result.step, abs=2)


@pytest.mark.parametrize(("flags", "minutes"), [([], 5), (["--minutes=2"], 2)])
@pytest.mark.parametrize("flops", [1e5, 3e6])
@pytest.mark.slow
def test_auto_ends_when_it_said_however_wrongly_it_guessed_the_speed(
    tmp_path, with_speed, now, flags, minutes, flops
):
    with_speed(flops)
    text = write_text(tmp_path, tiny.text(400))
    result = report("train", text, "--preset=auto", *tiny.FLAGS, "--batch-size=30", *flags)
    assert f"{minutes} minutes" in result["notes"]
    assert now.seconds == pytest.approx(60 * minutes, rel=0.04)


def test_auto_stops_sooner_when_the_text_is_used_up_and_says_so(tmp_path, with_speed, now):
    with_speed(1e12)
    flags = [*tiny.FLAGS, "--batch-size=100", "--minutes=60"]
    result = report("train", write_text(tmp_path), "--preset=auto", *flags)
    settings = json.loads(Path(result["run"], "run.json").read_text())["settings"]
    assert "may end sooner" in result["notes"] and now.seconds < 600
    assert result["step"] == settings["steps"] and settings["minutes"] == 60


def test_auto_goes_by_the_speed_of_real_steps_and_not_of_a_matrix_product(now):
    config, training = tiny.config("modern"), TrainConfig(batch_size=5)
    flops = Machine().measure_flops(config, training, seconds=3)
    assert flops == pytest.approx(5 * config.context * training_flops_per_token(config) / 1.0)
