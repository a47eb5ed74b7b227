"""`mlxgpt train` from end to end: the text that goes in, and the summary that comes out."""

import gzip
import json
import lzma
import math
import os
import random
import re
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tiny
from small_runs import TEXT, command, final_bits, process, refusal, report, write_text

from mlxgpt.data import default
from mlxgpt.store.run import Run
from mlxgpt.tokens.folder import Tokens

pytestmark = pytest.mark.usefixtures("on_cpu")

BRIEF = [*tiny.FLAGS, "--steps=2"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def training_text(run):
    tokens = Tokens.open(Path(run, "tokens"))
    return tokens.tokenizer.decode([*tokens.train.tolist(), *tokens.held_out.tolist()])


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    report("train", write_text(folder), *BRIEF, "--out", folder / "run")
    return final_bits(folder / "run")


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("-", TEXT.encode(), []),
        ("text.txt.gz", gzip.compress(TEXT.encode()), []),
        ("notepad.txt", TEXT.replace("\n", "\r\n").encode("utf-8-sig"), []),
        ("windows.txt", TEXT.encode("cp932"), ["--encoding=cp932"]),
        ("wide.txt", TEXT.encode("utf-16"), ["--encoding=utf-16"]),
        ("rows.jsonl", json.dumps({"body": TEXT}).encode(), ["--text-field=body"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_same_text_trains_the_same_model_however_it_comes(clean, name, content, flags):
    Path(name).write_bytes(content if name != "-" else b"not this file")
    report("train", name, *BRIEF, *flags, input=content)
    assert final_bits(Path("runs/mini-1")) == clean


def test_a_run_on_standard_input_resumes_without_it():
    report("train", "-", *BRIEF, input=TEXT)
    assert report("train", "--resume", "--steps=3")["step"] == 3


def test_a_folder_is_read_to_its_depth_and_what_is_skipped_is_named():
    files = {"a.txt": TEXT, "deep/er/b.md": "猫 sleeps.\n", "z copy.txt": TEXT, ".hidden": "no"}
    for name, text in (files | {"empty.txt": "", "photo.jpg": "\0\1\2"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    first = report("train", ".", *BRIEF, "--held-out-from=end")
    assert training_text(first["run"]) == TEXT + "猫 sleeps.\n"
    for kind, name in dict(hidden=".hidden", empty="empty", binary="photo", duplicate="z").items():
        assert re.search(f"Skipped 1 {kind} file .*{name}", first["notes"])
    # A second run gets a folder of its own and the first one's tokens, but not its log as text.
    second = report("train", ".", *BRIEF, "--held-out-from=end")
    assert (first["run"], second["run"]) == ("runs/mini-1", "runs/mini-2")
    assert "Reusing the tokens in runs/mini-1" in second["notes"]
    assert "Learning" not in second["notes"] and second["loss"] == first["loss"]


def test_tiny_text_trains_with_a_smaller_vocabulary(tmp_path):
    text = write_text(tmp_path, "The quick brown fox jumps over the lazy dog.\n")
    result = report("train", text, *BRIEF, "--vocab-size=2048")
    assert 256 <= result["vocab_size"] < 270 and "repeats too little" in result["notes"]
    assert f"ln V = {math.log(result['vocab_size']):.4f}" in result["notes"]
    assert report("sample", "--max-tokens=3")["tokens"] == 3


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, ["text.txt does not exist", "Name a text file"]),
        (b"", ["no text in", "text.txt"]),
        (b"x", ["has 0 tokens", "at least 13"]),
        (
            b"Too short.",
            ["has 9 tokens", "10% is held out", "at least 13", "--context or --held-out"],
        ),
        (TEXT.encode("cp932"), ["text.txt", "--encoding"]),
    ],
    ids=["missing", "empty", "one byte", "short", "not UTF-8"],
)
def test_bad_text_is_refused_and_leaves_no_run(content, words):
    if content is not None:
        Path("text.txt").write_bytes(content)
    message = refusal("train", "text.txt", *BRIEF)
    assert all(part in message for part in words) and not [*Path().glob("runs/*")]


@pytest.mark.parametrize(
    "option", ["steps=0", "minutes=nan", "learning-rate=-1", "held-out=1", "save-every=0"]
)
def test_a_bad_number_is_named(tmp_path, option):
    message = refusal("train", write_text(tmp_path), *tiny.FLAGS, f"--{option}")
    assert message.startswith(option.partition("=")[0])


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        *((words, "train") for words in ("sample", "eval", "info", "train --resume")),
        *((words, "finetune") for words in ("classify --text=a", "finetune --resume")),
        *((words, "translate train") for words in ("translate a", "translate train --resume")),
    ],
)
def test_with_no_model_yet_the_remedy_is_the_command_that_makes_one(words, remedy):
    assert f"`mlxgpt {remedy}`" in refusal(*words.split())


