"""Training, encoding and decoding, held against a naive BPE that recounts at every step."""

import pickle
import random
import shutil
import subprocess
import sys
from collections import Counter
from itertools import pairwise, product
from pathlib import Path

import pytest

import tokenizer as package
from tokenizer import END_OF_TEXT, Tokenizer, TokenizerError, bpe, encoding, training, words

ALPHABETS = [
    "a",
    "ab",
    "aab ",
    "abc \n",
    "s're ll'!_1",
    " \n\t\u3000\x1ca.",
    "吾輩は猫である。〇、 \n",
    "a²1_ é\u0301🙂'",
]
SPLITS = ["none", "gpt2", "qwen2"]


def random_text(rng, alphabet, longest):
    runs = (rng.choice(alphabet) * rng.choice([1, 1, 1, 2, 5]) for _ in range(longest))
    return "".join(runs)[: rng.randrange(longest)]


def pieces(text, split):
    found = [text] if split == "none" else words.pattern_for(text, split).findall(text)
    return [list(piece.encode()) for piece in found]


def replace(ids, pair, token):
    result, index = [], 0
    while index < len(ids):
        hit = tuple(ids[index : index + 2]) == pair
        result.append(token if hit else ids[index])
        index += 1 + hit
    return result


def naive_train(texts, wanted, split):
    sequences, merges = [piece for text in texts for piece in pieces(text, split)], []
    while len(merges) < wanted:
        counts = Counter(pair for ids in sequences for pair in pairwise(ids))
        best = max(counts, key=counts.get, default=None)  # The first seen wins a tie.
        if counts[best] < 2:
            break
        sequences = [replace(ids, best, 256 + len(merges)) for ids in sequences]
        merges.append(best)
    return tuple(merges)


def naive_encode(text, merges, split):
    sequences = pieces(text, split)
    for token, pair in enumerate(merges, 256):
        sequences = [replace(ids, pair, token) for ids in sequences]
    return [token for ids in sequences for token in ids]


def test_banana_bandana():
    tokenizer = Tokenizer.train("banana bandana", 2048)
    assert tokenizer.merges == ((97, 110), (98, 256), (256, 97))
    assert tokenizer.vocab_size == 259
    assert tokenizer.encode("banana bandana") == [257, 258, 32, 257, 100, 258]
    assert [tokenizer.parts(id) for id in (97, 256, 258)] == [None, (97, 110), (256, 97)]
    assert tokenizer.token_bytes(257) == b"ban"


@pytest.mark.parametrize(("split", "alphabet"), list(product(SPLITS, ALPHABETS)))
def test_merges_and_ids_equal_a_naive_recount(split, alphabet):
    rng = random.Random(alphabet)
    for _ in range(12):
        texts = [random_text(rng, alphabet, 120) for _ in range(rng.randint(1, 4))]
        texts += rng.choices(texts, k=rng.randrange(2))
        wanted = rng.randrange(50)
        tokenizer = Tokenizer.train(iter(texts), 256 + wanted, split=split)
        assert tokenizer.merges == naive_train(texts, wanted, split)
        # One for each way of encoding.
        for text in texts[0], "".join(texts) + random_text(rng, alphabet, 40) + alphabet * 256:
            text = text[:600]
            assert tokenizer.encode(text) == naive_encode(text, tokenizer.merges, split)
            assert tokenizer.decode(tokenizer.encode(text)) == text


def test_merges_that_no_training_would_give_still_apply_in_order():
    """Such merges make tokens that can never form, and tokens that are spelled alike."""
    rng = random.Random(1)
    for _ in range(300):
        ids, merges = [97, 98], []
        for _ in range(rng.randrange(16)):
            if (pair := (rng.choice(ids), rng.choice(ids))) not in merges:
                ids.append(256 + len(merges))
                merges.append(pair)
        tokenizer = Tokenizer(merges)
        text = tokenizer.decode(rng.choices(ids, k=300))[:300]
        for part in text, text[:60]:
            assert tokenizer.encode(part) == naive_encode(part, merges, "none")


def test_merges_never_cross_two_texts():
    assert Tokenizer.train(["a", "b"] * 9, 300).merges == ()
    assert Tokenizer.train("", 300).merges == ()


