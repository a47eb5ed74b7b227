"""GRPO's mathematics, against NumPy and against an optimum that is known."""

import mlx.core as mx
import numpy as np
import pytest
import tiny
from mlx.utils import tree_map
from small_runs import unhurried  # noqa: F401

import mlxgpt
from mlxgpt import reference
from mlxgpt.data.examples import Row
from mlxgpt.details import ModelDetails
from mlxgpt.distributed.world import World
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.grpo import Policy, advantages, batch_from, policy_loss
from mlxgpt.jobs.prompts import prompt_for
from mlxgpt.model.build import model_from, weights_of
from mlxgpt.training.step import loss_and_grads
from tokenizer import Tokenizer

pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried")

CONFIG = tiny.config("gpt2", vocab_size=256, context=13)
GROUP, BETA = 3, 0.3
ENDS = tuple(range(200, 256))  # so many that some replies end early


def log_prob(weights, rollout):
    ids = rollout.prompt.ids + rollout.ids
    logs = np.log(reference.softmax(reference.logits(weights, CONFIG, ids[:-1])))
    return sum(logs[at - 1, ids[at]] for at in range(len(rollout.prompt.ids), len(ids)))


@pytest.fixture(scope="module")
def sampled(on_cpu):
    (network, weights), (start, first) = (tiny.random_model(CONFIG, seed) for seed in (0, 1))
    model = LanguageModel(network, Tokenizer([]), details=ModelDetails(stop=ENDS))
    asked = [prompt_for(model, Row("a", 1, {"text": t}), 5, False) for t in ("ab", "a longer")]
    policy = Policy(
        model.engine(), weights_of(start), lambda _, texts: [len(t) / 2 for t in texts], World()
    )
    rollouts = policy.roll_out([p for p in asked for _ in range(GROUP)], range(2 * GROUP))
    return network, weights, first, rollouts


def test_the_kl_and_the_advantages_match_numpy(sampled):
    network, weights, first, rollouts = sampled
    assert {r.ids[-1] in ENDS for r in rollouts} == {True, False}
    kls = np.array([log_prob(weights, r) - log_prob(first, r) for r in rollouts])
    np.testing.assert_allclose([r.kl for r in rollouts], kls, atol=1e-3)
    returns = np.array([len(r.text) / 2 for r in rollouts]) - BETA * kls
    expected = [returns[n] - returns[n - n % GROUP :][:GROUP].mean() for n in range(2 * GROUP)]
    np.testing.assert_allclose(advantages(rollouts, GROUP, BETA), expected, atol=1e-3)
    # The starting weights were only lent.
    assert all(np.allclose(array, weights[name]) for name, array in weights_of(network).items())


def test_the_loss_matches_numpy_and_its_gradient_finite_differences(sampled):
    network, weights, _, rollouts = sampled
    batch = batch_from(rollouts, GROUP, BETA, CONFIG.context)

    def expected(weights):
        return -np.dot(batch["advantages"], [log_prob(weights, r) for r in rollouts])

    loss, grads, count = loss_and_grads(network, policy_loss, tree_map(mx.array, batch))
    assert (float(loss), float(count)) == (pytest.approx(expected(weights), abs=1e-3), 2 * GROUP)
    rng = np.random.default_rng(0)
    for name in ("tokens.weight", "blocks.0.attention.qkv.weight", "blocks.1.mlp.down.weight"):
        step = 1e-6 * rng.normal(size=weights[name].shape)
        ahead, behind = (expected(weights | {name: weights[name] + s * step}) for s in (1, -1))
        assert np.vdot(grads[name], step) == pytest.approx((ahead - behind) / 2, rel=2e-3)


def test_one_token_reaches_the_start_times_the_exponential_of_its_reward(tmp_path):
    config = tiny.config("mini", vocab_size=256, layers=1)
    weights = weights_of(tiny.random_model(config)[0])
    # Only five letters have any chance, and that differs among them.
    letters, direction = list(b"abcde"), mx.zeros(config.width).at[0].add(1)
    weights["norm.weight"], weights["norm.bias"] = 0.1 * weights["norm.weight"], 3 * direction
    chances = mx.full(256, -6.0).at[mx.array(letters)].add(mx.array([6.4, 6.2, 6, 5.8, 5.6]))
    weights["head.weight"] = chances[:, None] * direction
    model = LanguageModel(model_from(config, weights), Tokenizer([]))
    rewards, beta = dict(a=0.0, b=0.5, c=-0.5, d=1.0, e=1.5), 0.5

    def probabilities(model):
        return reference.softmax(model.logits(list(b"go"))[-1].astype(np.float64))[letters]

    options = dict(max_tokens=1, kl=beta, group=16, batch_size=16, learning_rate=0.01, held_out=0)
    run = mlxgpt.reinforce(
        mlxgpt.export(model, tmp_path / "start"),
        texts=["go"],
        reward=lambda prompt, reply: rewards.get(reply, 0),
        steps=200,
        out=tmp_path / "run",
        **options,
    ).run
    best = probabilities(model) * np.exp(np.array([*rewards.values()]) / beta)
    assert np.abs(probabilities(model) - best / best.sum()).max() > 0.25
    np.testing.assert_allclose(probabilities(mlxgpt.load(run)), best / best.sum(), atol=0.005)
