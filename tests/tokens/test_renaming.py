"""A row's names get new spellings, and nothing else changes."""

import re

import numpy as np
import pytest
from small_runs import Listener, final_bits, train, unhurried, write_text  # noqa: F401

import mlxgpt
from mlxgpt.tokens.folder import Tokens
from mlxgpt.tokens.renaming import shape_of, with_renaming
from mlxgpt.tokens.windows import window_batches
from tokenizer import Tokenizer

pytestmark = pytest.mark.usefixtures("on_cpu")

NAMES = ["ROMEO", "JULIET", "TYBALT", "PARIS", "NURSE", "HAMLET", "OSRIC", "LEAR", "KENT", "EDGAR"]
NAMES += [name[::-1] for name in NAMES]
# Each scene has one speaker, whose lines never change.
TEXT = "".join(f"{name}:\ngo on\n" * 30 for name in NAMES)
TOKENIZER = Tokenizer.train(TEXT, 400, split="gpt2")
IDS = np.array(TOKENIZER.encode(TEXT))


def texts(rate, seed=0):
    batch_at = window_batches(IDS, 36, 3, seed=0)
    batch_at = with_renaming(batch_at, Tokens(IDS, IDS[:0], 0, 0, TOKENIZER), rate, seed)
    for batch in map(batch_at, range(20)):
        assert (batch["inputs"][:, 1:] == batch["targets"][:, :-1]).all()
        yield from (TOKENIZER.decode(row.tolist()) for row in batch["inputs"])


@pytest.mark.parametrize("rate", [0.5, 1])
def test_a_name_is_replaced_alike_all_through_its_row_by_letters_of_its_kind(rate):
    renamed = []
    for old, new in zip(texts(0), texts(rate), strict=True):
        if len(set(re.findall("[A-Z]+", old))) == 1:
            lines = new.split("\n")[1:-1]
            (name,) = set(lines) - {"go on"}
            assert re.fullmatch("[A-Z]+:", name) and "go on" in lines
            renamed.append(name[:-1] not in NAMES)
    assert len(renamed) > 30 and np.mean(renamed) == pytest.approx(rate, abs=0.2)
    assert [*texts(rate)] == [*texts(rate)] != [*texts(rate, seed=1)]


def test_pieces_are_alike_only_in_one_script_and_case():
    pieces = ["ab", "c", "Ab", "AB", " a", "猫", "犬", "ね", "ネ", "1", ",", "."]
    shapes = [shape_of(piece.encode()) for piece in pieces]
    assert shapes[0] == shapes[1] and shapes[5] == shapes[6] and len(set(shapes)) == 10
    assert shape_of(b"\xe3\x81") != shape_of(b"\xe3\x82")


@pytest.mark.usefixtures("unhurried")
def test_it_changes_what_is_learned_and_resumes_bit_for_bit(tmp_path):
    text, options = write_text(tmp_path, TEXT), dict(steps=6, renaming=1, context=36)
    train(text, tmp_path / "plain", **options | dict(renaming=0))
    train(text, tmp_path / "whole", **options)
    train(text, tmp_path / "parts", on_event=Listener(stop_at=2), **options)
    mlxgpt.train(out=tmp_path / "parts", resume=True)
    plain, whole, parts = (final_bits(tmp_path / name) for name in ("plain", "whole", "parts"))
    assert plain != whole == parts
