"""The optimiser and the compiled step."""

import mlx.core as mx
import numpy as np
import pytest
import tiny
from mlx.utils import tree_map

from mlxgpt import reference, reference_optimizer
from mlxgpt.backend.forms import FORMS
from mlxgpt.config import TrainConfig
from mlxgpt.distributed.world import World
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.model.build import new_model, weights_of
from mlxgpt.model.loss import next_token_loss
from mlxgpt.tokens.windows import window_batches
from mlxgpt.trainer.parallel import CompiledStep
from mlxgpt.trainer.stepping import run_steps
from mlxgpt.training import muon
from mlxgpt.training.dropout import dropout
from mlxgpt.training.loop import lr_schedule
from mlxgpt.training.optimizer import Optimizer
from mlxgpt.training.step import train_step

batch_at = window_batches(np.random.default_rng(0).integers(31, size=500), 11, 4, seed=0)


def step_for(model, loss=next_token_loss, **settings):
    return CompiledStep(model, loss, TrainConfig(**settings), 4, World())


def test_the_step_traces_once_whatever_the_batch_and_rate():
    calls = []

    def counted(*arguments):
        calls.append(1)
        return next_token_loss(*arguments)

    update = step_for(new_model(tiny.config("mini")), counted)
    losses = [
        p.loss for p in run_steps(update, batch_at, [(0, 0.01), (1, 0.02), (2, 0.03)], seed=0)
    ]
    assert len(set(losses)) == 3
    assert len(calls) == update.lanes


def test_the_step_reports_the_reference_loss_of_the_shifted_targets():
    config = tiny.config("mini")
    model, weights = tiny.random_model(config)
    rows = np.concatenate([batch_at(0)["inputs"], batch_at(0)["targets"][:, -1:]], axis=1)
    [progress] = run_steps(step_for(model), batch_at, [(0, 0.01)], seed=0)
    expected = np.mean([reference.loss(weights, config, row) for row in rows])
    assert progress.loss == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "family", [f if f == "mini" else pytest.param(f, marks=pytest.mark.slow) for f in GPT_FAMILIES]
)
def test_one_batch_can_be_memorised(family):
    update = step_for(new_model(tiny.config(family)))
    schedule = [(step, 0.02 * lr_schedule(step, step / 150, TrainConfig())) for step in range(150)]
    losses = [p.loss for p in run_steps(update, lambda _: batch_at(0), schedule, seed=0)]
    assert losses[0] > 3.3 and losses[-1] < 0.1


def test_a_step_is_started_before_the_last_one_is_read():
    order = []

    def update(batch, rate):
        order.append("start")
        return mx.array(1.0), mx.array(1.0)

    for progress in run_steps(update, batch_at, [(step, 0.1) for step in range(3)], seed=0):
        order.append(progress.step)
    assert order == ["start", "start", 1, "start", 2, 3]


@pytest.mark.parametrize("form", ["written", "fused"])
@pytest.mark.parametrize("decades", [0, 3, 8])
def test_each_matrix_is_orthogonalised_alone_however_unequal_its_directions(decades, form):
    orthogonalise, plain = FORMS[form]["orthogonalise"], muon.orthogonalise.__wrapped__
    rng, stacks = np.random.default_rng(0), []
    for shape in [(3, 40, 90), (2, 70, 40), (1, 40, 40)]:
        left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
        values = np.logspace(0, -decades, 40) * 10.0 ** rng.integers(-6, 3, (shape[0], 1, 1))
        stacks.append(left * values @ right)
    for found, stack in zip(orthogonalise([*map(mx.array, stacks)]), stacks, strict=True):
        np.testing.assert_allclose(
            found, [*map(reference_optimizer.newton_schulz, stack)], atol=1e-3
        )
        np.testing.assert_allclose(found, plain([mx.array(stack)])[0], atol=1e-3)
        assert decades or np.abs(np.linalg.svdvals(np.array(found)) - 1).max() < 0.35
    assert not orthogonalise([mx.zeros((2, 3, 5))])[0].any()


@pytest.mark.parametrize("rule", ["muon", "normuon", "adamw"])
def test_the_plain_step_matches_numpy(rule):
    """The loss is linear in the weights, so its gradients are the numbers in the batch."""
    rng, lr, count = np.random.default_rng(0), 0.01, 5
    model, expected = tiny.random_model(tiny.config("gpt2"))
    config = TrainConfig(optimizer=rule, weight_decay=0.3)
    optimizer, oracle = Optimizer(weights_of(model), config), reference_optimizer.Optimizer(config)

    def linear(model, batch):
        return sum((w * batch[name]).sum() for name, w in weights_of(model).items()), mx.array(
            count
        )

    for size, clipped in [(0.01, False), (9, True), (0.03, False)]:
        sums = {name: rng.normal(0, size, weight.shape) for name, weight in expected.items()}
        loss, norm = train_step(model, optimizer, linear, tree_map(mx.array, sums), mx.array(lr))

        means = {name: gradient / count for name, gradient in sums.items()}
        length = np.sqrt(sum((gradient**2).sum() for gradient in means.values()))
        assert float(norm) == pytest.approx(length, rel=1e-5) and (length > 1) == clipped
        assert float(loss) == pytest.approx(
            sum(np.vdot(expected[n], means[n]) for n in means), 1e-3
        )
        for name, change in oracle.changes(expected, means, lr).items():
            expected[name] += change
            found = weights_of(model)[name]
            np.testing.assert_allclose(found, expected[name], atol=1e-5, err_msg=name)


def test_the_rate_rises_holds_and_falls_to_zero():
    rates = np.array([lr_schedule(step, step / 1000, TrainConfig()) for step in range(1001)])
    peak = np.flatnonzero(rates == 1)
    assert rates[0] > 0 and rates[-1] == 0 and len(peak) > 100
    assert (np.diff(rates[: peak[0] + 1]) > 0).all() and (np.diff(rates[peak[-1] :]) < 0).all()


def test_dropout_keeps_the_mean_and_follows_each_rows_seed():
    ones = mx.ones((3, 50, 40))
    tap = dropout(0.25, mx.array([7, 8, 7], mx.uint32))
    kept = np.array(tap("blocks.0.mlp", ones))
    assert (kept == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert kept.mean() == pytest.approx(1, abs=0.04)
    assert (kept[0] == kept[2]).all() and (kept[0] != kept[1]).any()
    assert (kept != np.array(tap("blocks.1.mlp", ones))).any()
