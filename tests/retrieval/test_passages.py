"""Passages end where the text's own parts do, and lose nothing."""

import random

import pytest

from mlxgpt.data.markers import Excerpt
from mlxgpt.retrieval.passages import (
    LONGEST_PASSAGE,
    LONGEST_SENTENCE,
    passages_in,
    sentences_in,
)


def cut(text):
    return [passage[:3] for passage in passages_in([Excerpt(text, 1)])]


def test_a_paragraph_has_its_line_and_the_headings_above_it():
    text = "# Guide\n\nRead me.\n\n## Leave\n### Days\nTake 25.\nOr fewer.\n\n## Pay\n\nMonthly.\n"
    assert cut(text) == [
        ("Read me.", "Guide", 3),
        ("Take 25.\nOr fewer.", "Guide > Leave > Days", 7),
        ("Monthly.", "Guide > Pay", 12),
    ]


def test_a_short_line_above_a_paragraph_is_its_heading():
    text = "社内規程\n\n休暇\n年に二十日です。\n\n給与\n====\n\n毎月払います。"
    assert cut(text) == [
        ("年に二十日です。", "社内規程 > 休暇", 4),
        ("毎月払います。", "社内規程 > 給与", 9),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Bring these:\n\n- a pen\n\n- some paper",
        "Wifi: Tanager\nDoor: 4471",
        "Ask first. The keys are kept by\nMaria in the post room.",
        "Run it.\n```\n# not a heading\nls\n```",
        "Just this",
    ],
)
def test_lists_facts_and_code_stay_together(text):
    assert cut(text) == [(text, "", 1)]


def test_a_heading_with_nothing_under_it_is_kept_as_text():
    assert cut("# A\n## Closed in May\n## B\nOpen.\n## Last") == [
        ("## Closed in May", "A", 2),
        ("Open.", "A > B", 4),
        ("## Last", "A > Last", 5),
    ]


def test_every_part_of_a_table_stands_under_its_columns():
    rows = "".join(f"| bird {n} | marsh {n} |\n" for n in range(200))
    *table, after = cut(f"# Birds\n\n| Bird | Place |\n|---|---|\n{rows}\nThat is all.")
    assert len(table) > 1 and {heading for _, heading, _ in table} == {"Birds > Bird | Place"}
    assert all(text.startswith(f"| bird {line - 5} |") for text, _, line in table)
    assert after == ("That is all.", "Birds", 206)


def test_a_passage_stays_on_its_page():
    pages = [Excerpt("It starts here and\n", page=1), Excerpt("ends here.\n", page=3)]
    assert [(p.text, p.line, p.page) for p in passages_in(pages)] == [
        ("It starts here and", None, 1),
        ("ends here.", None, 3),
    ]


def test_sentences_do_not_end_at_initials_numbers_or_inside_quotes():
    parts = [
        "Dr. J. Watt paid 3.50 e.g. today. ",
        'He said "Yes." ',
        "「はい。」と言う。",
        "終わり",
    ]
    assert list(sentences_in("".join(parts))) == parts


@pytest.mark.parametrize("seed", range(30))
def test_every_word_is_kept_and_cited_by_its_true_line(seed):
    rng = random.Random(seed)
    ends = [" "] * rng.choice([2, 30, 3000]) + [
        ". ",
        ".\n",
        "\n",
        "\n\n",
        "。",
        "\n# ",
        ":\n- ",
        " | ",
    ]
    words = [f"{rng.choice('Ww猫')}{n}x" for n in range(1500)]
    text = "".join(word + rng.choice(ends) for word in words)
    passages, lines = list(passages_in([Excerpt(text, 1)])), text.split("\n")
    kept = " ".join(f"{passage.heading} {passage.text}" for passage in passages)
    assert all(word in kept for word in words)
    for passage in passages:
        first, *_, last = [*passage.text.split("\n")[:1], *passage.text.split("\n")[-1:]]
        assert first in lines[passage.line - 1] and last in lines[passage.last_line - 1]
        assert len(passage.text.encode()) <= LONGEST_PASSAGE + LONGEST_SENTENCE


@pytest.mark.parametrize("unit", ["x", "猫", "word ", ". ", "| ", "- "])
def test_a_line_without_end_is_cut_too(unit):
    passages = cut("a" + unit * 20_000)
    assert max(len(text.encode()) for text, *_ in passages) <= LONGEST_PASSAGE + LONGEST_SENTENCE
    assert "".join(text for text, *_ in passages).replace(" ", "") == "a" + unit.strip() * 20_000