@pytest.mark.parametrize(("split", "alphabet"), list(product(SPLITS, ALPHABETS[1:])))
def test_pieces_cut_apart_give_the_ids_of_one_pass(split, alphabet):
    rng, cuts = random.Random(alphabet), 0
    for _ in range(40):
        # Merges learned without the split also join what the split keeps apart.
        sample = random_text(rng, alphabet, 400)
        merges = Tokenizer.train(sample, 256 + rng.randrange(40), split=rng.choice(SPLITS)).merges
        tokenizer, text = Tokenizer(merges, split), random_text(rng, alphabet, 30)
        for near in range(-1, len(text) + 2):
            if (cut := tokenizer.find_cut(text, near)) is not None:
                assert 0 < cut <= near and cut < len(text)
                whole = text + random_text(rng, alphabet, 4)
                halves = tokenizer.encode(whole[:cut]) + tokenizer.encode(whole[cut:])
                assert halves == tokenizer.encode(whole)
                cuts += 1
    assert cuts > 20


@pytest.mark.parametrize("split", SPLITS)
def test_a_cut_is_found_without_spaces_but_not_within_a_run_that_merges(split):
    tokenizer = Tokenizer.train("aaaaaaaa 猫猫猫猫", 300, split=split)
    assert tokenizer.find_cut("a" * 50, 40) is None
    assert tokenizer.find_cut("吾輩は猫猫猫猫", 5) == 3


@pytest.mark.parametrize("alphabet", ALPHABETS)
@pytest.mark.parametrize("split", SPLITS[1:])
def test_small_blocks_and_full_caches_change_nothing(split, alphabet, monkeypatch):
    text = random_text(random.Random(3), alphabet, 900) + alphabet * 260
    expected = Tokenizer.train(text, 290, split=split)
    ids = expected.encode(text)
    monkeypatch.setattr(words, "BLOCK_CHARACTERS", 3)
    monkeypatch.setattr(bpe, "MAX_CACHED_WORDS", 4)
    monkeypatch.setattr(encoding, "MAX_CACHED_PAIRS", 4)
    tokenizer = Tokenizer.train(text, 290, split=split)
    assert tokenizer == expected
    assert tokenizer.encode(text) == ids
    assert len(tokenizer._cached_words) <= 4
    assert sum(map(len, tokenizer._encoder.may_follow.values())) <= 4


def test_words_split_as_gpt2_splits_them():
    expected = ["We", "'ll", " pay", " 12²", "_!'", "s", " ", " é", "\n", "\n", "猫", "。\x1c", " "]
    assert list(words.split_words("".join(expected), "gpt2")) == [expected]


def test_words_split_as_qwen2_splits_them():
    expected = ["WE", "'LL", " pay", " ", "1", "²", "_!'", "s", ":\r\n\n", " ", " é", " \n", "「猫"]
    assert list(words.split_words("".join(expected), "qwen2")) == [expected]


def test_one_endless_word_learns_no_token_past_the_limit():
    text = "a" * 50_001
    tokenizer = Tokenizer.train(text, 2048)
    assert max(len(tokenizer.token_bytes(id)) for id in range(tokenizer.vocab_size)) == 4096
    assert tokenizer.encode(text) == naive_encode(text, tokenizer.merges, "none")


def test_training_keeps_within_the_total_size_that_loading_allows(monkeypatch):
    monkeypatch.setattr(training, "MAX_TOTAL_BYTES", 256 + 2 + 4 + 8)
    assert Tokenizer.train("a" * 1000, 2048).vocab_size == 259


def test_special_tokens_take_the_last_ids_and_are_opt_in():
    specials = ["<s>", "<s>+", END_OF_TEXT]
    tokenizer = Tokenizer.train("banana bandana", 261, special_tokens=specials)
    assert tokenizer.special_tokens == {"<s>": 258, "<s>+": 259, END_OF_TEXT: 260}
    assert (tokenizer.vocab_size, tokenizer.end_of_text, tokenizer.parts(258)) == (261, 260, None)
    text = f"<s>+an{END_OF_TEXT}<s>"
    assert tokenizer.encode(text, allow_special=True) == [259, 256, 260, 258]
    assert max(tokenizer.encode(text)) == 256
    assert tokenizer.decode([259, 256, 260, 258]) == text
    assert Tokenizer([]).end_of_text is None


