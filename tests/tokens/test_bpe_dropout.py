"""Training text spelled in other tokens."""

import random
from collections import Counter

import numpy as np
import pytest
import tiny
from small_runs import Listener, final_bits, train, unhurried, write_text  # noqa: F401

import mlxgpt
from mlxgpt.tokens.bpe_dropout import resegmented, with_bpe_dropout
from mlxgpt.tokens.windows import window_batches
from tokenizer import Tokenizer

pytestmark = pytest.mark.usefixtures("on_cpu")

TOKENIZER = Tokenizer.train(tiny.text(200), 330)
PLAIN = window_batches(np.array(TOKENIZER.encode(tiny.text(200))), 13, 5, seed=0)


def rows_of(batch):
    assert (batch["inputs"][:, 1:] == batch["targets"][:, :-1]).all()
    return np.hstack([batch["inputs"], batch["targets"][:, -1:]]).tolist()


def spelled(row):
    return b"".join(map(TOKENIZER.token_bytes, row))


def test_each_spelling_is_as_likely_as_its_merges_make_it():
    tokenizer = Tokenizer.train("abc" * 9, 258)
    [whole] = tokenizer.encode("abc")
    chance = random.Random(0)
    lengths = Counter(len([*resegmented([whole], tokenizer, 0.3, chance)]) for _ in range(10_000))
    assert lengths == pytest.approx({1: 7000, 2: 3000 * 0.7, 3: 3000 * 0.3}, abs=150)


def test_every_other_row_is_the_same_text_in_other_tokens():
    batch_at = with_bpe_dropout(PLAIN, TOKENIZER, 0.9, seed=0)
    for step in range(20):
        for row, (new, old) in enumerate(
            zip(*map(rows_of, (batch_at(step), PLAIN(step))), strict=True)
        ):
            assert spelled(old).startswith(spelled(new)) and len(new) == len(old)
            assert (new == old) == bool((row + step) % 2)


def test_the_spelling_follows_from_seed_and_step_alone():
    def rows(seed, steps):
        batch_at = with_bpe_dropout(PLAIN, TOKENIZER, 0.3, seed)
        return [rows_of(batch_at(step)) for step in steps]

    assert rows(0, range(8))[-1:] == rows(0, [7]) != rows(1, [7])


@pytest.mark.usefixtures("unhurried")
def test_it_changes_what_is_learned_and_resumes_bit_for_bit(tmp_path):
    text, options = write_text(tmp_path), dict(steps=6, bpe_dropout=0.5)
    train(text, tmp_path / "plain", steps=6)
    train(text, tmp_path / "whole", **options)
    train(text, tmp_path / "parts", on_event=Listener(stop_at=2), **options)
    mlxgpt.train(out=tmp_path / "parts", resume=True)
    plain, whole, parts = (final_bits(tmp_path / name) for name in ("plain", "whole", "parts"))
    assert plain != whole == parts


def test_with_the_qwen2_split_no_character_is_cut():
    tokenizer = Tokenizer.train(["吾輩は猫である"] * 2, 300, split="qwen2")
    ids = resegmented(tokenizer.encode("吾輩は猫である"), tokenizer, 1.0, random.Random(0))
    assert [tokenizer.decode([id]) for id in ids] == list("吾輩は猫である")
