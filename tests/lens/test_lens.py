"""The lens: activations against the NumPy reference, labels, merges and geometry."""

import random

import numpy as np
import pytest
import tiny

from mlxgpt import MlxgptError, reference
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.lens.geometry import Space, plane_facing, widest_plane
from mlxgpt.lens.labels import TokenLabels
from mlxgpt.lens.tokens import describe_token, position_of
from mlxgpt.lens.trace import Trace, highest
from tokenizer import Tokenizer

BYTES = TokenLabels(Tokenizer([]))
IDS = [3, 30, 7, 7, 0, 19, 12]


@pytest.mark.parametrize("family", GPT_FAMILIES)
def test_a_trace_matches_numpy(family, monkeypatch):
    monkeypatch.setattr("mlxgpt.lens.trace.ROWS_AT_ONCE", 2 * len(IDS))  # two layers, then one
    config = tiny.config(family)
    model, weights = tiny.random_model(config)
    expected = reference.activations(weights, config, IDS)
    streams = np.stack([expected[name] for name in ("embedded", "blocks.0", "blocks.1")])
    table = weights["tokens.weight"][IDS]

    trace = Trace(model, IDS, attention_of=[1, 2])

    close = dict(atol=1e-4, rtol=1e-4)
    np.testing.assert_allclose(trace.vectors(), streams, **close)
    np.testing.assert_allclose(trace.next_logits(), expected["logits"][-1], **close)
    lens = reference.lm_head(weights, config, streams)
    np.testing.assert_allclose(list(trace.lens()), lens, **close)
    for layer in (1, 2):
        probs = expected[f"blocks.{layer - 1}.attention"]
        np.testing.assert_allclose(trace.attention[layer], probs, **close)
        assert not np.triu(trace.attention[layer], 1).any()
    distances, cosines = trace.movement()
    lengths = np.sqrt((streams**2).sum(-1) * (table**2).sum(-1))
    np.testing.assert_allclose(distances, np.sqrt(((streams - table) ** 2).sum(-1)), **close)
    np.testing.assert_allclose(cosines, (streams * table).sum(-1) / lengths, **close)


def test_a_trace_is_one_forward_pass_and_keeps_only_the_attention_asked_for(monkeypatch):
    model, _ = tiny.random_model(tiny.config("mini"))
    passes, run = [], type(model).hidden_states
    monkeypatch.setattr(
        type(model), "hidden_states", lambda *a, **k: passes.append(a) or run(*a, **k)
    )
    trace = Trace(model, IDS, attention_of=[2])
    list(trace.lens()), trace.next_logits(), trace.movement()
    assert len(passes) == 1 and list(trace.attention) == [2]


def test_a_model_that_overflows_is_refused():
    model, _ = tiny.random_model(tiny.config("mini"))
    model.head.weight = model.head.weight * float("inf")
    with pytest.raises(MlxgptError, match="overflow"):
        Trace(model, IDS).next_logits()


def test_among_equal_scores_the_lowest_id_comes_first():
    assert highest(np.array([1.0, 5, 2, 5, 2]), 4) == [1, 3, 2, 4]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("猫", ["猫⅓"] * 3),
        ("é🙂", ["é½"] * 2 + ["🙂¼"] * 4),
        ("a \n\x1b\\", ["a", "␣", "\\n", "\\x1b", "\\\\"]),
        ("\u3000\u202e", ["□⅓"] * 3 + ["\\u202e⅓"] * 3),
    ],
)
def test_a_token_is_labelled_with_the_character_that_it_is_part_of(text, labels):
    assert BYTES.in_context(list(text.encode())) == labels


def test_a_token_may_end_one_character_and_begin_the_next():
    cat, dog = "猫".encode(), "犬".encode()
    labels = TokenLabels(Tokenizer([(cat[0], cat[1]), (cat[2], dog[0])]))
    assert labels.in_context(labels.tokenizer.encode("猫犬")) == ["猫⅔", "猫⅓犬⅓", "犬⅓", "犬⅓"]


def test_a_piece_alone_names_characters_that_hold_it_and_the_text_before_settles_it():
    first, second, third = "猫".encode()
    labels = TokenLabels(Tokenizer([(first, second), (256, third)]))
    alone = labels.of(256)
    assert alone.startswith("(猫") and alone.endswith("…)⅔")
    assert alone[2].encode().startswith(bytes([first, second]))
    assert labels.of(third, after=[256]) == "猫⅓"
    assert labels.of(0xFF) == "\\xff"  # No character has this byte.


