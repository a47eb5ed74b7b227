"""Unigram tokenizers, and SentencePiece's own file, against the library that wrote it."""

import io
import json

import exported
import needs
import published
import pytest
import tiny
from small_runs import refusal

import mlxgpt
from mlxgpt.loading import load_tokenizer

pytestmark = pytest.mark.oracle

TEXTS = [*published.TEXTS, tiny.text(5), "the ＫＩＮＧ <sep>sees  my cat"]
LLAMA = dict(normalization_rule_name="identity", remove_extra_whitespaces=False)
GEMMA = LLAMA | dict(add_dummy_prefix=False, user_defined_symbols=["<sep>", "\n"])
KINDS = {
    "llama": dict(model_type="bpe", **LLAMA),
    "gemma": dict(model_type="bpe", **GEMMA),
    "unigram": dict(model_type="unigram"),
    "marked": dict(model_type="unigram", user_defined_symbols=["<sep>"], **LLAMA),
}


def folder_with(tmp_path, **settings):
    library, model = needs.module("sentencepiece"), io.BytesIO()
    library.SentencePieceTrainer.train(
        sentence_iterator=iter(tiny.text(200).splitlines()),
        model_writer=model,
        **dict(vocab_size=330, byte_fallback=True, hard_vocab_limit=False, minloglevel=2)
        | settings,
    )
    folder = mlxgpt.export(exported.model("llama", vocab_size=330), tmp_path / "model")
    for path in folder.glob("tokenizer*"):
        path.unlink()
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return folder, library.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize("kind", KINDS)
def test_the_ids_are_sentencepieces_and_outlast_an_export(kind, tmp_path):
    folder, theirs = folder_with(tmp_path, **KINDS[kind])
    ours = mlxgpt.load(folder)
    again = mlxgpt.load(mlxgpt.export(ours, tmp_path / "again"))
    for text in TEXTS:
        ids = theirs.encode(text)
        assert ours.prompt_ids(text) == again.prompt_ids(text) == [theirs.bos_id(), *ids]
        assert ours.tokenizer.decode(ids) == theirs.decode(ids)
    assert ours.tokenizer.end_of_text == theirs.eos_id()


def test_a_unigram_model_is_tuned_and_says_why_it_is_no_gguf(tmp_path):
    needs.module("gguf")
    folder, theirs = folder_with(tmp_path, **KINDS["marked"])
    options = dict(texts=tiny.text(50), steps=1, context=16, out=tmp_path / "run")
    run = mlxgpt.finetune(folder, **options).run
    assert load_tokenizer(run).encode(TEXTS[0]) == theirs.encode(TEXTS[0])
    assert "Unigram" in refusal("export", "--model", run, "--out", tmp_path / "a.gguf")


def test_other_files_are_refused(tmp_path):
    folder, _ = folder_with(tmp_path, model_type="char")
    assert json.dumps("CHAR") in refusal("sample", "--model", folder)
    (folder / "tokenizer.model").write_text("IQ== 0\nIg== 1\n")  # tiktoken's file of that name
    assert "is damaged" in refusal("sample", "--model", folder)
