"""The hand-set heads look where they should, before any training."""

import mlx.core as mx
import numpy as np
import pytest
import tiny
from small_runs import refusal, report, write_text

import mlxgpt
from mlxgpt import reference
from mlxgpt.model.build import new_model, weights_of
from mlxgpt.model.induction import with_induction_head
from mlxgpt.model.loss import cross_entropy
from mlxgpt.store.run import Run


@pytest.mark.parametrize(("width", "heads"), [(128, 2), (192, 3), (192, 2)])
def test_an_untrained_model_continues_a_repeat_of_random_tokens(width, heads):
    config = tiny.config("modern", vocab_size=300, context=90, width=width, heads=heads, layers=3)
    plain = new_model(config)
    model, ids = (
        with_induction_head(plain),
        np.tile(np.random.default_rng(0).permutation(300)[:40], 2),
    )
    weights = {name: np.array(weight, np.float64) for name, weight in weights_of(model).items()}
    seen = reference.activations(weights, config, ids)

    looked_at = [seen[f"blocks.{layer}.attention"].argmax(axis=-1) for layer in (0, 1)]
    assert looked_at[0][0, 1:].tolist() == list(range(79))
    assert looked_at[0][1].tolist() == list(range(80))
    assert np.mean(looked_at[1][0, 41:79] == np.arange(2, 40)) > 0.8

    def losses(model):
        return np.array(cross_entropy(model(mx.array(ids[None, :-1]))[0], mx.array(ids[1:])))

    assert losses(model)[41:].mean() < np.log(300) - 1.5 < losses(plain)[41:].mean() - 1
    assert losses(model)[:39].mean() == pytest.approx(np.log(300), abs=0.3)


def test_auto_has_one_where_there_is_room_and_the_option_is_refused_elsewhere(tmp_path):
    flags = ["train", write_text(tmp_path), *tiny.FLAGS, "--steps=1"]
    assert "needs a modern model" in refusal(*flags, "--induction-head", "--out", tmp_path / "no")
    roomy = ["--width=32", "--layers=2"]
    for number, more in enumerate([[], [*roomy, "--no-induction-head"], roomy]):
        run = tmp_path / str(number)
        report(*flags, "--preset=auto", "--minutes=0.1", *more, "--out", run)
        gains = weights_of(mlxgpt.load(run).network)["blocks.0.attention.q_norm.weight"]
        assert Run(run).record().settings["induction_head"] == (gains.mean() > 1.5) == (number == 2)
