"""`auto`'s choices, for any text, time and machine."""

import itertools
import random

import pytest

from mlxgpt.planning.auto import AUTO_PASSES, FEWEST_STEPS, automatic_preset, flops_per_token
from mlxgpt.planning.forecast import least_memory
from mlxgpt.sizes import count_parameters
from mlxgpt.tokens.short_rows import Shapes


def tokens_of(preset):
    shapes = Shapes.of(preset.training.batch_size, preset.model.context, preset.short_context)
    return preset.training.steps * shapes.mean_tokens


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_more_compute_buys_a_larger_model_or_more_tokens_until_the_text_is_used_up(seed):
    rng = random.Random(seed)
    size, memory = int(10 ** rng.uniform(3, 10)), 10 ** rng.uniform(8.7, 10.5)
    presets = [automatic_preset(size, 2**power, 5e10, memory) for power in range(16)]
    for power, (less, more) in enumerate(itertools.pairwise(presets), 1):
        assert least_memory(more.model, more.training) <= memory
        work = tokens_of(more) * flops_per_token(more.model)
        assert work <= 60 * 2**power * 5e10 or more.training.steps == FEWEST_STEPS
        if more.model == less.model:
            used_up = tokens_of(more) > 0.98 * AUTO_PASSES * size / 3
            assert used_up or tokens_of(more) > tokens_of(less)
        else:
            assert count_parameters(more.model) > count_parameters(less.model)


def test_only_a_text_that_is_read_many_times_is_regularised():
    short, long = (automatic_preset(size, 60, 5e10, 5e9) for size in (10**6, 10**9))
    assert min(short.bpe_dropout, short.renaming, short.token_noise, short.training.dropout) > 0
    assert long.bpe_dropout == long.renaming == long.token_noise == long.training.dropout == 0
