"""The GPT families against the NumPy reference, in every form that a device may take."""

import math

import mlx.core as mx
import numpy as np
import pytest
import tiny
from mlx.nn.utils import value_and_grad
from mlx.utils import tree_flatten

from mlxgpt import MlxgptError, reference
from mlxgpt.backend.forms import FORMS, use_form
from mlxgpt.config import ModelConfig
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.model.attention import attend
from mlxgpt.model.build import checked_ids, model_from, new_model, weights_of
from mlxgpt.model.loss import next_token_loss
from mlxgpt.model.tap import no_tap
from mlxgpt.presets import PRESETS
from mlxgpt.sizes import count_parameters, parameters_by_part

families = pytest.mark.parametrize("family", GPT_FAMILIES)


@pytest.fixture(params=["written", "fused", "cpu"])
def form(request):
    with use_form(FORMS[request.param]):
        yield request.param


def batch_of(rows):
    rows = mx.array(rows, mx.int32)
    return {"inputs": rows[:, :-1], "targets": rows[:, 1:], "weights": mx.ones(rows[:, 1:].shape)}


def random_ids(*shape, below=31):
    return np.random.default_rng(1).integers(below, size=shape)


@families
@pytest.mark.parametrize("chunks", [[10], [3, 1, 6], [1] * 10])
def test_logits_match_numpy_however_the_prompt_is_fed(family, chunks, form):
    config = tiny.config(family)
    model, weights = tiny.random_model(config)
    ids, cache = random_ids(10), model.new_cache()

    pieces = np.split(ids, np.cumsum(chunks)[:-1])
    logits = mx.concatenate([model(mx.array(p)[None], cache.advance(len(p)))[0] for p in pieces])

    np.testing.assert_allclose(logits, reference.logits(weights, config, ids), atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_logits_match_numpy_at_random_sizes(seed, form):
    rng = np.random.default_rng(seed)
    vocabulary, context, pairs, heads, hidden = (int(n) for n in rng.integers(1, 9, size=5))
    family = list(GPT_FAMILIES)[seed % 4]
    width = 2 * (pairs + 1) * heads
    config = ModelConfig(family, vocabulary, context, width, 1 + seed % 3, heads, hidden)
    model, weights = tiny.random_model(config, seed)
    rows = random_ids(3, context, below=vocabulary)

    expected = [reference.logits(weights, config, row) for row in rows]
    np.testing.assert_allclose(model(mx.array(rows)), expected, atol=2e-4)


@families
@pytest.mark.parametrize("length", [5, 11])
def test_loss_and_every_gradient_match_finite_differences(family, length, form):
    config = tiny.config(family)
    model, weights = tiny.random_model(config)
    rows, rng = random_ids(2, length + 1), np.random.default_rng(2)

    (total, count), sums = value_and_grad(model, next_token_loss)(model, batch_of(rows), no_tap)

    assert count == 2 * length
    expected = np.mean([reference.loss(weights, config, row) for row in rows])
    assert float(total / count) == pytest.approx(expected, abs=1e-5)
    gradients = dict(tree_flatten(sums))
    assert gradients.keys() == weights.keys()
    for name, gradient in gradients.items():
        way = rng.normal(size=gradient.shape)
        slope = length * sum(reference.derivative(weights, config, row, name, way) for row in rows)
        assert np.vdot(gradient, way) == pytest.approx(slope, rel=2e-3, abs=2e-4), name


def test_weights_of_zero_leave_a_token_out_of_the_loss(form):
    config = tiny.config("mini")
    model, weights = tiny.random_model(config)
    ids = random_ids(1, 10)
    batch = batch_of(ids) | {"weights": mx.array([[1.0] * 4 + [0.0] * 5])}

    total, count = next_token_loss(model, batch, no_tap)

    assert float(total / count) == pytest.approx(reference.loss(weights, config, ids[0, :5]), 1e-5)


@families
def test_later_tokens_never_change_earlier_logits(family, form):
    model, _ = tiny.random_model(tiny.config(family))
    ids = random_ids(1, 11)
    before = np.array(model(mx.array(ids)))
    for place in range(11):
        changed = ids.copy()
        changed[0, place] = (ids[0, place] + 1) % 31
        after = np.array(model(mx.array(changed)))
        np.testing.assert_array_equal(after[0, :place], before[0, :place])
        assert not np.allclose(after[0, place], before[0, place])


def test_with_equal_scores_attention_is_even_up_to_the_diagonal(form):
    zeros, values = mx.zeros((1, 1, 4, 4)), mx.eye(4)[None, None]
    expected = np.tri(4) / np.arange(1, 5)[:, None]
    np.testing.assert_allclose(attend(zeros, zeros, values, None, no_tap)[0, 0], expected, 1e-6)


def test_huge_scores_do_not_overflow(form):
    config = tiny.config("gpt2")
    model, weights = tiny.random_model(config, spread=4)
    ids = random_ids(1, 11)
    total, count = next_token_loss(model, batch_of(ids), no_tap)
    logits = reference.logits(weights, config, ids[0, :-1])
    expected = np.mean(np.logaddexp.reduce(logits, axis=1) - logits[np.arange(10), ids[0, 1:]])
    assert logits.max() > 89  # where float32's exp overflows
    assert float(total / count) == pytest.approx(expected, rel=1e-3)


def test_mini_has_the_published_parameters_part_by_part():
    weights = weights_of(new_model(PRESETS["mini"].model))

    def count(prefix):
        return sum(weight.size for name, weight in weights.items() if name.startswith(prefix))

    parts = ["tokens", "positions", "blocks.0.", "blocks", "norm", "head", ""]
    assert [*map(count, parts)] == [262_144, 8192, 181_376, 725_504, 256, 262_144, 1_258_240]
    assert count("blocks.0.attention.") == 3 * 128 * 128


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("mini", 1_258_240),
        ("gpt1", 116_534_784),
        ("gpt2", 124_439_808),
        ("gpt2-medium", 354_823_168),
        ("gpt2-large", 774_030_080),
        ("gpt2-xl", 1_557_611_200),
        ("gpt3", 174_604_259_328),
    ],
)
def test_presets_have_the_published_counts(preset, expected):
    assert count_parameters(PRESETS[preset].model) == expected


