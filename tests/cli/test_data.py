"""`mlxgpt data`."""

import json
import random

import chatting
import pytest
from chatting import turns, write_rows
from pollution import edited
from small_runs import command, contents, refusal, report
from written import documents, write, write_all

import mlxgpt
from mlxgpt.cleaning import filters

RNG = random.Random(0)
ESSAY, QUOTED = (" ".join(f"w{RNG.randrange(9999)}" for _ in range(80)) for _ in "ab")
FILES = {
    "a.txt": ESSAY,
    "b.md": edited(ESSAY, 0.02, RNG),
    "c.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in ("猫だネ。", QUOTED, ESSAY)),
    "d\x1b[2J.png": b"\0",
    "node_modules/e.js": "e",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    question = {"question": QUOTED[:40], "choices": [QUOTED[40:120].upper()], "answer": 0}
    write(tmp_path / "task.jsonl", json.dumps(question).replace(" W", "\\nW"))
    return write_all(tmp_path / "in", FILES)


def rows_of(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def test_every_document_is_written_or_accounted_for_and_no_input_changes(folder):
    before, out = contents(folder), folder.parent / "new" / "clean.jsonl"
    found = report("data", "in", "--without", "task.jsonl", "--out", out)
    counts = ("documents", "kept", "near_duplicates", "filtered", "contaminated")
    assert [found[key] for key in counts] == [4, 2, 1, 0, 1]
    assert rows_of(out) == [
        {"text": ESSAY, "source": "in/a.txt"},
        {"text": "猫だネ。", "source": "in/c.jsonl:1"},
    ]
    account = rows_of(out.with_name("clean.dropped.jsonl"))
    assert {row["source"]: row["reason"] for row in account} == {
        "in/node_modules": "generated folder",
        "in/c.jsonl:3": "duplicate row",
        "'in/d\\x1b[2J.png'": "binary file",
        "in/b.md": "near-duplicate",
        "in/c.jsonl:2": "contaminated",
    }
    assert account[-2]["original"] == "in/a.txt" and QUOTED.startswith(account[-1]["start"])
    assert contents(folder) == before
    assert documents(out.parent) == [ESSAY, "猫だネ。"]


def test_it_shows_what_train_would_read(folder):
    found, texts = mlxgpt.data("in", similarity=0.99), documents("in")
    sizes = [len(text.encode()) for text in texts]
    assert (found["kept"], found["bytes"]) == (4, sum(sizes))
    assert found["kinds"][0] == {"name": ".jsonl", "documents": 2, "bytes": sum(sizes[2:])}
    assert (found["lengths"]["shortest"], found["lengths"]["longest"]) == (12, max(sizes))
    visible = len("".join("".join(texts).split()))
    assert [found["scripts"][name] * visible for name in ("Han", "Hiragana", "Katakana")] == (
        pytest.approx([1, 1, 1])
    )
    shown = command("data", "in").stdout
    assert f"{sizes[0] / sum(sizes):.1%}" in shown and "% like in/a.txt" in shown
    assert "in/node_modules" in shown and "\x1b" not in shown and "keeps 3 of 4" in shown


def test_like_drops_what_is_unlike(folder):
    def lines(letter, count):
        return [" ".join(f"{letter}{RNG.randrange(30)}" for _ in range(50)) for _ in range(count)]

    write(folder / "good.txt", "\n".join(lines("a", 60)))
    write(folder / "raw.json", json.dumps(lines("a", 40) + lines("B", 40), indent=0))
    found = report("data", "in/raw.json", "--like", "in/good.txt")
    dropped = [int(row["source"].rpartition(":")[2]) - 2 for row in found["dropped"]]
    assert found["filtered"] == len(dropped) and set(range(40, 80)) <= set(dropped)
    assert len(dropped) < 56


def test_a_long_document_is_written_in_rows_that_can_be_read_again(folder, monkeypatch):
    monkeypatch.setattr(filters, "ROW_BYTES", 100)
    mlxgpt.data("in/a.txt", out="clean.jsonl")
    assert "".join(rows := documents("clean.jsonl")) == ESSAY and max(map(len, rows)) == 100


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out in/c.jsonl", "never overwritten"),
        ("--out clean.txt", "End it in .jsonl"),
        ("--similarity 80", "from 0.5 to 1"),
        ("--seed 1", "draws of --like"),
        ("--like absent", "absent does not exist"),
        ("--like in/a.txt --out clean.jsonl", "--like needs 10 documents"),
        ("--include a.txt --without in/a.txt --out clean.jsonl", "Every document"),
    ],
)
def test_a_refusal_writes_nothing(folder, flags, cause):
    before = contents(folder.parent)
    assert cause in refusal("data", "in", *flags.split())
    assert contents(folder.parent) == before


def test_examples_are_shown_as_the_model_will_see_them_and_cleaned_as_examples(tmp_path):
    words = [" ".join(f"w{RNG.randrange(9999)}" for _ in range(20)) for _ in range(20)]
    rows = [{"messages": turns(text, f"a{n}", system=ESSAY)} for n, text in enumerate(words)]
    path = write_rows(tmp_path / "a.jsonl", [*rows, rows[5]])
    found = report("data", path, "--out", out := tmp_path / "clean.jsonl")
    assert (found["kind"], sum(found["split"].values()), found["kept"]) == ("conversation", 21, 20)
    assert [row["messages"] for row in rows_of(out)] == [row["messages"] for row in rows]
    line = int((first := found["examples"][0])["source"].rpartition(":")[2])
    assert [part["text"] for part in first["parts"] if part["scored"]] == [f"a{line - 1}<|im_end|>"]
    model = mlxgpt.export(chatting.model(900, "Log:" + chatting.CHATML), tmp_path / "model")
    shown = command("data", path, "--model", model).stdout
    assert "Log:<|im_start|>system" in shown and f"assistant\n  ⟦a{line - 1}<|im_end|>⟧" in shown
