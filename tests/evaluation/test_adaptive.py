"""`eval --adapt`: each stretch is scored before it is learned, on a copy of the weights."""

import math
from pathlib import Path

import exported
import numpy as np
import pytest
import tiny
from small_runs import command, report

import mlxgpt
from mlxgpt import reference
from mlxgpt.api import adaptive
from mlxgpt.model.build import weights_of
from mlxgpt.tokens.windows import scoring_batches

CONTEXT, STRIDE = 12, 5


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(tiny.text(20))


@pytest.fixture
def model():
    return exported.model("modern", context=CONTEXT, layers=1)


def log_probability(model, ids, position):
    """Of the token at one position, as the adaptive score has it."""
    *earlier, last = scoring_batches(ids, CONTEXT, 1, model.start, stride=STRIDE)
    last["weights"][:] = np.arange(CONTEXT) == position - STRIDE * len(earlier)
    return -[*adaptive.losses_while_learning(model, [*earlier, last])][-1][0]


def test_no_score_depends_on_a_later_token(model):
    ids = np.random.default_rng(0).integers(200, size=CONTEXT + 4 * STRIDE)

    def losses(ids):
        batches = scoring_batches(ids, CONTEXT, 1, model.start, stride=STRIDE)
        return [loss for loss, _ in adaptive.losses_while_learning(model, batches)]

    changed = np.where(np.arange(len(ids)) >= CONTEXT + 2 * STRIDE, ids + 1, ids)
    before, after = losses(ids), losses(changed)
    assert before[:3] == after[:3] and before[3] != after[3]
    # The same holds within a stretch.
    later = np.where(np.arange(len(ids)) > len(ids) - 3, ids + 1, ids)
    assert log_probability(model, ids, len(ids) - 3) == log_probability(model, later, len(ids) - 3)


@pytest.mark.slow
def test_no_score_depends_on_having_learned_its_own_token(model):
    """If it did, the probabilities of all the tokens that could stand there would sum to over 1."""
    ids = np.random.default_rng(0).integers(200, size=CONTEXT + STRIDE)
    choices = (np.append(ids[:-1], token) for token in range(model.config.vocab_size))
    total = sum(math.exp(log_probability(model, each, len(ids) - 1)) for each in choices)
    assert total == pytest.approx(1, abs=1e-4)


def test_only_the_first_stretch_has_the_frozen_models_score(model):
    ids = np.random.default_rng(1).integers(200, size=CONTEXT)
    weights = {name: np.array(w, np.float64) for name, w in weights_of(model.gpt).items()}
    expected = reference.loss(weights, model.config, np.array([model.start, *ids]))
    found = adaptive.adaptive_scores(model, ids, CONTEXT, print)
    assert found["adaptive_loss"] == pytest.approx(expected, abs=1e-5)
    found = adaptive.adaptive_scores(model, ids, STRIDE, print)
    assert found["adaptive_loss"] != pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("length", [1, 11, 12, 13, 40])
def test_every_token_is_in_one_stretch_and_in_order(length):
    batches = adaptive.stretches(np.arange(length), CONTEXT, 0, STRIDE)
    scored = [batch["targets"][batch["weights"] > 0].tolist() for batch in batches]
    assert (
        np.concatenate(scored).tolist() == list(range(length)) and max(map(len, scored)) <= STRIDE
    )


def test_it_learns_the_text_and_leaves_the_model_and_the_frozen_score_alone(model):
    before = {name: np.array(weight) for name, weight in weights_of(model.gpt).items()}
    frozen = mlxgpt.evaluate(model, "text.txt", stride=6)
    found = mlxgpt.evaluate(model, "text.txt", stride=6, adapt=True)
    assert found.items() >= frozen.items() and found["adaptive_stride"] == 6
    assert found["adaptive_bits_per_byte"] < 0.98 * found["sliding_bits_per_byte"]
    ratio = found["adaptive_bits_per_byte"] / found["adaptive_loss"]
    assert ratio == pytest.approx(found["bits_per_byte"] / found["loss"])
    for name, weight in weights_of(model.gpt).items():
        np.testing.assert_array_equal(weight, before[name])


def test_the_command_scores_a_rounded_model_and_its_baseline():
    model = exported.model("llama", width=32, heads=2, layers=1)
    mlxgpt.export(model, "whole"), mlxgpt.export(model, "small", bits=8)
    found = report("eval", "text.txt", "--model=small", "--baseline=whole", "--adapt")
    theirs = found["baseline"]["adaptive_bits_per_byte"]
    assert found["adaptive_bits_per_byte"] == pytest.approx(theirs, rel=0.01)


@pytest.mark.parametrize("options", [["text.txt", "--each"], ["--task=t.csv"], ["--notes=."]])
def test_it_is_refused_where_it_would_do_nothing(model, options):
    mlxgpt.export(model, "whole")
    result = command("eval", "--model=whole", "--adapt", *options)
    assert result.exit_code and "--adapt" in result.stderr
