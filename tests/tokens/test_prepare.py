"""The split, the folder of ids, and the processes that fill it."""

import os
import random
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from corpora import BYTES, PLAN, prepared, prose, texts_of

from mlxgpt.data.dataset import read_corpus
from mlxgpt.errors import MlxgptError
from mlxgpt.records import describe_file
from mlxgpt.tokens import prepare
from mlxgpt.tokens.folder import Tokens, TokensManifest
from mlxgpt.tokens.prepare import TokenizerPlan
from tokenizer import END_OF_TEXT, Tokenizer

FILES = ["manifest.json", "tokenizer.json", "train.ids", "held_out.ids"]


@pytest.mark.parametrize(
    ("texts", "fraction", "expected"),
    [
        (["a" * 27 + "xyz"], 0.1, ["a" * 27, "xyz"]),
        (["a" * 27 + "wxyz"], 0.1, ["a" * 27, "wxyz"]),
        (["あいうえお"], 0.1, ["あいうえ", "お"]),
        (["abc"], 0, ["abc", ""]),
        (["abc"], 1, ["", "abc"]),
        (["a" * 179, "b" * 21], 0.1, ["a" * 179 + "\n", "b" * 21]),
        (["a" * 9 + "\n", "b" * 10], 0.1, ["a" * 9 + "\n" + "b" * 8, "bb"]),
    ],
)
def test_the_last_bytes_are_held_out(tmp_path, corpus_of, texts, fraction, expected):
    tokens = prepared(corpus_of(*texts), tmp_path / "t", BYTES, held_out=fraction)
    assert texts_of(tokens) == expected
    assert [tokens.train_bytes, tokens.held_out_bytes] == [len(t.encode()) for t in expected]


@pytest.mark.oracle
def test_shakespeare_holds_out_its_last_111540_bytes(tmp_path, data_file):
    path = data_file("tinyshakespeare.txt")
    tokens = prepared(read_corpus([path]), tmp_path, TokenizerPlan(512, "gpt2", True))
    text = path.read_text()
    assert texts_of(tokens) == [text[:-111_540], text[-111_540:]]
    assert tokens.held_out_bytes == 111_540


def test_the_tokenizer_never_sees_the_held_out_text(tmp_path, corpus_of):
    notes = []
    corpus = corpus_of("ab " * 90 + "z" * 30)
    tokens = prepared(corpus, tmp_path / "t", PLAN, note=notes.append)
    expected = Tokenizer.train("ab " * 90, 300, split="gpt2", special_tokens=[END_OF_TEXT])
    assert tokens.tokenizer.merges == expected.merges
    assert "vocabulary of 300, so it has 259 tokens" in notes[-1]


def test_documents_are_kept_apart_and_text_that_looks_special_is_not(tmp_path, corpus_of):
    texts = ["one", f"a{END_OF_TEXT}b", "one", "three"]
    tokenizer = Tokenizer([], special_tokens=[END_OF_TEXT])
    tokens = prepared(corpus_of(*texts), tmp_path / "t", tokenizer, held_out=0)
    assert tokens.train.tolist() == [*b"one", 256, *texts[1].encode(), 256, *b"three"]
    assert tokens.train_bytes == 23


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize("split", ["none", "gpt2"])
def test_cut_text_gives_the_ids_of_one_pass(tmp_path, corpus_of, monkeypatch, split, cores):
    monkeypatch.setattr(prepare, "CHUNK_BYTES", 64)
    monkeypatch.setattr(prepare, "BYTES_PER_PROCESS", 1)
    monkeypatch.setattr(prepare, "core_count", lambda: cores)
    texts = [prose(0, 3000), "a" * 500 + prose(1), *(f"{n}{prose(n, 5)}" for n in range(40))]
    corpus, seen = corpus_of(*texts), []
    plan = TokenizerPlan(280, split, True)
    tokens = prepared(
        corpus, tmp_path / "t", plan, held_out=0, progress=lambda *counts: seen.append(counts)
    )
    encode, end = tokens.tokenizer.encode, tokens.tokenizer.end_of_text
    assert tokens.train.tolist() == [i for text in texts for i in [*encode(text), end]][:-1]
    assert isinstance(tokens.train, np.memmap)
    assert len(seen) > 50 and seen == sorted(seen) and seen[-1] == (corpus.byte_count,) * 2


def test_text_with_no_place_to_cut_is_cut_with_a_note(tmp_path, corpus_of, monkeypatch):
    monkeypatch.setattr(prepare, "CHUNK_BYTES", 33)
    monkeypatch.setattr(prepare, "UNCUT_LIMIT", 99)
    notes, tokenizer = [], Tokenizer.train("a" * 64, 260)
    corpus = corpus_of("a" * 999)
    tokens = prepared(corpus, tmp_path / "t", tokenizer, held_out=0, note=notes.append)
    assert texts_of(tokens) == ["a" * 999, ""]
    assert len(notes) == 1 and "differ from those of a single pass" in notes[0]


def test_ids_past_65535_survive(tmp_path, corpus_of):
    pairs = [(left, right) for left in range(256) for right in range(256)]
    pairs.append(pairs.pop(pairs.index((97, 98))))
    tokens = prepared(corpus_of("ab"), tmp_path / "t", Tokenizer(pairs), held_out=0)
    assert tokens.train.tolist() == [65_791]


