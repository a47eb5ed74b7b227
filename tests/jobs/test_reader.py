"""`finetune QUESTIONS --notes`: what a reader is shown, and what its run keeps."""

import json
import shutil
from pathlib import Path

import chatting
import pytest
from handbook import own_cache  # noqa: F401
from small_runs import Listener, ended, final_bits, refusal, report, unhurried  # noqa: F401
from written import write, write_all

import mlxgpt
from mlxgpt.retrieval.prompt import FOR_A_READER, NOT_IN_NOTES
from mlxgpt.store.run import Run

pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried", "own_cache")

FACTS = {f"cat{n}": f"day {n + 100}" for n in range(80)}
ROWS = [{"question": f"When does the king see {cat}?", "answer": day} for cat, day in FACTS.items()]
OPTIONS = dict(lora=2, steps=4, batch_size=2)


@pytest.fixture(autouse=True)
def here(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [f"The king sees {cat} on {day}." for cat, day in FACTS.items()]
    write_all(Path("notes"), {f"{n}.txt": "\n\n".join(lines[n::2]) for n in range(2)})
    chatting.write_rows("q.jsonl", ROWS)


@pytest.fixture(scope="module")
def base(on_cpu, tmp_path_factory):
    mlxgpt.export(chatting.model(), folder := tmp_path_factory.mktemp("reader") / "base")
    return folder


def lessons(run):
    rows = map(json.loads, Run(Path(run)).examples.read_text().splitlines())
    return [[turn["content"] for turn in json.loads(row["messages"])[-2:]] for row in rows]


def test_answers_stand_among_distractors_or_are_withheld(base):
    mlxgpt.finetune(base, "q.jsonl", notes="notes", out="run", **OPTIONS)
    found = lessons("run")
    for (asked, answer), row in zip(found, ROWS, strict=True):
        assert asked.endswith(row["question"]) and answer in (row["answer"], NOT_IN_NOTES)
        assert (row["answer"] in asked) == (answer != NOT_IN_NOTES)
    assert sum(asked.count("The king") > 1 for asked, _ in found) > len(found) / 2
    assert 2 < sum(answer == NOT_IN_NOTES for _, answer in found) < 20


def test_the_adapter_remembers_its_prompt_even_in_an_export(base, monkeypatch):
    run = mlxgpt.finetune(base, "q.jsonl", notes=[Path("notes")], **OPTIONS).run
    mlxgpt.export(run, "merged")
    assert [mlxgpt.load(name).details.notes_prompt for name in (run, "merged")] == [
        FOR_A_READER
    ] * 2
    with pytest.warns(mlxgpt.MlxgptWarning, match="had 2 of the 2 questions"):
        chatting.write_rows(
            "two.jsonl", [row for row in ROWS if row["answer"][-2:] in ("01", "02")]
        )
        mlxgpt.evaluate(run, "two.jsonl", notes="notes", note=mlxgpt.messages.raise_warning)


def test_a_run_resumes_to_the_same_bits_after_its_notes_change(base, monkeypatch):
    mlxgpt.finetune(base, "q.jsonl", notes="notes", out="whole", **OPTIONS)
    stopped = mlxgpt.finetune(
        base, "q.jsonl", notes="notes", out="run", on_event=Listener(1), **OPTIONS
    )
    assert not stopped.finished
    shutil.copytree("run", "two")
    write(Path("notes/0.txt"), "All is different.")
    monkeypatch.setattr("mlxgpt.jobs.reader.FOR_A_READER", None)  # as a later release might
    assert "cannot continue" in refusal("finetune", "--resume", "--out=run", "--notes=q.jsonl")
    report("finetune", "--resume", "--out=run", "--notes=notes")
    assert final_bits(Path("run")) == final_bits(Path("whole"))
    assert mlxgpt.load("run").details.notes_prompt == FOR_A_READER
    two = ended("finetune", "--resume", "--out=two", "--workers=2", "--json")
    assert json.loads(two.out)["loss"] == pytest.approx(
        report("eval", "--model=whole")["loss"], rel=1e-3
    )


def test_a_run_can_be_forecast_repeated_and_branched(base, monkeypatch):
    monkeypatch.setattr("mlxgpt.tools.dry_run.TIMED_SECONDS", 0.02)
    chatting.write_rows("q.jsonl", ROWS[:10])
    options = OPTIONS | dict(notes="notes", steps=2)
    assert mlxgpt.dry_run("q.jsonl", command="finetune", model=base, **options).steps == 2
    mlxgpt.finetune(base, "q.jsonl", out="run", **options)
    assert final_bits(mlxgpt.finetune(config="run").run) == final_bits(Path("run"))
    branch = mlxgpt.finetune(branch_from="run", steps=3).run
    assert lessons(branch) == lessons("run") and mlxgpt.load(branch).details.notes_prompt


def test_a_place_is_heeded_and_a_question_without_a_passage_is_left_out(base):
    rows = [
        {"question": "Which day, then?", "answer": "The seventh", "file": "1.txt", "line": 7},
        {"question": "Who owns cat3?", "answer": "Not in the notes"},
        {"question": "Where do herons nest?", "answer": "in alders"},
        {"question": "When is cat3 seen?", "answer": "day 103", "file": "gone.txt", "line": 1},
    ]
    words = ["finetune", chatting.write_rows("few.jsonl", rows), "--notes=notes", f"--model={base}"]
    done = report(*words, "--steps=1", "--out=run")
    assert "Left out 2 questions" in done["notes"] and "few.jsonl:3" in done["notes"]
    (first, seventh), (second, refused) = lessons("run")
    assert "cat7 on" in first and seventh == "The seventh"
    assert "cat3 on" in second and refused == NOT_IN_NOTES


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        (["notes/0.txt"], "question"),
        (["q.jsonl", "--text-field=question"], "Leave out --text-field"),
        (["q.jsonl", "--exclude=*.pdf"], "matches nothing"),
        (["q.jsonl", "--lm-weight=1"], "questions about notes"),
        (["q.jsonl", "--notes=q.jsonl"], "among the notes"),
        (["other.csv"], "no passage for any"),
        (["lines.csv"], "`line` is not a whole number"),
    ],
)
def test_what_cannot_be_learned_is_refused(base, words, fault):
    write(Path("other.csv"), "question,answer\nWhere do herons nest?,in alders\n")
    write(Path("lines.csv"), "question,answer,line\nWhen is cat3 seen?,day 103,top\n")
    assert fault in refusal("finetune", *words, "--notes=notes", f"--model={base}")
