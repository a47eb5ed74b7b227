"""Micro-batches, activation checkpointing and bfloat16: less memory, and the same result."""

import mlx.core as mx
import numpy as np
import pytest
import tiny
from small_runs import refusal, report, write_text

from mlxgpt.backend.forms import FORMS, use_form
from mlxgpt.config import TrainConfig
from mlxgpt.distributed.world import World
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.model.build import weights_of
from mlxgpt.model.loss import next_token_loss
from mlxgpt.planning.forecast import GB, ROOM, best_plan, least_memory
from mlxgpt.trainer.parallel import CompiledStep

pytestmark = pytest.mark.usefixtures("on_cpu")


def batch_for(config, rows=5):
    """Rows differ in how many of their tokens count, so a mean of means would be wrong."""
    rng = np.random.default_rng(0)
    inputs, targets = rng.integers(config.vocab_size, size=(2, rows, config.context), dtype="i4")
    weights = (np.arange(config.context) < 2 + 2 * np.arange(rows)[:, None]).astype(np.float32)
    return dict(inputs=inputs, targets=targets, weights=weights, seeds=np.arange(rows, dtype="u4"))


def step_for(config, micro_batch=5, dropout=0.3, precision="float32", recompute=False):
    model, _ = tiny.random_model(config)
    model.recompute, training = recompute, TrainConfig(dropout=dropout, precision=precision)
    return CompiledStep(model, next_token_loss, training, micro_batch, World())


def gradients(config, **how):
    batch = {name: mx.array(array) for name, array in batch_for(config).items()}
    total, found, _ = step_for(config, **how).sums(batch)
    return float(total), {name: np.array(gradient) for name, gradient in found.items()}


@pytest.mark.parametrize("micro_batch", [1, 2, 4])
def test_micro_batches_give_the_same_losses_and_weights(micro_batch):
    config = tiny.config("modern", layers=1)
    whole, split = step_for(config), step_for(config, micro_batch)
    for _ in range(2):
        expected, found = whole(batch_for(config), 0.01), split(batch_for(config), 0.01)
        np.testing.assert_allclose(mx.stack(list(found)), mx.stack(list(expected)), rtol=1e-4)
    for name, weight in weights_of(whole.model).items():
        np.testing.assert_allclose(weights_of(split.model)[name], weight, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("form", ["written", "fused", "cpu"])
@pytest.mark.parametrize("family", GPT_FAMILIES)
def test_checkpointing_keeps_every_gradient_with_dropout_on(family, form):
    """MLX's would silently draw new masks, and give 0 for weights reached through a closure."""
    config = tiny.config(family)
    with use_form(FORMS[form]):
        loss, expected = gradients(config)
        again, found = gradients(config, recompute=True)
        assert again == pytest.approx(loss) != gradients(config, dropout=0)[0]
    for name, gradient in expected.items():
        assert np.abs(found[name]).max() > 1e-3, name
        np.testing.assert_allclose(found[name], gradient, atol=1e-4, err_msg=name)


def peak_of_a_step(**how):
    config = tiny.config("modern", layers=8, context=256, width=16, heads=4)
    update, batch = step_for(config, dropout=0, **how), batch_for(config, rows=6)
    mx.eval(update.state)
    mx.synchronize()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    mx.eval(update(batch, 0.01), update.state)
    return mx.get_peak_memory() - before


def test_both_really_save_memory():
    whole, split = peak_of_a_step(micro_batch=6), peak_of_a_step(micro_batch=1)
    assert split < whole / 3
    assert peak_of_a_step(micro_batch=1, recompute=True) < 0.7 * split


@pytest.mark.parametrize("family", ["gpt2", "modern"])
def test_bfloat16_gradients_point_the_same_way_and_are_float32(family):
    config = tiny.config(family)
    (exact, expected), (rough, found) = gradients(config), gradients(config, precision="bfloat16")
    assert exact != rough == pytest.approx(exact, rel=0.01)
    for name, gradient in expected.items():
        assert found[name].dtype == np.float32
        assert np.linalg.norm(found[name] - gradient) < 0.1 * np.linalg.norm(gradient), name


def test_bfloat16_keeps_updates_that_it_could_not_hold_itself():
    config = tiny.config("modern", layers=1)
    update = step_for(config, precision="bfloat16")
    before = weights_of(update.model)["norm.weight"]
    update(batch_for(config), 1e-5)  # Near 1, bfloat16 counts in steps of 0.004.
    moved = mx.abs(weights_of(update.model)["norm.weight"] - before)
    np.testing.assert_allclose(moved, 1e-5, rtol=0.05)
    assert mx.bfloat16 not in {array.dtype for array in update.optimizer.saved().values()}


@pytest.mark.slow
def test_a_small_budget_splits_the_batch_and_changes_no_score(tmp_path):
    flags = [write_text(tmp_path), *tiny.FLAGS, "--steps=4", "--layers=2", "--dropout=0.2"]
    flags += ["--context=64", "--vocab-size=256"]
    config = tiny.config("mini", vocab_size=256, context=64, width=16, heads=2, mlp_width=64)
    training = TrainConfig(batch_size=4)
    budgets = {
        "micro-batches of 2\n": 0.999 * ROOM * best_plan(config, training, 4, 1e12).peak,
        "with activation checkpointing": least_memory(config, training) + 1000,
    }
    whole = report("train", *flags, "--out", tmp_path / "whole")
    assert "micro-batches" not in whole["notes"]
    for number, (words, budget) in enumerate(budgets.items()):
        split = report("train", *flags, "--memory", budget / GB, "--out", tmp_path / f"{number}")
        assert words in split["notes"]
        assert split["loss"] == pytest.approx(whole["loss"], abs=1e-5)


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        ("[METAL] Command buffer execution failed: Insufficient Memory (00000008)", "--memory"),
        ("[metal::malloc] Resource limit (499000) exceeded.", "--memory"),
        ("[METAL] Command buffer execution failed: Impacting Interactivity (0000000e)", "display"),
    ],
)
def test_metals_aborts_become_advice_and_the_command_that_resumes(
    tmp_path, monkeypatch, failure, advice
):
    calls, call, run = [], CompiledStep.__call__, tmp_path / "run"

    def aborting(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise RuntimeError(failure)
        return call(*arguments)

    monkeypatch.setattr(CompiledStep, "__call__", aborting)
    flags = [*tiny.FLAGS, "--steps=4", "--save-every=2", "--out", run]
    message = refusal("train", write_text(tmp_path), *flags)
    assert advice in message and f"mlxgpt train --resume --out {run}" in message
    assert report("train", "--resume", "--out", run, "--memory=1")["step"] == 4
