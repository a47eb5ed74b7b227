"""`mlxgpt tokenizer`, used as at a terminal."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from mlxgpt.cli import main
from tokenizer import END_OF_TEXT, Tokenizer

BANANA = ["--tokenizer", "banana.json"]


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, ["tokenizer", *arguments], input=stdin, catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("banana.txt").write_text("banana bandana")
    Tokenizer([(97, 110), (98, 256), (256, 97)]).save("banana.json")


@pytest.mark.parametrize("out", ["new/t.json", "merges.bin", "banana.json"])
def test_train_saves_and_reports(out):
    result = run("train", "banana.txt", "--out", out, "--json")
    expected = {"vocab_size": 259, "merges": 3, "bytes": 14, "tokens": 6, "split": "none"}
    assert json.loads(result.stdout) == {"out": out, **expected}
    assert "too little to fill a vocabulary of 2,048" in result.stderr
    assert Tokenizer.load(out).merges == ((97, 110), (98, 256), (256, 97))


@pytest.mark.oracle
def test_tinyshakespeare_gives_the_published_count(data_file):
    result = run("train", str(data_file("tinyshakespeare.txt")), "--out", "merges.bin")
    assert "1,115,394 bytes become 359,266 tokens" in result.stdout
    assert Path("merges.bin").stat().st_size == 14_336


def test_encode_reads_an_argument_a_file_or_standard_input():
    ids = "257 258 32 257 100 258\n"
    assert run("encode", "banana bandana", *BANANA).stdout == ids
    assert run("encode", "--file", "banana.txt", *BANANA).stdout == ids
    assert run("encode", *BANANA, stdin="banana bandana").stdout == ids
    assert json.loads(run("encode", "", *BANANA, "--json").stdout) == {"ids": [], "tokens": 0}
    assert "use --file banana.txt" in run("encode", "banana.txt", *BANANA).stderr
    assert run("encode", "an" * 300, *BANANA).stdout.split() == ["256"] * 300


@pytest.mark.parametrize(
    ("saved_as", "option"), [("utf-8-sig", "utf-8"), ("cp932", "cp932"), ("utf-16", "utf-16")]
)
def test_a_windows_file_gives_the_ids_of_a_clean_one(saved_as, option):
    Path("w.txt").write_text("猫\nan", encoding=saved_as, newline="\r\n")
    result = run("encode", "--file", "w.txt", "--encoding", option, *BANANA)
    assert result.stdout == "231 140 171 10 256\n"


@pytest.mark.parametrize("text", ["", "吾輩は banana\x1b[31m\n\n"])
def test_a_pipe_through_encode_and_decode_gives_back_the_text(text):
    ids = run("encode", *BANANA, stdin=text).stdout
    assert run("decode", *BANANA, stdin=ids).stdout == text


@pytest.mark.parametrize(
    "ids", [["257", "258"], ["[257,", "258]"], ["257,258"], ["２５７、２５８"]]
)
def test_decode_reads_ids_as_people_write_them(ids):
    result = run("decode", *ids, *BANANA, "--json")
    assert json.loads(result.stdout) == {"text": "banana", "tokens": 2}


def test_show_lists_merges_and_special_tokens():
    options = ["--split", "gpt2", "--special", END_OF_TEXT, "--out", "t.json"]
    run("train", "-", *options, stdin="x 猫 猫")
    assert run("show", "--tokenizer", "t.json").stdout.splitlines() == [
        r" id  token          made from         ids",
        r"256  ␣\xe7          ␣ + \xe7          32 + 231",
        r"257  ␣\xe7\x8c      ␣\xe7 + \x8c      256 + 140",
        r"258  ␣猫            ␣\xe7\x8c + \xab  257 + 171",
        r"259  <|endoftext|>  (special)",
    ]
    report = json.loads(run("show", *BANANA, "--limit", "1", "--json").stdout)
    assert report["merges"] == [{"id": 256, "token": "an", "parts": [97, 110]}]
    assert run("encode", END_OF_TEXT, "--allow-special", "--tokenizer", "t.json").stdout == "259\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train missing.txt --out t.json", "missing.txt does not exist"),
        ("train banana.txt --out banana.txt", "is not a tokenizer"),
        ("train banana.txt --out banana.json --vocab-size 100", "vocab-size is 100"),
        ("train banana.txt --out t.bin --split gpt2", "Save it as .json"),
        ("encode x --tokenizer banana.txt", "Cannot use banana.txt as a tokenizer"),
        ("encode x --tokenizer missing.json", "does not exist"),
        ("encode --file missing.txt --tokenizer banana.json", "missing.txt"),
        ("encode x --file banana.txt --tokenizer banana.json", "not both"),
        ("encode x --tokenizer banana.json --model runs/a", "not both"),
        ("encode \udcff --tokenizer banana.json", "lone surrogate"),
        ("decode 259 --tokenizer banana.json", "ids go from 0 to 258"),
        ("decode 1.5 --tokenizer banana.json", "'1.5' is not an id"),
    ],
)
def test_a_mistake_is_explained_and_changes_no_file(arguments, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(*arguments.split())
    assert result.exit_code != 0 and message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_binary_input_is_refused():
    result = run("encode", *BANANA, stdin=b"\x89PNG\0\0\0\xff" * 50)
    assert result.exit_code == 1 and "is not utf-8 text" in result.stderr


def test_a_checkpoints_tokenizer_is_never_replaced():
    Path("checkpoint.json").write_text("{}")
    assert "is a checkpoint" in run("train", "banana.txt", "--out", "banana.json").stderr
