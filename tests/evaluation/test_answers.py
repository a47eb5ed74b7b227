"""F1 and exact match are SQuAD's."""

import pytest

from mlxgpt.evaluation.answers import f1_of, is_exact


@pytest.mark.parametrize(
    ("got", "expected", "precision", "recall"),
    [
        ("The Denver Broncos.", "denver  broncos", 1, 1),
        ("1,000 well-known", "1000 wellknown", 1, 1),
        ("in Santa Clara", "Santa Clara, California, USA", 2 / 3, 2 / 4),
        ("otter otter otter", "an otter and a heron", 1 / 3, 1 / 3),
        ("theatre", "the theatre royal", 1, 1 / 2),
    ],
)
def test_words_are_counted_without_case_punctuation_and_articles(got, expected, precision, recall):
    assert f1_of(got, expected) == pytest.approx(2 / (1 / precision + 1 / recall))
    assert is_exact(got, expected) == (precision == recall == 1)


def test_no_shared_word_scores_nothing_and_order_matters_only_to_an_exact_match():
    assert f1_of("", "otter") == f1_of("heron", "otter") == 0
    assert f1_of("b c", "c b") == 1 and not is_exact("b c", "c b")


def test_japanese_is_compared_by_its_characters():
    assert f1_of("小笠原", "小笠原諸島") == 2 * 3 / (3 + 5)
    assert is_exact("「１２月」。", "12月") and not is_exact("12月", "1月")