SCRIPT = """
import sys, time
from pathlib import Path
from mlxgpt.data.dataset import read_corpus
from mlxgpt.tokens import prepare
from tokenizer import Tokenizer

prepare.CHUNK_BYTES, prepare.BYTES_PER_PROCESS, prepare.core_count = 64, 1, lambda: 2
def progress(done, total):
    if done > total // 2:
        print("encoding", flush=True)
        for _ in range(1200):  # Another thread may get the signal, and would not end a long sleep.
            time.sleep(0.05)
try:
    corpus = read_corpus([sys.argv[1]])
    prepare.prepare_tokens(corpus, Path(sys.argv[2]), Tokenizer([]), progress=progress)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_workers_need_no_main_guard_and_end_with_their_parent(tmp_path, corpus_of, stop):
    corpus, folder = corpus_of(prose(0)), tmp_path / "t"
    (tmp_path / "script.py").write_text(SCRIPT)
    parent = subprocess.Popen(
        [sys.executable, tmp_path / "script.py", tmp_path / "text.jsonl", folder],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])},
    )
    assert parent.stdout.readline() == b"encoding\n"
    parent.send_signal(stop)
    # The workers share the parent's standard error, so it closes only when they have all gone.
    assert parent.communicate(timeout=30) == (b"", b"")
    with pytest.raises(MlxgptError, match=r"manifest\.json is missing"):
        Tokens.open(folder)
    assert "".join(texts_of(prepared(corpus, folder, BYTES))) == prose(0)


def test_a_worker_that_dies_is_an_error(tmp_path, corpus_of, monkeypatch):
    monkeypatch.setattr(prepare, "BYTES_PER_PROCESS", 1)
    monkeypatch.setattr(prepare, "core_count", lambda: 2)
    (tmp_path / "dies.py").write_text("raise SystemExit(1)")
    monkeypatch.setattr("mlxgpt.tokens.worker.__file__", str(tmp_path / "dies.py"))
    with pytest.raises(MlxgptError, match="encoding the text stopped"):
        prepared(corpus_of(prose(0)), tmp_path / "t", BYTES)
    assert not list((tmp_path / "t").iterdir())


def test_only_whole_tokens_of_the_same_text_and_settings_are_reused(tmp_path, corpus_of):
    def make(name, seed=0, plan=PLAN, **options):
        notes, reuse = [], [tmp_path / "absent", tmp_path / "first"]
        prepared(
            corpus_of(prose(seed)), tmp_path / name, plan, reuse=reuse, note=notes.append, **options
        )
        return TokensManifest.read(tmp_path / name), any("Reusing" in note for note in notes)

    manifest, _ = make("first")
    assert make("second") == (manifest, True)
    assert (tmp_path / "second/train.ids").samefile(tmp_path / "first/train.ids")
    others = [
        make("text", seed=1),
        make("share", held_out=0.2),
        make("split", plan=TokenizerPlan(300, "none", True)),
        make("given", plan=BYTES),
    ]
    assert all(other != manifest and not reused for other, reused in others)
    with pytest.raises(MlxgptError, match="another text or other settings"):
        make("first", seed=1)
    assert TokensManifest.read(tmp_path / "first") == manifest

    (tmp_path / "first/train.ids").write_bytes(b"\0\0")
    assert make("third") == make("first") == (manifest, False)
    for name in FILES:
        assert (tmp_path / "third" / name).read_bytes() == (tmp_path / "first" / name).read_bytes()


def test_tokens_are_copied_where_they_cannot_be_linked(tmp_path, corpus_of, monkeypatch):
    def refuse(source, target):
        raise OSError(18, "Invalid cross-device link")

    first = prepared(corpus_of(prose(0)), tmp_path / "a", PLAN)
    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.delattr(prepare, "write_tokens")
    second = prepared(corpus_of(prose(0)), tmp_path / "b", PLAN, reuse=[tmp_path / "a"])
    assert texts_of(second) == texts_of(first)


@pytest.mark.parametrize("name", FILES)
def test_any_damage_is_refused_by_name(tmp_path, corpus_of, name):
    prepared(corpus_of(prose(0)), tmp_path / "t", PLAN)
    path, rng = tmp_path / "t" / name, random.Random(0)
    whole = path.read_bytes()
    for _ in range(100):
        at = rng.randrange(len(whole) - 1)
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        path.write_bytes(rng.choice([flipped, flipped, whole[:at], b"[" * 9000, b"null"]))
        with pytest.raises(MlxgptError, match=name):
            Tokens.open(tmp_path / "t")
    path.unlink()
    with pytest.raises(MlxgptError, match=name):
        Tokens.open(tmp_path / "t")


def test_ids_outside_the_vocabulary_are_refused_whatever_the_manifest_says(tmp_path, corpus_of):
    prepared(corpus_of("some text"), folder := tmp_path / "t", BYTES)
    (folder / "train.ids").write_bytes(np.array([1, 256], "<u2").tobytes())
    digest = describe_file(folder / "train.ids")["sha256"]
    replace(TokensManifest.read(folder), train_sha256=digest).write(folder)
    with pytest.raises(MlxgptError, match=r"train\.ids does not hold"):
        Tokens.open(folder)


def test_bad_settings_and_folders_name_their_cause(tmp_path, corpus_of):
    (tmp_path / "newer").mkdir()
    (tmp_path / "newer" / "manifest.json").write_text('{"format": 2}')
    for folder, plan, fraction, cause in [
        ("t", TokenizerPlan(100, "none", False), 0.1, "from 256"),
        ("text.jsonl/t", PLAN, 0.1, "Cannot write .*text.jsonl/t"),
        ("newer", PLAN, 0.1, "Upgrade"),
    ]:
        with pytest.raises(MlxgptError, match=cause):
            prepared(corpus_of("some text"), tmp_path / folder, plan, held_out=fraction)
