"""A foreign tokenizer gives the library's ids, whole or in pieces, here or in a worker."""

import json
import pickle
import random

import needs
import numpy as np
import published
import pytest
import tiny

from mlxgpt.tokens import prepare
from mlxgpt.tokens.foreign import ForeignTokenizer, continuing, open_tokenizer, with_specials

KINDS = ["llama3", "smollm", "qwen", "sentencepiece"]
PIECES = [*"  \n\n\t'.,!1239", "the", " king", "'s", "猫", "。", "🙂", "<s>", "\r\n"]


@pytest.fixture(params=KINDS)
def tokenizer(request):
    definition = json.loads(published.tokenizer_json(request.param))
    return ForeignTokenizer(definition, {"eos_token": "</s>"})


def random_text(seed, pieces):
    return "".join(random.Random(seed).choices(PIECES, k=pieces))


def test_the_tokens_bytes_are_the_text(tokenizer):
    following = continuing(tokenizer)
    for seed in range(50):
        ids = following.encode(text := random_text(seed, 30))
        assert b"".join(map(following.token_bytes, ids)) == text.encode()
        assert not {*ids} & {*tokenizer.special_tokens.values()}


def test_a_text_cut_for_workers_gives_the_ids_of_one_pass(
    tokenizer, corpus_of, tmp_path, monkeypatch
):
    monkeypatch.setattr(prepare, "CHUNK_BYTES", 500)
    monkeypatch.setattr(prepare, "BYTES_PER_PROCESS", 2000)
    text, notes = "a" + random_text(0, 4000).replace("\r", "") + "z", []
    tokens = prepare.prepare_tokens(corpus_of(text), tmp_path / "t", tokenizer, note=notes.append)
    np.testing.assert_array_equal(tokens.train, continuing(tokenizer).encode(text))
    assert (tokens.train_bytes, tokens.tokenizer, notes) == (len(text.encode()), tokenizer, [])


def test_it_is_saved_and_pickled_whole(tokenizer, tmp_path):
    grown = with_specials(tokenizer, ["</s>", "<|new|>"])
    assert grown.special_tokens["<|new|>"] == tokenizer.vocab_size == grown.vocab_size - 1
    grown.save(tmp_path / "t.json")
    for copy in (open_tokenizer(tmp_path / "t.json"), pickle.loads(pickle.dumps(grown))):
        assert copy == grown != tokenizer
        assert copy.encode("<|new|>", allow_special=True) == [tokenizer.vocab_size]


def test_added_tokens_leave_the_definition_in_the_format_that_transformers_reads(tokenizer):
    grown = with_specials(tokenizer, ["<|new|>", "a"])
    assert grown.special_tokens["a"] == tokenizer.to_vocabulary()[0]["a"]
    assert grown.definition | {"added_tokens": []} == tokenizer.definition | {"added_tokens": []}


def test_a_tokens_parts_spell_it(tokenizer):
    needs.module("tokenizers")
    merged = [id for id in tokenizer.encode(tiny.text(20)) if tokenizer.parts(id)]
    assert len(merged) > 50
    for id in merged:
        assert b"".join(map(tokenizer.token_bytes, tokenizer.parts(id))) == tokenizer.token_bytes(
            id
        )
