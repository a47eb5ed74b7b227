"""What a run will need: the memory plan, and what is refused."""

import random
from dataclasses import replace
from pathlib import Path

import mlx.core as mx
import pytest
import tiny
from small_runs import refusal

import mlxgpt
from mlxgpt.config import TrainConfig
from mlxgpt.model.build import new_model, weights_of
from mlxgpt.planning import forecast
from mlxgpt.presets import PRESETS
from mlxgpt.training.optimizer import Optimizer


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
@pytest.mark.parametrize("family", ["mini", "gpt1", "gpt2", "modern", "transformer", "mlp"])
def test_a_checkpoints_size_is_that_of_the_real_arrays(family, optimizer):
    config = tiny.config(family, window=3 * (family == "mlp"), width=96, mlp_width=200)
    training, weights = TrainConfig(optimizer=optimizer), weights_of(new_model(config))
    arrays = [*weights.values(), *Optimizer(weights, training).saved().values()]
    real = sum(array.nbytes for array in arrays)
    assert forecast.checkpoint_bytes(config, training) == pytest.approx(real, rel=0.01)


@pytest.mark.slow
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
