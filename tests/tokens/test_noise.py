"""Token noise changes a share of the inputs, and no target."""

import numpy as np
import pytest

from mlxgpt.tokens.noise import with_token_noise
from mlxgpt.tokens.windows import window_batches

IDS = np.random.default_rng(0).integers(1000, 3000, size=9000)


def noisy(step, seed=0):
    return with_token_noise(window_batches(IDS, 300, 7, 0), IDS, 0.2, seed)(step)


def test_a_share_of_the_inputs_become_other_tokens_of_the_text():
    clean, found = window_batches(IDS, 300, 7, 0)(3), noisy(3)
    assert (found["inputs"] != clean["inputs"]).mean() == pytest.approx(0.2, abs=0.03)
    assert np.isin(found["inputs"], IDS).all()
    np.testing.assert_array_equal(found["targets"], clean["targets"])


def test_the_noise_follows_from_the_seed_and_the_step():
    np.testing.assert_array_equal(noisy(3)["inputs"], noisy(3)["inputs"])
    assert (noisy(3)["inputs"] != noisy(3, seed=1)["inputs"]).mean() > 0.3
