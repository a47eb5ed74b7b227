"""The same words and ids as Hugging Face `tokenizers`, for GPT-2's vocabulary and for ours."""

import json
import random
import sys
import unicodedata
from pathlib import Path

import needs
import pytest

from mlxgpt.convert.hf_tokenizer import QWEN_WORDS
from tokenizer import END_OF_TEXT, Tokenizer
from tokenizer.words import split_words

pytestmark = pytest.mark.oracle

FRAGMENTS = [
    *" \t\n\r\v\f\x00\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u3000\ufeff",
    *"'_.!-0７²½Ⅳ〇一ー々é\u0301ßก٣",
    *["'s", "'S", "'re", "'ll", "'d", "’s", "   ", "\r\n", "the", " The", "1234", "吾輩は", "猫。"],
    *["🙂", "👩‍👩‍👧", "🇯🇵", "𠮷", "𝟘", END_OF_TEXT],
]


def generated(count):
    rng = random.Random(0)
    return ["".join(rng.choices(FRAGMENTS, k=rng.choice([3, 12, 200]))) for _ in range(count)]


def theirs_from(ours):
    tokenizers = needs.older_tokenizers()
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE(*ours.to_vocabulary()))
    theirs.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(
        add_prefix_space=False, use_regex=ours.split == "gpt2"
    )
    if ours.split == "qwen2":
        words = tokenizers.pre_tokenizers.Split(tokenizers.Regex(QWEN_WORDS), "isolated")
        theirs.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([words, theirs.pre_tokenizer])
    theirs.add_special_tokens(list(ours.special_tokens))
    return theirs


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    path = needs.hub().hf_hub_download("openai-community/gpt2", "tokenizer.json")
    model = json.loads(Path(path).read_bytes())["model"]
    merges = [tuple(merge.split(" ")) for merge in model["merges"]]
    ours = Tokenizer.from_vocabulary(model["vocab"], merges, special_tokens=[END_OF_TEXT])
    assert ours.to_vocabulary() == (model["vocab"], merges)
    saved = tmp_path_factory.mktemp("gpt2") / "tokenizer.json"
    ours.save(saved)
    return Tokenizer.load(saved), needs.older_tokenizers().Tokenizer.from_file(path)


def test_gpt2_on_generated_text(gpt2):
    ours, theirs = gpt2
    assert (ours.vocab_size, ours.end_of_text) == (50257, 50256)
    for text in generated(1000):
        ids = theirs.encode(text).ids
        assert ours.encode(text, allow_special=True) == ids
        assert ours.decode(ids) == text


@pytest.mark.parametrize("name", ["tinyshakespeare.txt", "neko.txt"])
def test_gpt2_on_real_text(gpt2, data_file, name):
    ours, theirs = gpt2
    text = data_file(name).read_text(encoding="utf-8")
    assert ours.encode(text) == theirs.encode(text).ids


@pytest.mark.parametrize("split", ["none", "gpt2", "qwen2"])
def test_our_own_merges_on_generated_text(split):
    texts = generated(300)
    sample = [text.replace(END_OF_TEXT, "") for text in texts[:150]]
    ours = Tokenizer.train(sample, 900, split=split, special_tokens=[END_OF_TEXT])
    theirs = theirs_from(ours)
    for text in texts:
        assert ours.encode(text, allow_special=True) == theirs.encode(text).ids


@pytest.mark.parametrize("split", ["none", "gpt2", "qwen2"])
@pytest.mark.parametrize("name", ["tinyshakespeare.txt", "neko.txt"])
def test_our_own_merges_on_real_text(data_file, name, split):
    text = data_file(name).read_text(encoding="utf-8")[:60_000]
    ours = Tokenizer.train(text[:30_000], 1500, split=split)
    assert ours.encode(text) == theirs_from(ours).encode(text).ids


def test_every_character_falls_on_the_same_side_of_the_split():
    splitter = needs.older_tokenizers().pre_tokenizers.ByteLevel(add_prefix_space=False)
    kinds = {}
    for character in map(chr, range(sys.maxunicode + 1)):
        kinds.setdefault(unicodedata.category(character), []).append(character)
    for category in kinds.keys() - {"Cn", "Co", "Cs"}:  # Unassigned, private use, surrogates.
        # A long run shows that its members are alike, and the probes show what they are.
        probed = kinds[category] if category in ("Cc", "Cf", "Zs") else kinds[category][:3]
        text = "".join(kinds[category]) + "".join(f"a{c}1{c}!{c}" for c in probed)
        expected = [text[start:end] for _, (start, end) in splitter.pre_tokenize_str(text)]
        assert [word for block in split_words(text, "gpt2") for word in block] == expected, category
