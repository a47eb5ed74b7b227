"""Files of the kinds that people bring, through the commands, and runs on several texts."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
from small_runs import (  # noqa: F401
    Listener,
    command,
    ended,
    final_bits,
    forged,
    refusal,
    report,
    train,
    unhurried,
)
from written import write, write_all

import mlxgpt
from mlxgpt.evaluation.held_out import choice_scores
from mlxgpt.tokens.folder import Tokens

pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried")

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    return train(write(folder / "a", tiny.text(60)), folder / "run", steps=30, context=32).run


@pytest.fixture
def tune(base, tmp_path):
    def tune(*arguments, **how):
        options = ("--model", base, "--steps=1", "--batch-size=4", "--out", tmp_path / "tuned")
        shutil.rmtree(tmp_path / "tuned", ignore_errors=True)
        return report("finetune", *arguments, *options, **how)

    return tune


def examples_of(result):
    lines = (Path(result["run"]) / "examples.jsonl").read_text("utf-8").splitlines()
    return [list(json.loads(line).values()) for line in lines]


@pytest.mark.parametrize(
    ("arguments", "documents", "absent", "said"),
    [
        ("stories_with_endoftext_lines.txt", 30, "endoftext", "--verbatim"),
        ("book_with_licence_tail.txt", 1, "Clause", "Project Gutenberg"),
        ("stories.txt.xz", 1, "\0", "Read"),
        ("posts_with_ids.csv --text-field body", 30, "2024", "30 documents"),
        ("posts_with_ids.csv --verbatim", 1, "\0", "as plain text"),
        ("instruction_array.json", 24, "{", "Joined instruction, output"),
        ("messages_one_turn.jsonl", 24, "role", "Joined messages"),
    ],
)
def test_text(arguments, documents, absent, said, tmp_path):
    name, *flags = arguments.split()
    assert report("data", CASES / name, *flags)["documents"] == documents
    result = report(
        "train", CASES / name, *flags, *tiny.FLAGS, "--steps=1", "--out", tmp_path / "run"
    )
    tokens = Tokens.open(tmp_path / "run" / "tokens")
    assert absent not in tokens.tokenizer.decode(
        [*tokens.train.tolist(), *tokens.held_out.tolist()]
    )
    assert said in result["notes"]


SAILOR, CATS = "A sailor mended an old drum.", ["I see one cats.", "Je vois un chats."]


@pytest.mark.parametrize(
    ("arguments", "count", "first", "said"),
    [
        ("four_columns_no_header.tsv --columns _,label,_,text", 24, "0", "'0' in 12 rows"),
        ("label_first_no_header.tsv", 30, "other", "its columns are label, text"),
        ("posts_one_blank_cell.csv", 39, "0", "line 19"),
        (
            "pairs_one_long_completion.jsonl",
            25,
            " " + CATS[1],
            "as too long for a context",
        ),
        ("instruction_array.json", 24, CATS[1], "Reading instruction, output"),
        ("pairs_folder", 24, " " + CATS[1], "20 to train on, 4 held out"),
        ("labels_under_another_name.jsonl --columns label=sentiment", 16, "good", "'bad' in 8"),
        ("label_folders --label-folders", 8, "neg", "'pos' in 4 rows"),
    ],
)
def test_examples(arguments, count, first, said, tune):
    name, *flags = arguments.split()
    result = tune(CASES / name, *flags)
    assert (len(examples_of(result)), examples_of(result)[0][1]) == (count, first)
    assert said in result["notes"]


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("pairs_with_comma_in_credit_column.txt", 24, CATS),
        ("pairs_with_credit_column_and_quotes.txt", 26, CATS),
        ("pairs_headed_by_language.tsv", 24, ["猫が一匹いる。", "I count cats: one."]),
    ],
)
def test_pairs(name, count, first, tmp_path):
    flags = [*tiny.FLAGS, "--context=48", "--steps=1", "--out", tmp_path / "run"]
    pairs = examples_of(report("translate", "train", CASES / name, *flags))
    lines = (CASES / name).read_text("utf-8").splitlines()[-count:]
    assert pairs == [line.split("\t")[:2] for line in lines] and pairs[0] == first


def test_an_error_suggests_the_columns_that_work(base):
    said = refusal("finetune", CASES / "four_columns_no_header.tsv", "--model", base)
    assert "['s00', '0', '*', 'Later" in said and said.endswith("--columns _,label,_,text\n")


def test_examples_are_never_learned_as_plain_text_in_silence(tune, tmp_path):
    table = (CASES / "lopsided_labels.tsv").read_text()
    assert len(examples_of(tune("-", input=table))) == 60
    assert len(examples_of(tune(write_all(tmp_path / "b", {"b.tsv": table, "README": "x"})))) == 60
    for path, said in [
        (CASES / "label_folders", "folders neg, pos as labels, add --label-folders"),
        (write(tmp_path / "a.txt", table.replace("\t", ",")), "name the columns with --columns"),
        (write(tmp_path / "c.txt", table.partition("\n")[2]), "name the columns with --columns"),
    ]:
        assert said in tune(path, "--context=8")["notes"]


@pytest.mark.parametrize("header", ["Text | Size", "Text | Label", "Prompt | Response"])
@pytest.mark.parametrize("name", ["notes.md", "NOTES.MD", "notes.rst"])
@pytest.mark.slow
def test_a_table_in_a_document_is_a_part_of_its_text(tune, tmp_path, header, name):
    rows = "".join(f"| cat {n} | {n % 2} |\n" for n in range(40))
    path = write(tmp_path / name, f"# Notes\n\n| {header} |\n|---|---|\n{rows}\nThe end.\n")
    notes = tune(path, "--context=8")["notes"]
    assert "on plain text" in notes and "--columns" not in notes


def test_a_folders_valid_file_is_what_is_scored_ever_after(tune):
    result = tune(CASES / "pairs_folder")
    for files in ([], [CASES / "pairs_folder" / "valid.jsonl"]):
        scores = mlxgpt.evaluate(result["run"], *files)
        assert scores["loss"] == pytest.approx(result["loss"], rel=1e-4)


def test_lettered_choices_are_multiple_choice(base):
    result = report("eval", "--model", base, "--task", CASES / "task_with_lettered_choices.csv")
    assert "its answer is ' pear'" in result["notes"] and "perplexity" not in result


def test_each_labels_precision_and_recall(tune):
    scores = choice_scores([0, 0, 0, 0, 1], [0, 0, 1, 2, 0], "abcd")
    assert {name: scores[name] for name in scores if ":" in name or "share" in name} == {
        "commonest_share": 3 / 5,
        **{"precision:a": 2 / 4, "recall:a": 2 / 3, "precision:b": 0, "recall:b": 0, "recall:c": 0},
    }
    run = tune(path := CASES / "lopsided_labels.tsv")["run"]
    shown = command("eval", path, "--model", run).stdout
    assert "commonest answer would score 90.0%" in shown and "'rare': " in shown


def test_fine_tuning_reports_the_score_from_before_it_began(base, tmp_path):
    text = tiny.text(100, seed=2).replace("day", "night")
    options = dict(out=tmp_path / "run", steps=20, learning_rate=0.01)
    assert not mlxgpt.finetune(
        base, write(tmp_path / "a", text), on_event=Listener(3), **options
    ).finished
    result = mlxgpt.finetune(out=tmp_path / "run", resume=True)
    tokens = Tokens.open(result.run / "tokens")
    held_out = write(tmp_path / "b", tokens.tokenizer.decode(tokens.held_out.tolist()))
    assert result.initial_scores == pytest.approx(mlxgpt.evaluate(base, held_out), rel=1e-4)
    assert result.scores["loss"] < result.initial_scores["loss"]


def test_new_text_is_trained_on_by_default_and_otherwise_that_is_said(tune, tmp_path):
    files = write(tmp_path / "old", tiny.text(100)), write_all(tmp_path / "new", {"a": "鯨" * 50})
    for flags, seen in [([], True), (["--held-out-from=end"], False)]:
        result = tune(*files, *flags)
        tokens = Tokens.open(Path(result["run"]) / "tokens")
        assert ("鯨" in tokens.tokenizer.decode(tokens.train.tolist())) == seen
        assert (f"All of {files[1]} is held out" in result["notes"]) != seen


@pytest.fixture
def sources(tmp_path):
    return write(tmp_path / "a", tiny.text(100)), write(
        tmp_path / "b", "猫が犬を見る。\n" * 99 + "x"
    )


def test_a_mixture_is_scored_by_source_and_resumes_exactly(sources, tmp_path):
    options = tiny.OPTIONS | dict(steps=8, batch_size=6, mix=[1, 3])
    whole = mlxgpt.train(
        *sources, out=tmp_path / "whole", on_event=(heard := Listener()), **options
    )
    tokens = Tokens.open(whole.run / "tokens")
    passes = 0.75 * whole.tokens_seen / len(tokens.sources[1][0])
    assert f"Source 2  75.0% of the rows, {passes:.2f} passes" in heard.notes
    held_out = write(tmp_path / "c", tokens.tokenizer.decode(tokens.sources[1][1].tolist()))
    alone = mlxgpt.evaluate(whole.run, held_out)["bits_per_byte"]
    assert whole.scores["bits_per_byte_2"] == pytest.approx(alone, rel=1e-4)
    assert mlxgpt.evaluate(whole.run)["loss_1"] == pytest.approx(whole.scores["loss_1"], rel=1e-4)

    mlxgpt.train(*sources, out=tmp_path / "cut", on_event=Listener(3), **options)
    assert "started with mix" in refusal("train", "--resume", tmp_path / "cut", "--mix=1,1")
    sources[1].unlink()
    report("train", "--resume", tmp_path / "cut", "--mix=1,3")
    assert final_bits(tmp_path / "cut") == final_bits(whole.run)


@pytest.mark.slow
def test_workers_and_a_dry_run_get_the_options_for_reading(sources, tmp_path):
    words = [
        "train",
        *sources,
        *tiny.FLAGS,
        "--steps=2",
        "--mix=3,1",
        "--encoding-of=x=ascii",
        "--encoding-of=y=ascii",
    ]
    for notes in (report(*words, "--dry-run")["notes"], ended(*words, "--workers=2").errors):
        assert "Source 2  25.0% of the rows" in notes and "'y' matches nothing" in notes


@pytest.mark.parametrize(
    ("mix", "cause"),
    [("1", "1 weight"), ("1,2,3", "3 weights"), ("1,0", "is 0.0"), ("1,nan", "nan"), ("a", "3,1")],
)
def test_bad_weights_are_refused(sources, mix, cause):
    assert cause in refusal("train", *sources, "--mix", mix)


def test_a_source_that_is_too_short_is_named(sources):
    assert f"{sources[0]} has 0 tokens" in refusal(
        "train", *sources[:1] * 2, "--mix=1,1", *tiny.FLAGS
    )


def test_a_run_from_before_today_s_reading_goes_on_with_its_own_tokens(tmp_path):
    """Format 1 read markers as text, and held out the end of several documents."""
    files = [CASES / "stories_with_endoftext_lines.txt", CASES / "book_with_licence_tail.txt"]
    options = tiny.OPTIONS | dict(steps=6, verbatim=True, held_out_from="end")
    whole = mlxgpt.train(*files, out=tmp_path / "whole", **options)
    mlxgpt.train(*files, out=tmp_path / "old", on_event=Listener(2), **options)
    with forged(tmp_path / "old" / "run.json") as record:
        for name in ("reader", "verbatim", "held_out_from"):
            del record["settings"][name]
    assert "read differently" in report("train", "--resume", tmp_path / "old")["notes"]
    assert final_bits(tmp_path / "old") == final_bits(whole.run)


def test_messages_are_conversations(tune):
    rows = examples_of(result := tune(CASES / "messages_one_turn.jsonl"))
    assert (len(rows), json.loads(rows[0][0])[-1]["content"]) == (24, CATS[1])
    assert "on conversations" in result["notes"]