@families
@pytest.mark.parametrize("classes", [0, 5])
def test_arithmetic_counts_what_is_built(family, classes):
    config = tiny.config(family, classes=classes)
    weights, parts = weights_of(new_model(config)), parameters_by_part(config)
    assert sum(parts.values()) == sum(weight.size for weight in weights.values())
    assert parts["attention"] == sum(w.size for n, w in weights.items() if ".attention." in n)
    assert parts["MLP"] == sum(w.size for n, w in weights.items() if ".mlp." in n)


@pytest.mark.parametrize("preset", ["mini", "modern"])
@pytest.mark.parametrize("seed", range(2))
def test_an_untrained_model_costs_ln_2048(preset, seed):
    config = PRESETS[preset].model
    rows = random_ids(8, 65, below=config.vocab_size)
    total, count = next_token_loss(new_model(config, seed), batch_of(rows), no_tap)
    assert float(total / count) == pytest.approx(math.log(config.vocab_size), abs=0.01)


@pytest.mark.parametrize("ids", [[31], [-1], [], [0.5], [2**40]])
def test_ids_are_checked_before_they_reach_mlx(ids):
    with pytest.raises(MlxgptError, match="id"):
        checked_ids(ids, tiny.config("mini"))


@families
def test_more_tokens_than_the_context_are_refused(family):
    model = new_model(tiny.config(family))
    cache = model.new_cache()
    model(mx.array(random_ids(1, 11)), cache.advance(11))
    with pytest.raises(MlxgptError, match="12 tokens do not fit"):
        cache.advance(1)
    with pytest.raises(MlxgptError, match="12 tokens do not fit"):
        model(mx.array(random_ids(1, 12)))


def test_weights_of_another_shape_are_refused():
    weights = weights_of(new_model(tiny.config("mini")))
    with pytest.raises(MlxgptError, match="do not match"):
        model_from(tiny.config("mini", mlp_width=21), weights)
