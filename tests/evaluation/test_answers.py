"""F1 and exact match are SQuAD's."""

import random

import needs
import pytest

from mlxgpt.evaluation.answers import f1_of, is_exact


def test_they_are_those_of_squads_own_script():
    squad, rng = needs.module("transformers.data.metrics.squad_metrics"), random.Random(0)
    words = ["The", "a", "otter", "Otter,", "1,000", "well-known", "heron's", ".", "an", "é"]
    for _ in range(500):
        got, expected = (" ".join(rng.choices(words, k=rng.randrange(5))) for _ in range(2))
        assert f1_of(got, expected) == pytest.approx(squad.compute_f1(expected, got))
        assert is_exact(got, expected) == squad.compute_exact(expected, got)


def test_japanese_is_compared_by_its_characters():
    assert f1_of("小笠原", "小笠原諸島") == 2 * 3 / (3 + 5)
    assert is_exact("「１２月」。", "12月") and not is_exact("12月", "1月")
