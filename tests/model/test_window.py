"""The fixed-window model: against the NumPy reference, and through the ordinary commands."""

import math

import mlx.core as mx
import numpy as np
import pytest
import tiny
from mlx.nn.utils import value_and_grad
from mlx.utils import tree_flatten
from small_runs import refusal, report, write_text

import mlxgpt
from mlxgpt import MlxgptError, reference
from mlxgpt.model.build import new_model
from mlxgpt.model.loss import next_token_loss
from mlxgpt.model.tap import no_tap
from mlxgpt.presets import PRESETS
from mlxgpt.sizes import count_parameters, training_flops_per_token

CONFIG = tiny.config("mlp", window=4)
IDS = np.random.default_rng(1).permutation(31)[:10]


@pytest.mark.parametrize(("window", "layers"), [(1, 1), (4, 1), (3, 3), (13, 2)])
@pytest.mark.parametrize("chunks", [[10], [2, 1, 7], [1] * 10])
def test_logits_match_numpy_however_the_prompt_is_fed(window, layers, chunks):
    config = tiny.config("mlp", window=window, layers=layers)
    model, weights = tiny.random_model(config)
    cache, pieces = model.new_cache(), np.split(IDS, np.cumsum(chunks)[:-1])

    logits = mx.concatenate([model(mx.array(p)[None], cache.advance(len(p)))[0] for p in pieces])

    np.testing.assert_allclose(logits, reference.logits(weights, config, IDS), atol=1e-4)
    assert count_parameters(config) == sum(weight.size for weight in weights.values())


def test_a_token_is_seen_from_its_own_position_and_the_next_three_only():
    model, _ = tiny.random_model(CONFIG)
    rows = np.stack([IDS, np.where(np.arange(10) == 2, IDS[0], IDS)])

    before, after = (np.array(model(mx.array(row)[None])[0]) for row in rows)

    assert np.flatnonzero((before != after).any(axis=-1)).tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("recompute", [False, True])
def test_loss_and_every_gradient_match_finite_differences(recompute):
    (model, weights), rng = tiny.random_model(CONFIG), np.random.default_rng(2)
    model.recompute, row = recompute, mx.array(IDS, mx.int32)[None]
    batch = {"inputs": row[:, :-1], "targets": row[:, 1:], "weights": mx.ones((1, 9))}

    (total, _), sums = value_and_grad(model, next_token_loss)(model, batch, no_tap)

    assert float(total) / 9 == pytest.approx(reference.loss(weights, CONFIG, IDS), abs=1e-5)
    gradients = dict(tree_flatten(sums))
    for name, weight in weights.items():
        way = rng.normal(size=weight.shape)
        slope = reference.derivative(weights, CONFIG, IDS, name, way)
        assert np.vdot(gradients[name], way) / 9 == pytest.approx(slope, rel=1e-3), name


def test_it_computes_in_the_precision_that_is_set():
    model = new_model(CONFIG)
    model.precision = mx.bfloat16

    assert model(mx.array(IDS)[None]).dtype == mx.bfloat16


def test_the_preset_is_as_large_as_mini_and_its_embedding_costs_no_operations():
    mlp, mini = (count_parameters(PRESETS[name].model) for name in ("mlp", "mini"))

    assert mlp == pytest.approx(mini, rel=0.03)
    assert training_flops_per_token(CONFIG) == 6 * (20 * (4 * 24 + 1) + 20 * 21 + 31 * 21)


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
        ("mlp", {}, "window is 0"),
        ("mini", {"window": 3}, "Only the mlp preset has a window"),
        ("mlp", {"window": 3, "classes": 2}, "cannot learn labels"),
    ],
)
def test_settings_of_another_family_are_refused(family, changes, words):
    with pytest.raises(MlxgptError, match=words):
        new_model(tiny.config(family, **changes))


def test_it_trains_samples_and_is_scored_with_the_ordinary_commands(tmp_path):
    text, run = write_text(tmp_path, tiny.text(200)), tmp_path / "run"
    options = ["--preset=mlp", "--window=5", "--steps=150", "--learning-rate=0.02", *tiny.FLAGS]

    trained = report("train", text, "--out", run, *options)
    sampled = report("sample", "--model", run, "--prompt=my", "--temperature=0", "--max-tokens=30")

    assert trained["initial_loss"] == pytest.approx(math.log(280), abs=0.05)
    assert trained["loss"] < 2
    assert report("eval", "--model", run)["loss"] == pytest.approx(trained["loss"], abs=1e-4)
    assert report("info", "--model", run)["parameters"] == trained["parameters"]
    # Thirty tokens pass the context of twelve, which a window never notices.
    model = mlxgpt.load(run)
    prompt = model.tokenizer.encode("my")
    likeliest = model.logits(prompt + sampled["ids"]).argmax(axis=-1)
    assert likeliest[len(prompt) - 1 : -1].tolist() == sampled["ids"] and sampled["tokens"] == 30
    assert model.config.window == 5
    assert "is not a translator" in refusal("translate", "--model", run, "my cat")
    assert "no attention" in refusal("inspect", "attention", "--model", run, "--prompt=my")
