"""Every command, given what users give by accident: huge numbers, ~, locked folders, odd pipes."""

import json
import os
import shutil
from pathlib import Path

import pytest
import tiny
from small_runs import as_a_user, command, ended, report, write_text
from test_references import commands

import mlxgpt
from tokenizer import Tokenizer

FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoints"
GPT, CLASSIFIER, TRANSLATOR = (FIXTURES / name for name in ("modern", "classifier", "transformer"))
LABELS = "text\tlabel\n3 dog\t犬\n1 cat\t猫\n"
# What each command needs besides the option that is tried.
CALLS = {
    "train": ["text.txt", *tiny.FLAGS, "--steps=1"],
    "finetune": ["text.txt", "--model", GPT, "--steps=1"],
    "reinforce": ["labels.tsv", "--columns=prompt,answer", "--model", GPT, "--reward=exact"],
    "translate train": ["labels.tsv", "--steps=1"],
    "translate": ["dog", "--model", TRANSLATOR],
    "sample": ["--model", GPT, "--max-tokens=2"],
    "chat": ["--model", GPT, "--prompt=a"],
    "serve": ["--model", GPT],
    "eval": ["--model", GPT, "--task=labels.tsv"],
    "explore": ["--model", GPT, "--save=page.html"],
    "inspect analogy": ["a", "b", "c", "--model", GPT],
    "inspect neighbours": ["a", "--model", GPT],
    **{
        f"inspect {name}": ["--prompt=a", "--model", GPT]
        for name in ("attention", "layers", "next")
    },
    "inspect source": ["--prompt=a"],
    "tokenizer train": ["text.txt", "--out=t.json"],
    "tokenizer show": ["--model", GPT],
    "info": ["--preset=mini", "--tokens=9"],
    "bench": [],
    "data": ["text.txt"],
}
NUMBERS = [
    (words.removeprefix("mlxgpt "), option.opts[0])
    for words, found in commands()
    for option in found.params
    if option.type.name in ("integer", "integer range", "float")
]
# Any number means something to these: no limit, or another draw.
UNLIMITED = [("tokenizer show", "--limit"), ("eval", "--seed")]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or f"{Path.home()}/.cache"
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    write_text(tmp_path)
    Path("labels.tsv").write_text(LABELS)


@pytest.mark.parametrize(("words", "option"), NUMBERS)
def test_a_huge_number_is_refused_by_the_option_that_was_typed(words, option):
    if words == "inspect source":
        command("train", *CALLS["train"])
    result = command(*words.split(), *CALLS[words], f"{option}={10**400}")
    if option == "--top" or (words, option) in UNLIMITED:
        assert result.exit_code == 0
    else:
        message = result.stderr.rpartition("Error: ")[2]
        assert result.exit_code and option[2:] in message and "damaged" not in message
        assert not [*Path().glob("runs/*")]


@pytest.mark.parametrize(
    ("words", "option", "number"),
    [
        ("sample", "--max-tokens", 10**22),
        ("sample", "--samples", 10**12),
        ("train", "--width", 900_000),
        ("translate train", "--width", 900_000),
    ],
)
def test_a_number_past_its_limit_is_told_the_limit(words, option, number):
    message = command(*words.split(), *CALLS[words], f"{option}={number}").stderr
    assert option[2:] in message and "mlp" not in message and ("from" in message or "<=" in message)


def test_a_tilde_is_the_home_folder_in_every_path():
    shutil.copytree(CLASSIFIER, "model")
    assert mlxgpt.evaluate("~/model", "~/labels.tsv") == mlxgpt.evaluate("model", "labels.tsv")
    assert mlxgpt.evaluate_task(GPT, "~/labels.tsv")["rows"] == 2
    assert report("classify", "~/labels.tsv", "--model=~/model")["rows"] == 2
    assert report("translate", "--file=~/labels.tsv", "--model", TRANSLATOR)["translations"]
    report("tokenizer", "train", "~/text.txt", "--out=~/t.json", "--vocab-size=260")
    assert report("tokenizer", "encode", "--file=~/text.txt", "--tokenizer=~/t.json")["ids"]
    Tokenizer.load("~/t.json").save("~/u.json")
    assert command("explore", "--model", GPT, "--save=~/page.html").exit_code == 0
    report("train", "~/text.txt", *tiny.FLAGS, "--steps=1", "--out=~/run")
    assert report("train", "~/run", "--resume", "--steps=2")["step"] == 2
    assert {"t.json", "u.json", "page.html", "run"} <= set(map(str, Path().iterdir())) and not Path(
        "~"
    ).exists()


@pytest.mark.parametrize(
    ("words", "flags", "named"),
    [
        ("train", [], "runs"),
        ("train", ["--out=new"], "new"),
        ("train", ["--out=empty"], "empty/run.json"),
        ("export", ["--model", GPT, "--out=new"], "new"),
        ("explore", [], "page.html"),
        ("tokenizer train", [], "t.json"),
    ],
)
@pytest.mark.slow
def test_a_read_only_folder_is_named_as_the_cause(words, flags, named):
    Path("empty").mkdir(mode=0o555)
    Path().chmod(0o555)
    result = ended(*words.split(), *CALLS.get(words, []), *flags, preexec_fn=as_a_user)
    Path().chmod(0o755)
    assert f"Error: Cannot write {named}: Permission denied. Make it writable" in result.errors


@pytest.mark.parametrize(
    "words",
    [["train", "-"], ["translate", "--model", TRANSLATOR], ["tokenizer", "decode", "--model", GPT]],
)
def test_a_closed_standard_input_is_named(words):
    result = ended(*words, preexec_fn=lambda: os.close(0))
    assert result.status == 1 and "Standard input is closed" in result.errors


def test_training_needs_no_output_streams():
    result = ended("train", *CALLS["train"], "--json", preexec_fn=lambda: os.closerange(1, 3))
    assert result.status == 0 and Path("runs/mini-1/checkpoints/step-1").is_dir()


def test_a_result_that_cannot_be_written_names_standard_output():
    with Path("text.txt").open() as read_only:
        result = ended("info", "--preset=mini", stdout=read_only)
    assert result.status == 1 and "Cannot write standard output" in result.errors


@pytest.mark.parametrize("encoding", ["latin-1", "cp932"])
def test_a_character_that_the_output_encoding_lacks_is_escaped(encoding):
    how = dict(env=os.environ | {"PYTHONIOENCODING": encoding}, encoding=encoding)
    arguments = ["sample", *CALLS["sample"], "--prompt=é🐈"]
    assert "\\U0001f408" in ended(*arguments, **how).out
    assert json.loads(ended(*arguments, "--json", **how).out)["text"].startswith("é🐈")


@pytest.mark.parametrize("words", ["{}", "--{}", "sample --{}", "sample {}", "sample --seed={}"])
def test_a_usage_error_shows_escapes_as_text(words):
    result = command(*words.format("\x1b]0;title\x07").split(), color=True)
    assert result.exit_code == 2 and "title" in result.stderr
    assert not set(result.stderr) & {"\x1b", "\x07"}


def test_the_table_of_classify_holds_no_formula():
    formulas, plain = ["=2+3", "+A1", "-2+3", "@SUM(A1)", '"=2+3"', "＝2"], ["-1", "a=b", '"hi"']
    flags = [f"--text= {text}" for text in formulas + plain]
    lines = command("classify", "--model", CLASSIFIER, *flags).stdout.splitlines()
    assert [line.split("\t")[2] for line in lines] == [f"'{text}" for text in formulas] + plain
