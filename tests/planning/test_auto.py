"""`auto`'s choices, for any text, time and machine."""

import itertools
import random

import pytest
import tiny

from mlxgpt.jobs.pretrain import Pretraining
from mlxgpt.planning.auto import AUTO_PASSES, FEWEST_STEPS, automatic_preset, flops_per_token
from mlxgpt.planning.forecast import least_memory
from mlxgpt.sizes import count_parameters
from mlxgpt.tokens.short_rows import Shapes
from mlxgpt.trainer.machine import Machine


def tokens_of(preset):
    shapes = Shapes.of(preset.training.batch_size, preset.model.context, preset.short_context)
    return preset.training.steps * shapes.mean_tokens


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_more_compute_buys_a_larger_model_or_more_tokens_until_the_text_is_used_up(seed):
    rng = random.Random(seed)
    size, memory = int(10 ** rng.uniform(3, 10)), 10 ** rng.uniform(8.7, 10.5)
    presets = [automatic_preset(size, size / 3, 2**power, 5e10, memory) for power in range(16)]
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
    short, long = (automatic_preset(size, size / 3, 240, 5e10, 5e9) for size in (10**6, 10**9))
    assert min(short.bpe_dropout, short.renaming, short.token_noise, short.training.dropout) > 0
    assert long.bpe_dropout == long.renaming == long.token_noise == long.training.dropout == 0


def test_a_text_of_longer_tokens_is_regularised_for_its_real_passes(tmp_path, with_speed):
    with_speed(1e12)
    rng, settings = random.Random(0), {}
    words = ["".join(rng.choices("abcdefgh", k=2)) for _ in range(40)]
    text = ".".join(rng.choices(words, k=30_000))
    for name, letters in {"latin": "abcdefgh", "kana": "あいうえおかきく"}.items():
        (file := tmp_path / f"{name}.txt").write_text(
            text.translate(str.maketrans("abcdefgh", letters))
        )
        settings[name] = Pretraining().begin([str(file)], {"preset": "auto"}, Machine(), print)[0]
    latin, kana = (found.training.steps * found.shapes.mean_tokens for found in settings.values())
    assert [latin, kana] == pytest.approx([AUTO_PASSES * 30_000] * 2, rel=0.05)


def chosen(tmp_path, sizes, **options):
    files = [tmp_path / f"{number}.txt" for number in range(len(sizes))]
    for number, (file, sentences) in enumerate(zip(files, sizes, strict=True)):
        file.write_text(tiny.text(sentences, seed=number))
    return Pretraining().begin(
        list(map(str, files)), options | {"preset": "auto"}, Machine(), print
    )[0]


@pytest.mark.parametrize(
    ("sizes", "options", "expected"),
    [
        ([4000], {}, (1024, 256, True)),
        ([4000], {"short_context": 512}, (1024, 512, True)),
        ([4000], {"context": 300}, (300, 0, True)),
        ([4000], {"epochs": 1}, (1024, 256, False)),
        ([4000], {"steps": 50}, (1024, 256, False)),
        ([4000, 50], {"mix": (9.0, 1.0)}, (128, 0, True)),
    ],
)
def test_the_recipe_fits_the_options_that_are_given(tmp_path, with_speed, sizes, options, expected):
    with_speed(1e12)
    found = chosen(tmp_path, sizes, **options)
    assert (found.model.context, found.short_context, found.token_noise > 0) == expected


@pytest.mark.parametrize("minutes", [5, 10, 20, 40])
@pytest.mark.parametrize("text", [350_000, 600_000])
def test_weight_decay_forgets_in_about_one_pass_whatever_the_batch(text, minutes):
    preset = automatic_preset(3 * text, text, minutes, 1.4e11, 5e9)
    recipe = preset.training
    forgotten_steps = 1 / (2.5 * recipe.learning_rate * recipe.weight_decay)
    forgotten_tokens = forgotten_steps * tokens_of(preset) / recipe.steps
    assert forgotten_tokens == pytest.approx(text, rel=0.05)


def test_a_short_text_gets_dropout_after_fewer_passes_than_a_long_one():
    short, long = (
        automatic_preset(3 * text, text, 600, 1e11, 5e9, most_tokens=18 * text)
        for text in (30_000, 300_000)
    )
    assert short.training.dropout > 0 == long.training.dropout
    assert short.token_noise > long.token_noise > 0
