"""`inspect source`: passages of the training data, with their files and lines."""

import random
from difflib import SequenceMatcher
from pathlib import Path

import pytest
import tiny
from looked_into import saved
from small_runs import command, refusal, report

import mlxgpt
from mlxgpt.lens import sources
from mlxgpt.lens.sources import Piece, SourceIndex, write_index

OWL, LAST = "an owl «猫» counts the stairs at dusk", "nobody ever trains on this last line"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", range(20))
def test_the_first_match_is_the_longest_that_difflib_finds(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(sources, "SEGMENT", 64)
    rng = random.Random(seed)
    alphabet = rng.choice(["ab\n", "猫犬猿"])
    text, before, after = (
        "".join(rng.choices(alphabet, k=k)) for k in (500, seed % 3 * 9, seed % 2 * 9)
    )
    at = rng.choice([0, 485, rng.randrange(480)])
    query = before + text[at : at + rng.randrange(15, 40)] + after
    write_index(tmp_path, [Piece(text, "a.txt", "line", 3)])
    best, *_ = matches = SourceIndex(tmp_path).matches(query, 5)
    assert len(best["text"]) == SequenceMatcher(None, text, query, False).find_longest_match().size
    for match in matches:
        assert query.startswith(match["text"], match["start"])
        places = (at for at in range(500) if text.startswith(match["text"], at))
        assert match["line"] in {3 + text.count("\n", 0, at) for at in places}


def test_no_passage_runs_from_one_document_into_the_next(tmp_path):
    texts = ["a first document ends", " and the next one", " goes on overleaf"]
    write_index(tmp_path, [Piece(t, "a.pdf", "page", n + 1, n == 2) for n, t in enumerate(texts)])
    found = SourceIndex(tmp_path).matches("".join(texts), 5)
    assert [(m["text"], m["page"]) for m in found] == [(texts[1] + texts[2], 2), (texts[0], 1)]
    assert SourceIndex(tmp_path).matches("", 5) == SourceIndex(tmp_path).matches("first", 5) == []


def train():
    Path("a.txt").write_text(tiny.text(30))
    text = f"{tiny.text(7, 1)}So {OWL}.\n{tiny.text(30, 2)}{LAST}\n"
    Path("b.txt").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    return mlxgpt.train("a.txt", "b.txt", **tiny.OPTIONS, steps=1, held_out_from="end").run


def test_a_run_names_the_file_and_line_and_not_what_it_held_out():
    run = train()
    [match] = report("inspect", "source", "--prompt", f"X{OWL}X{LAST}")["matches"]
    assert (Path(match["file"]).name, match["line"], match["text"]) == ("b.txt", 8, OWL)
    Path("b.txt").unlink()  # The index is enough from now on.
    assert f"b.txt, line 8:\n    {OWL}" in command("inspect", "source", "--prompt", OWL).stdout
    assert mlxgpt.inspect_source(mlxgpt.load(run), OWL)["matches"][0]["line"] == 8


def test_a_file_that_has_changed_is_not_cited():
    train()
    Path("b.txt").write_text(f"{OWL}\n{LAST}\n")
    found = report("inspect", "source", "--prompt", f"{OWL}X{LAST}")
    assert found["matches"] == [{"file": None, "line": None, "text": OWL, "start": 0}]
    assert "have changed" in found["notes"]


def test_examples_are_cited_by_their_rows():
    rows = "".join(f"question {n},{OWL if n == 5 else n}\n" for n in range(9))
    Path("rows.csv").write_text("prompt,completion\n" + rows)
    base = saved(Path("base"), "gpt2", context=80).folder
    run = mlxgpt.finetune(base, "rows.csv", steps=1, held_out=0).run
    [match] = mlxgpt.inspect_source(run, OWL)["matches"]
    assert (Path(match["file"]).name, match["line"]) == ("rows.csv", 7)
    assert "is not known" in refusal("inspect", "source", "--prompt", OWL, "--model", base)
    assert "4,000 at most" in refusal("inspect", "source", "--prompt", "a" * 4001)
