"""Tokenizers written down: JSON, merges.bin and GPT-2's vocabulary, whole and damaged."""

import json
import os
import random
import struct

import pytest

from tokenizer import END_OF_TEXT, Tokenizer, TokenizerError

BANANA = Tokenizer([(97, 110), (98, 256), (256, 97)])
SHUFFLED = Tokenizer(
    [(5, 9), (256, 7)], "gpt2", [END_OF_TEXT, "猫"], bytes(random.Random(0).sample(range(256), 256))
)
FORMAT_1 = """{
  "format": 1,
  "split": "none",
  "special_tokens": [],
  "merges": [[97, 110], [98, 256], [256, 97]]
}
"""


def binary(merges):
    return b"".join(struct.pack("<ii", *pair) for pair in merges)


def changed(**fields):
    return json.dumps(json.loads(FORMAT_1) | fields).encode()


@pytest.mark.parametrize(
    ("name", "content"), [("t.json", FORMAT_1.encode()), ("merges.BIN", binary(BANANA.merges))]
)
def test_the_formats_byte_for_byte(tmp_path, name, content):
    BANANA.save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == content
    assert Tokenizer.load(str(tmp_path / name)) == BANANA


def test_json_keeps_the_split_the_special_tokens_and_the_byte_order(tmp_path):
    SHUFFLED.save(tmp_path / "t.json")
    loaded = Tokenizer.load(tmp_path / "t.json")
    assert loaded == SHUFFLED
    assert loaded.encode("a") == [random.Random(0).sample(range(256), 256).index(97)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor_loads(tmp_path, encoding):
    (tmp_path / "t.json").write_text(FORMAT_1, encoding=encoding, newline="\r\n")
    assert Tokenizer.load(tmp_path / "t.json") == BANANA


def test_merges_bin_refuses_what_it_would_lose(tmp_path):
    with pytest.raises(TokenizerError, match=r"word split or special tokens or another order"):
        SHUFFLED.save(tmp_path / "merges.bin")
    assert list(tmp_path.iterdir()) == []


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    BANANA.save(tmp_path / "t.json")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*t\.json"):
        SHUFFLED.save(tmp_path / "t.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == [FORMAT_1]


DOUBLING = [(97, 97), *((token, token) for token in range(256, 300))]
MANY_LONG = DOUBLING[:11] + [(266, token) for token in range(256)]
MANY_LONG += [(token, byte) for token in range(267, 400) for byte in range(256)]


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".json", b"", "not JSON"),
        (".json", b"[" * 100_000, "not JSON"),
        (".json", b"9" * 10_000, "not JSON"),
        (".json", binary(BANANA.merges), "ends in .bin"),
        (".json", b'{"version": "1.0", "model": {}}', "did not write it"),
        (".json", changed(format=2), "Upgrade"),
        (".json", changed(format="1"), "format is '1'"),
        (".json", changed(lowercase=True), "unknown field 'lowercase'"),
        (".json", changed(split=None), '"split" is missing'),
        (".json", changed(special_tokens=["\ud800"]), "surrogate"),
        (".json", changed(byte_order=[0] * 256), "each of the 256 bytes once"),
        (".json", changed(byte_order=[256]), "from 0 to 255"),
        (".json", changed(merges=[[97, True]]), "Merge 0 is"),
        (".json", changed(merges=[[1, 2, 3]]), "Merge 0 is"),
        (".json", changed(merges=DOUBLING), "token of 8,192 bytes"),
        (".bin", binary(DOUBLING), "token of 8,192 bytes"),
        (".bin", binary(MANY_LONG), "the limit is 67,108,864"),
        (".bin", binary([(1, 2), (1, 2)]), "Merge 1 repeats merge 0"),
        (".bin", binary([(1, 256)]), "two ids from 0 to 255"),
        (".bin", binary([(-1, 2)]), "two ids from 0 to 255"),
        (".bin", binary(BANANA.merges)[:-1], "23 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, suffix, content, message):
    path = tmp_path / f"bad{suffix}"
    path.write_bytes(content)
    with pytest.raises(TokenizerError, match=f"bad{suffix}.*{message}"):
        Tokenizer.load(path)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "model.bin").open("wb") as file:
        file.truncate(1 << 31)
    with pytest.raises(TokenizerError, match="larger than any tokenizer"):
        Tokenizer.load(tmp_path / "model.bin")


@pytest.mark.parametrize("suffix", [".json", ".bin"])
def test_a_mutated_file_works_or_is_refused(tmp_path, suffix):
    rng, path, text = random.Random(suffix), tmp_path / f"t{suffix}", "banana bandana 猫 " * 20
    Tokenizer.train(text, 266).save(path)
    original, loaded = path.read_bytes(), 0
    for _ in range(600):
        start = rng.randrange(len(original))
        patch = bytes(rng.choices(b'0123456789[]{},"-.e\0\1\xff', k=rng.randrange(3)))
        path.write_bytes(original[:start] + patch + original[start + rng.randrange(3) :])
        try:
            tokenizer = Tokenizer.load(path)
        except TokenizerError:
            continue
        assert tokenizer.decode(tokenizer.encode(text)) == text
        loaded += 1
    assert 20 < loaded < 580


def test_a_vocabulary_is_spelled_as_gpt2_spells_it_and_comes_back():
    vocab, merges = Tokenizer([(32, 116), (256, 10)], special_tokens=["<a b>"]).to_vocabulary()
    assert merges == [("Ġ", "t"), ("Ġt", "Ċ")]
    assert (vocab["Ā"], vocab["ĠtĊ"], vocab["<a b>"], len(vocab)) == (0, 257, 258, 259)
    vocab, merges = SHUFFLED.to_vocabulary()
    specials = ["猫", END_OF_TEXT]  # Their ids come from the vocabulary, not from this order.
    assert Tokenizer.from_vocabulary(vocab, merges, special_tokens=specials) == SHUFFLED


def test_tokens_that_are_spelled_alike_cannot_be_a_vocabulary():
    twice = Tokenizer([(97, 98), (256, 99), (98, 99), (97, 258)])
    with pytest.raises(TokenizerError, match="257 and 259 are both spelled 'abc'"):
        twice.to_vocabulary()
    with pytest.raises(TokenizerError, match="256 and 257 are both spelled 'ab'"):
        Tokenizer([(97, 98)], special_tokens=["ab"]).to_vocabulary()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda vocab, merges: vocab.pop("Ġ"), "lacks byte 0x20"),
        (lambda vocab, merges: vocab.update(a=300), "has id 98, but must have id 97"),
        (lambda vocab, merges: vocab.update(a="97"), "the id '97'"),
        (lambda vocab, merges: vocab.update(ban=258, ana=257), "'ban' has id 258"),
        (lambda vocab, merges: vocab.pop("ana"), "'ana' is not in the vocabulary"),
        (lambda vocab, merges: vocab.update({"<pad>": 259}), "No merge makes the token '<pad>'"),
        (lambda vocab, merges: merges.append(("b", "an")), "'ban' is defined twice"),
        (lambda vocab, merges: merges.reverse(), "Merge 0 is"),
        (lambda vocab, merges: merges.append("a n"), "Merge 3 is"),
    ],
)
def test_a_vocabulary_that_cannot_be_expressed_is_refused(change, message):
    vocab, merges = BANANA.to_vocabulary()
    change(vocab, merges)
    with pytest.raises(TokenizerError, match=message):
        Tokenizer.from_vocabulary(vocab, merges)