def test_a_python_without_lzma_loses_the_baseline_only(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lzma", None)
    result = report("train", write_text(tmp_path), *BRIEF)
    assert result["text"] and "bits_per_byte" in result and "xz_bits_per_byte" not in result


def test_with_no_network_it_trains_on_the_python_manual(tmp_path, monkeypatch):
    monkeypatch.delenv("MLXGPT_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(default, "data_folder", lambda: tmp_path / "data")
    with socket.socket() as closed:  # Bound but not listening, so that the port stays ours.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLXGPT_DATA_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/")
        result = report("train", *BRIEF, "--batch-size=64", "--held-out=0.001")
    assert "could not be fetched" in result["notes"]
    assert str(tmp_path / "data/tinyshakespeare.txt") in result["notes"]
    assert 'The "assert" statement' in training_text(result["run"])


def test_with_nothing_held_out_the_summary_says_so(tmp_path):
    result = command("train", write_text(tmp_path), *BRIEF, "--held-out=0")
    assert result.exit_code == 0 and "Nothing was held out" in result.stdout
    assert "xz" not in result.stdout and "runs/mini-1/checkpoints/step-2" in result.stdout
    assert Tokens.open(Path("runs/mini-1/tokens")).train_bytes == len(TEXT.encode())
    assert "held nothing out" in refusal("eval")


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """A run that ends while it still improves."""
    folder = tmp_path_factory.mktemp("learned")
    flags = [*tiny.FLAGS, "--steps=60", "--batch-size=32", "--learning-rate=0.03"]
    result = command("train", write_text(folder, tiny.text(200)), *flags, "--out", folder / "run")
    return folder / "run", result


def test_the_summary_puts_bits_per_byte_beside_xz(learned):
    run, result = learned
    text = tiny.text(200).encode()
    cut = len(text) - math.ceil(len(text) / 10)
    xz = 8 * (len(lzma.compress(text)) - len(lzma.compress(text[:cut]))) / (len(text) - cut)
    ours = report("eval", "--model", run)["bits_per_byte"]
    assert f"{ours:.3f} bits per byte" in result.stdout and "overfitted" not in result.output
    stated = float(re.search(r"Baseline: xz needs ([\d.]+)", result.stdout)[1])
    assert ours < stated == pytest.approx(xz, abs=0.06)  # An .xz file is padded to four bytes.
    assert f"use the best checkpoint, {run}/checkpoints/step-60\n" in result.stdout
    assert f"Next: mlxgpt sample --model {run}" in result.stderr
    assert result.stderr.count("should take about") == 1 and "\x1b" not in result.stderr


def test_a_terminal_gets_a_bar_and_the_same_notes(tmp_path):
    ours, theirs = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    arguments = ("train", write_text(tmp_path), *BRIEF, "--json")
    with process(*arguments, stderr=theirs, env=environment) as running:
        os.close(theirs)
        screen = b""
        with os.fdopen(ours, "rb", 0) as terminal, suppress(OSError):  # On Linux it ends in EIO.
            while more := terminal.read(4096):
                screen += more
        assert json.load(running.stdout)["step"] == 2
    for words in ("Device", "parameters", "to train on", "ln V", "━", "100%", "step 2, loss"):
        assert words in screen.decode()
    assert screen.rfind(b"\x1b[?25h") > screen.rfind(b"\x1b[?25l")  # The cursor is shown again.


def test_a_moved_checkpoint_samples_with_its_run_and_text_gone(learned, tmp_path):
    shutil.copytree(learned[0], "run")
    flags = ["--seed=1", "--max-tokens=20", "--prompt=the king"]
    before = report("sample", "--model=run", *flags)["text"]
    Path("run/checkpoints/step-60").rename("私のモデル")
    shutil.rmtree("run")
    assert report("sample", "--model=私のモデル", *flags)["text"] == before
    assert "not with it" in refusal("sample", "--model=私のモデル", "--copied")


def test_sample_reports_its_longest_copy(learned):
    sample = report("sample", "--model", learned[0], "--seed=0", "--max-tokens=50", "--copied")
    tokens, text = Tokens.open(learned[0] / "tokens"), sample["text"]
    source = tokens.tokenizer.decode(tokens.train.tolist())
    pieces = (text[start:end] for end in range(len(text) + 1) for start in range(end))
    longest = max(len(piece) for piece in pieces if piece in source)
    assert sample["copied"] in source and sample["copied"] in text
    assert 10 < len(sample["copied"]) == longest < len(text)


def test_a_model_that_learns_noise_by_heart_is_warned_of_and_its_best_is_used(tmp_path):
    noise = "".join(random.Random(0).choices("abcdefghijklmnop ", k=400))
    flags = [*tiny.FLAGS, "--steps=80", "--batch-size=32", "--learning-rate=0.03"]
    result = command("train", write_text(tmp_path, noise), *flags)
    history = [entry for entry in Run(Path("runs/mini-1")).history() if "scores" in entry]
    best = history[np.argmin([entry["scores"]["loss"] for entry in history])]
    assert best["step"] < 60 and "Warning: The model has overfitted" in result.stderr
    xz = float(re.search(r"Baseline: xz needs ([\d.]+)", result.stdout)[1])
    assert best["scores"]["bits_per_byte"] < xz < history[-1]["scores"]["bits_per_byte"]
    assert f"at its best: loss {best['scores']['loss']:.4f}" in result.stdout
    assert result.stdout.endswith(f"step-{best['step']}\n")
    assert report("sample", "--max-tokens=1")["step"] == best["step"]
    assert report("eval")["loss"] == pytest.approx(best["scores"]["loss"], rel=1e-5)
