"""How the sources of a mixture are drawn from."""

from collections import Counter

import numpy as np
import pytest

from mlxgpt.tokens.mixture import mixed_batches


@pytest.mark.parametrize("weights", [(3, 1), (60, 22, 8, 8, 3), (0.1, 0.7, 0.2)])
def test_sources_are_drawn_by_weight_and_each_in_epochs_of_its_own(weights):
    sources = [np.arange(400 + 50 * n) + 10_000 * n for n in range(len(weights))]
    batch_at = mixed_batches(sources, weights, context=4, rows=7, seed=0)
    starts = np.concatenate([batch_at(step)["inputs"][:, 0] for step in range(150)])
    for stop in (20, 333, 1050):
        counts = Counter(starts[:stop] // 10_000)
        expected = [stop * weight / sum(weights) for weight in weights]
        assert [counts[n] for n in range(len(weights))] == pytest.approx(expected, abs=2)
    epoch = np.sort(starts[starts < 10_000][:99])
    assert set(np.diff(epoch)) == {4}
    assert (batch_at(9)["targets"] == batch_at(9)["inputs"] + 1).all()


def test_the_order_of_a_mixture_is_pinned_because_runs_resume_by_it():
    batch_at = mixed_batches([np.arange(100), np.arange(100, 200)], (3, 1), 4, 6, seed=5)
    assert batch_at(11)["inputs"][:, 0].tolist() == [14, 74, 128, 6, 66, 82]
