"""What a run will need: the memory plan, refusals, --dry-run and --preset auto."""

import json
import random
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import mlx.core as mx
import pytest
import tiny
from small_runs import command, contents, refusal, report, write_text

import mlxgpt
from mlxgpt import forecast
from mlxgpt.config import TrainConfig
from mlxgpt.model.build import new_model, weights_of
from mlxgpt.presets import PRESETS
from mlxgpt.store.run import Run
from mlxgpt.training.optimizer import Optimizer
from mlxgpt.training.step import Step
from mlxgpt.workflows import clock, dry_run, job, pretrain_settings


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dry_run, "TIMED_SECONDS", 0.02)
    monkeypatch.setattr(dry_run, "matmul_peak", lambda precision: 1e15)


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
@pytest.mark.parametrize("family", ["mini", "gpt1", "gpt2", "modern", "transformer", "mlp"])
def test_a_checkpoints_size_is_that_of_the_real_arrays(family, optimizer):
    config = tiny.config(family, window=3 * (family == "mlp"), width=96, mlp_width=200)
    training, weights = TrainConfig(optimizer=optimizer), weights_of(new_model(config))
    arrays = [*weights.values(), *Optimizer(weights, training).saved().values()]
    real = sum(array.nbytes for array in arrays)
    assert forecast.checkpoint_bytes(config, training) == pytest.approx(real, rel=0.01)


def test_a_plan_keeps_its_budget_and_more_memory_never_makes_it_slower():
    rng = random.Random(0)
    for _ in range(100):
        config = PRESETS[rng.choice(forecast.TEXT_PRESETS)].model
        config = replace(config, context=rng.choice([16, 300, 4096]))
        training = TrainConfig(
            batch_size=(rows := rng.randint(1, 70)),
            optimizer=rng.choice(["muon", "adamw"]),
            precision=rng.choice(["float32", "bfloat16"]),
        )
        least = forecast.least_memory(config, training)
        with pytest.raises(mlxgpt.MlxgptError, match="needs at least"):
            forecast.plan_memory(config, training, rows, 0.999 * least)
        budgets = [least * times for times in (1, 1.1, 1.5, 3, 1e4)]
        plans = [forecast.plan_memory(config, training, rows, budget) for budget in budgets]
        assert all(plan.peak <= budget for plan, budget in zip(plans, budgets, strict=True))
        speeds = [(not plan.recompute, plan.micro_batch) for plan in plans]
        assert speeds == sorted(speeds) and speeds[-1] == (True, rows)


@pytest.mark.parametrize("preset", ["gpt2", "modern-124m"])
def test_124m_parameters_are_planned_within_an_8_gb_mac(preset):
    config, training = PRESETS[preset].model, PRESETS[preset].training
    plan = forecast.plan_memory(config, training, training.batch_size, 5.3e9)
    assert config.context == 1024 and plan.micro_batch < training.batch_size


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_gpt3_is_refused_before_the_text_is_read_and_what_it_suggests_is_not(flags):
    mx.reset_peak_memory()
    message = refusal("train", "absent.txt", "--preset=gpt3", "--memory=5.3", *flags)
    assert "174,604,259,328 parameters" in message and "budget is 5.3 GB" in message
    assert mx.get_peak_memory() <= mx.get_active_memory() and not [*Path().iterdir()]
    suggested = message.partition("that fits is ")[2].partition(",")[0]
    assert "absent.txt" in refusal("train", "absent.txt", "--preset", suggested, "--memory=5.3")
    assert "at least" in refusal("train", "absent.txt", "--preset=gpt2-medium", "--memory=5.3")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--memory=0.05", "Allow more with --memory"),
        ("--memory=nan", "memory is nan"),
        ("--memory=-1", "memory is -1"),
        ("--workers=0", "workers is 0"),
        ("--window=3", "Only the mlp preset"),
        ("--bpe-dropout=1", "bpe-dropout is 1"),
        ("--preset=nano", "Choose from auto, mini"),
        ("--preset=Transformer-Base", "`mlxgpt translate train PAIRS --preset transformer-base`"),
    ],
)
def test_what_cannot_work_is_refused_before_the_text_is_read(flags, words):
    assert words in refusal("train", "absent.txt", flags)


def test_a_dry_run_writes_nothing_and_foretells_the_real_run(tmp_path):
    flags = [write_text(tmp_path), *tiny.FLAGS, "--vocab-size=5000", "--width=64", "--steps=3"]
    flags += ["--preset=mlp", "--window=3", "--out=run"]
    foretold = report("train", *flags, "--dry-run")
    assert [path.name for path in tmp_path.iterdir()] == ["text.txt"]
    real = report("train", *flags, "--save-every=1")
    assert "window 3" in foretold["notes"] and foretold["steps"] == real["step"]
    for name in ("parameters", "vocab_size", "forecast_memory"):
        assert foretold[name] == real[name]
    assert "Leave out --dry-run" in command("train", *flags, "--dry-run").stdout


