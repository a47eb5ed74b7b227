"""A run is scored only on what neither it nor its parent has learned."""

import json
import random
import string
from pathlib import Path

import pytest
import tiny
from chatting import write_rows
from small_runs import Listener, refusal, report, unhurried  # noqa: F401
from written import write, write_all

import mlxgpt
from mlxgpt.store.run import Run
from mlxgpt.tokens.folder import Tokens
from mlxgpt.trainer.data import kept_examples
from mlxgpt.trainer.settings import Settings, stored_settings

pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried")


def letters(seed, length):
    return "".join(random.Random(seed).choices(string.ascii_lowercase, k=length))


def examples(numbers):
    return [{"prompt": f"q{n}", "completion": letters(n, 3)} for n in numbers]


def lines_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def sides_of(folder):
    if (run := Run(Path(folder))).tokens.exists():
        tokens = Tokens.open(run.tokens)
        return [tokens.tokenizer.decode(ids.tolist()) for ids in (tokens.train, tokens.held_out)]
    table, split = kept_examples(run, stored_settings(run, Settings))
    return [{row.prompt for row in table.rows_in(side)} for side in (split.train, split.valid)]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    text = write(folder / "a.txt", letters(0, 6000))
    return mlxgpt.train(text, out=folder / "run", steps=1, **tiny.OPTIONS).run


def test_a_branch_keeps_its_parents_split_of_a_text(base, tmp_path):
    branch = ("train", "--from", base, "--steps=2", "--out")
    assert "keeps the split" in refusal(*branch, tmp_path / "a", "--held-out=0.5")
    assert "keeps the split" in refusal(*branch, tmp_path / "a", "--held-out-from=spread")
    assert sides_of(report(*branch, tmp_path / "b", "--held-out=0.1")["run"]) == sides_of(base)
    new = letters(1, 2000)
    other = write(tmp_path / "other.txt", letters(2, 5000) + letters(0, 3000) + new)
    result = report(*branch, tmp_path / "c", other, "--held-out=0.5")
    assert sides_of(result["run"])[1] == new and "3,000 bytes" in result["notes"]


def test_a_branch_keeps_its_parents_split_of_examples(base, tmp_path):
    path = write_rows(tmp_path / "a.jsonl", examples(range(40)))
    parent = mlxgpt.finetune(base, path, steps=1, out=tmp_path / "parent").run
    branch = ("finetune", "--from", parent, "--steps=2", "--out")
    assert "keeps the split" in refusal(*branch, tmp_path / "a", "--held-out=0.5")
    assert sides_of(report(*branch, tmp_path / "b", path)["run"]) == sides_of(parent)
    write_rows(path, examples(range(60)))
    held_out = sides_of(report(*branch, tmp_path / "c", "--held-out=0.5")["run"])[1]
    assert len(held_out) > 8 and held_out.isdisjoint(sides_of(parent)[0])


def test_a_folders_test_and_its_copies_are_neither_learned_nor_stored(base, tmp_path):
    parts = {"train": range(33), "test": range(30, 50), "all": range(50)}
    folder = write_all(tmp_path / "in", {f"{n}.jsonl": lines_of(examples(parts[n])) for n in parts})
    options = dict(out=tmp_path / "run", steps=4, on_event=Listener(2))
    train, held_out = sides_of(run := mlxgpt.finetune(base, folder, **options).run)
    assert train | held_out == {f"q{n}" for n in range(30)} and len(held_out) == 3
    assert len((run / "examples.jsonl").read_text().splitlines()) == 30
    loss = mlxgpt.finetune(out=run, resume=True).scores["loss"]
    assert mlxgpt.evaluate(run / "checkpoints/step-4")["loss"] == pytest.approx(loss, rel=1e-4)
    (folder / "test.jsonl").rename(folder / "dev.jsonl")
    assert "own valid files" in refusal("finetune", folder, "--model", base, "--held-out=0.2")
    (run / "split.json").write_text((run / "split.json").read_text().replace("-", "-1", 1))
    assert "split.json is damaged" in refusal("eval", "--model", run)


@pytest.mark.parametrize("content", [lines_of(examples(range(20))), letters(0, 500)])
def test_a_folder_is_walked_once_and_a_file_read_once(base, tmp_path, monkeypatch, content):
    name = "in/a.jsonl" if content.startswith("{") else "in/a.txt"
    write_all(tmp_path, {name: content, "in/README.md": "about"})
    calls = []

    def counting(usual):
        def counted(path, *arguments, **options):
            if path.is_relative_to(tmp_path / "in"):
                calls.append(path.name)
            return usual(path, *arguments, **options)

        return counted

    for method in ("open", "iterdir"):
        monkeypatch.setattr(Path, method, counting(getattr(Path, method)))
    mlxgpt.finetune(base, tmp_path / "in", steps=1, out=tmp_path / "run")
    assert calls == ["in", "README.md", Path(name).name]


def test_a_run_resumes_when_what_it_excluded_is_gone(tmp_path):
    folder = write_all(tmp_path / "in", {"a.txt": letters(0, 500), "diary.txt": "diary"})
    options = dict(out=tmp_path / "run", steps=3, exclude="diary*", on_event=Listener(1))
    mlxgpt.train(folder, **tiny.OPTIONS, **options)
    (folder / "diary.txt").unlink()
    assert mlxgpt.train(out=tmp_path / "run", resume=True).finished
    assert mlxgpt.train(branch_from=tmp_path / "run", steps=4, out=tmp_path / "branch").finished
    write(folder / "diary.txt", "diary")
    again = report("train", "--config", tmp_path / "run", "--out", tmp_path / "again")
    assert sides_of(again["run"]) == sides_of(tmp_path / "run")