def test_no_label_holds_debris_or_a_control_character():
    rng = random.Random(0)
    alphabet = "ab \n\x00\x9b猫犬はéß🙂\u2028\u202e"
    text = "".join(rng.choices(alphabet, k=2000))
    labels = TokenLabels(Tokenizer.train(text, 400))
    in_text = labels.in_context(labels.tokenizer.encode(text))
    shuffled = labels.in_context(rng.choices(range(400), k=2000))
    assert not any("…" in label or "\\xe" in label for label in in_text)
    for label in [*in_text, *shuffled, *map(labels.of, range(400))]:
        assert label and label.isprintable() and "\ufffd" not in label


def test_merges_come_in_the_order_learned_with_the_bytes_that_they_span():
    labels = TokenLabels(Tokenizer.train("banana bandana", 259))
    assert describe_token(labels, [257, 258], 1) == {
        "id": 258,
        "label": "ana",
        "bytes": [97, 110, 97],
        "merges": [
            {"id": 256, "label": "an", "parts": ["a", "n"], "start": 0, "end": 2},
            {"id": 258, "label": "ana", "parts": ["an", "a"], "start": 0, "end": 3},
        ],
    }


def test_the_merges_of_any_token_rebuild_it():
    tokenizer = Tokenizer.train(tiny.text(100), 400)
    labels = TokenLabels(tokenizer)
    for token in range(tokenizer.vocab_size):
        found = describe_token(labels, [token], 0)
        piece = bytes(found["bytes"])
        assert len(found["merges"]) == len(piece) - 1
        for merge in found["merges"]:
            assert tokenizer.token_bytes(merge["id"]) == piece[merge["start"] : merge["end"]]


@pytest.mark.parametrize(
    ("word", "text", "position"),
    [("ab", "ab ab c", 4), ("猫", "猫は", 2), ("he", "he saw the hen", 1), ("an", "banana", 4)],
)
def test_a_word_is_followed_at_the_token_where_it_last_ends(word, text, position):
    """A whole word comes before the same letters within another."""
    assert position_of(word, BYTES, list(text.encode())) == position


@pytest.mark.parametrize(
    ("split", "typed", "exact", "found"),
    [
        ("gpt2", "king", False, " king"),
        ("gpt2", "king", True, "king"),
        ("gpt2", "␣king", True, " king"),
        ("gpt2", "first", False, "first"),
        ("gpt2", "猫", False, "猫"),
        ("none", "king", False, "king "),
    ],
)
def test_a_word_is_looked_up_as_it_stands_in_a_sentence(split, typed, exact, found):
    texts = ["first", "king", "king ", "猫"] * 9 + ["a king", "a 猫"] * 9 * (split == "gpt2")
    tokenizer = Tokenizer.train(texts, 300, split=split)
    space = Space(np.ones((tokenizer.vocab_size, 2)), TokenLabels(tokenizer))
    assert [space.word(typed, exact).ids] == [tokenizer.encode(found)]
    assert len(tokenizer.encode(found)) == 1


def test_the_widest_plane_is_that_of_the_principal_components():
    points = np.random.default_rng(0).normal(3, [1, 9, 2, 5, 1], (40, 5))
    axes = np.linalg.svd(points - points.mean(axis=0)).Vh[:2]
    np.testing.assert_allclose(abs(axes @ widest_plane(points)), np.eye(2), atol=1e-9)


def test_a_plane_that_faces_a_vector_has_it_across():
    vector, *others = np.random.default_rng(0).normal(size=(9, 5))
    plane = plane_facing(vector, np.array(others))
    np.testing.assert_allclose(vector @ plane, [np.linalg.norm(vector), 0], atol=1e-9)
    np.testing.assert_allclose(plane.T @ plane, np.eye(2), atol=1e-9)


def test_a_piece_of_a_character_never_suggests_an_unrelated_script():
    japanese = (
        "吾輩は猫である。名前はまだ無い。どこで生れたかとんと見当がつかぬ。" * 9 + " да да é é"
    )
    labels = TokenLabels(Tokenizer.train([japanese * 2, japanese], 420))
    for byte in range(0x80, 0xC0):
        examples = labels.of(byte).removeprefix("(").partition("…")[0]
        assert examples and all("ぁ" <= character <= "鿿" for character in examples)
    english = TokenLabels(Tokenizer.train(tiny.text(100) + " да é" * 30, 400))
    assert [english.of(byte) for byte in (0xB4, 0xA9, 0xE1)] == [r"\xb4", r"\xa9", r"\xe1"]
    assert english.of(0xD0).startswith("(д") and english.of(0xE3).startswith("(ぁ")