def test_the_disk_forecast_is_the_most_that_a_run_holds(tmp_path, monkeypatch):
    """The best and the last scored checkpoints are both older than the newest two."""
    flags = [write_text(tmp_path), *tiny.FLAGS, "--width=64", "--steps=8"]
    forecast, sizes, prune = report("train", *flags, "--dry-run"), [], Run.prune
    reasons = {1: "evaluate", 2: "evaluate", 8: "end"}
    monkeypatch.setattr(clock.Clock, "reason_to_pause", lambda _, n, done: reasons.get(n, "save"))

    def measured(run):
        sizes.append(sum(map(len, contents(run.folder).values())))
        prune(run)

    monkeypatch.setattr(Run, "prune", measured)
    report("train", *flags, "--learning-rate=3")  # so that step 2 is worse than step 1
    assert forecast["disk"] == pytest.approx(max(sizes), rel=0.03)


def test_a_dry_run_takes_no_step_of_a_model_that_is_slow_here(tmp_path, monkeypatch):
    monkeypatch.setattr(dry_run, "matmul_peak", lambda precision: 1e10)
    monkeypatch.setattr(Step, "__call__", None)
    text = write_text(tmp_path, tiny.text(900))
    mx.reset_peak_memory()
    found = report("train", text, "--preset=gpt2", "--optimizer=adamw", "--memory=64", "--dry-run")
    assert "estimated from a matrix product" in found["notes"]
    assert mx.get_peak_memory() < mx.get_active_memory() + 1e6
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
    for module in (clock, dry_run):
        monkeypatch.setattr(module, "time", fake)
    monkeypatch.setattr(job.Machine, "shared", lambda memory, team: job.Machine(memory, team, 0))

    def work(batch, fixed):
        now.seconds += 0.1 * len(batch["inputs"]) + fixed
        return mx.array(1.0), mx.array(1.0)

    monkeypatch.setattr(Step, "__call__", lambda self, batch, rate: work(batch, 0.5))
    monkeypatch.setattr(Step, "add", lambda self, batch, earlier: work(batch, 0))
    return now


@pytest.mark.parametrize("length", [dict(steps=40), dict(minutes=2), dict(steps=99, minutes=1)])
def test_the_time_of_whole_batches_is_foretold_from_a_few_rows(tmp_path, monkeypatch, now, length):
    monkeypatch.setattr(dry_run, "usable_flops", lambda: 1)  # too slow to time a whole batch
    options = tiny.OPTIONS | length | dict(batch_size=25, held_out=0)
    foretold = dry_run.dry_run(write_text(tmp_path), **options)
    assert now.seconds < 3 and foretold.tokens_per_second == pytest.approx(25 * 12 / 3)
    now.seconds = 0
    result = mlxgpt.train(tmp_path / "text.txt", **options)
    assert foretold.seconds == pytest.approx(now.seconds, rel=0.06)
    assert foretold.steps == pytest.approx(result.step, abs=2)


@pytest.mark.parametrize(("flags", "minutes"), [([], 5), (["--minutes=2"], 2)])
@pytest.mark.parametrize("flops", [1e5, 3e6])
def test_auto_ends_when_it_said_however_wrongly_it_guessed_the_speed(
    tmp_path, monkeypatch, now, flags, minutes, flops
):
    monkeypatch.setattr(pretrain_settings, "usable_flops", lambda: flops)
    text = write_text(tmp_path, tiny.text(400))
    result = report("train", text, "--preset=auto", *tiny.FLAGS, "--batch-size=30", *flags)
    assert f"{minutes} minutes" in result["notes"]
    assert now.seconds == pytest.approx(60 * minutes, rel=0.04)


def test_auto_stops_sooner_when_the_text_is_used_up_and_says_so(tmp_path, monkeypatch, now):
    monkeypatch.setattr(pretrain_settings, "usable_flops", lambda: 1e12)
    flags = [*tiny.FLAGS, "--batch-size=100", "--minutes=60"]
    result = report("train", write_text(tmp_path), "--preset=auto", *flags)
    settings = json.loads(Path(result["run"], "run.json").read_text())["settings"]
    assert "may end sooner" in result["notes"] and now.seconds < 600
    assert result["step"] == settings["steps"] and settings["minutes"] == 60