def test_streaming_holds_back_half_characters_and_agrees_with_decode():
    tokenizer, rng = (
        Tokenizer.train("吾輩は猫である。名前はまだ無い。🙂" * 2, 270),
        random.Random(2),
    )
    decoder = tokenizer.decoder()
    assert [decoder.feed(byte) for byte in "猫a".encode()] == ["", "", "猫", "a"]
    assert (decoder.feed(0xE7), decoder.finish()) == ("", "\ufffd")
    for _ in range(200):
        ids = rng.choices(range(120, tokenizer.vocab_size), k=8)
        assert "".join(map(decoder.feed, ids)) + decoder.finish() == tokenizer.decode(ids)


def test_labels_are_visible_and_tell_tokens_apart():
    tokenizer = Tokenizer([(0xE7, 0x8C), (256, 0xAB), (32, 257), (0xC2, 0x85), (92, 110)])
    labels = [tokenizer.label(id) for id in range(tokenizer.vocab_size)]
    assert labels[256:] == [r"\xe7\x8c", "猫", "␣猫", r"\u0085", r"\\n"]
    assert (labels[10], labels[27]) == (r"\n", r"\x1b")
    assert len(set(labels)) == len(labels) and all(map(str.isprintable, labels))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tokenizer.train("ab", 255), "from 256"),
        (lambda: Tokenizer.train("ab", 256, special_tokens=["<s>"]), "from 257"),
        (lambda: Tokenizer.train("ab", 10**9), "to 1,048,576"),
        (lambda: Tokenizer.train("ab", 300, split="words"), "'none', 'gpt2' or 'qwen2'"),
        (lambda: Tokenizer.train("a\udc80", 300), "U.DC80, a lone surrogate"),
        (lambda: Tokenizer([], "gpt2").encode("a\ud800"), "lone surrogate"),
        (lambda: Tokenizer([]).decode([256]), "no token 256"),
        (lambda: Tokenizer([]).decoder().feed(-1), "no token -1"),
        (lambda: Tokenizer([]).parts(-1), "no token -1"),
        (lambda: Tokenizer([], special_tokens="<s>"), "as a list"),
        (lambda: Tokenizer([], special_tokens=[""]), "1 to 256 characters"),
        (lambda: Tokenizer([], special_tokens=["x", "x"]), "given twice"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(TokenizerError, match=message):
        call()


def test_pickling_keeps_the_definition_and_drops_the_caches():
    tokenizer = Tokenizer([(1, 2)], "gpt2", [END_OF_TEXT], bytes(reversed(range(256))))
    fresh = pickle.dumps(tokenizer)
    tokenizer.encode("some words " * 40)
    assert pickle.dumps(tokenizer) == fresh
    assert {pickle.loads(fresh)} == {tokenizer}
    assert tokenizer != Tokenizer([(1, 2)], "gpt2", [END_OF_TEXT])


def test_the_package_works_copied_out_alone_under_another_name(tmp_path):
    shutil.copytree(Path(package.__file__).parent, tmp_path / "copy_of_bpe")
    code = "import copy_of_bpe as b; print(b.Tokenizer.train('banana', 300).encode('banana'))"
    # -S leaves only the standard library on the path.
    output = subprocess.check_output([sys.executable, "-SE", "-c", code], cwd=tmp_path, text=True)
    assert output == "[98, 256, 256, 97]\n"


@pytest.mark.parametrize("seed", range(3))
def test_with_the_qwen2_split_a_token_is_whole_characters_or_lies_within_one(seed):
    alphabet = "のはé🙂a 。" * 9 + "".join(map(chr, range(0x732B, 0x7400)))
    text = "".join(random.Random(seed).choices(alphabet, k=3000))
    for split, expected in (("qwen2", True), ("gpt2", False)):
        tokenizer = Tokenizer.train(text, 400, split=split)
        pieces = map(tokenizer.token_bytes, range(256, tokenizer.vocab_size))
        partial = [piece for piece in pieces if "\ufffd" in piece.decode(errors="replace")]
        assert all(any(piece in c.encode() for c in alphabet) for piece in partial) == expected
        assert tokenizer.decode(tokenizer.encode(text)) == text
