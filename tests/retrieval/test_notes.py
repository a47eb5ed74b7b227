"""The index follows the files, and the search finds what a question is about."""

import gzip
import json
import os
import random
import signal
import sqlite3
import zipfile
from pathlib import Path

import pytest
from handbook import QUESTIONS, own_cache, write_handbook  # noqa: F401
from small_runs import contents, process, wait_for
from written import write, write_all

import mlxgpt
from mlxgpt import MlxgptError, Notes
from mlxgpt.messages import Caution

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mlxgpt.retrieval.notes.LOOK_SPACING", 0)  # A busy machine looks slowly.


def notes_of(files, **options):
    return Notes(write_all(Path("notes"), files), **options)


def texts(notes, question):
    return [source["text"] for source in notes.search(question)]


def test_each_question_on_the_handbook_finds_its_passage_in_any_format():
    notes = Notes(write_handbook(Path("handbook")))
    for question, answer, file in QUESTIONS:
        sources = notes.search(question)
        assert any(s["file"] == f"handbook/{file}" and answer in s["text"] for s in sources), (
            question
        )
    places = [
        notes.search(word)[0] for word in ("lanyard", "parental", "salary", "toner", "goggles")
    ]
    assert [(s.get("line"), s.get("page"), s["heading"]) for s in places] == [
        (7, None, "The office > Visitors"),
        (13, None, "Time off > New parents"),
        (None, None, "Pay and expenses > Salary"),
        (None, None, "Equipment > Printing"),
        (None, 2, "Safety > The workshop"),
    ]


@pytest.mark.parametrize(
    ("question", "line"),
    [("休暇は何日ですか", 1), ("鮭", 3), ("ﾊﾟｽﾜｰﾄﾞは?", 5), ("りんご", 7), ("vpn", 5), ("会議", 9)],
)
def test_japanese_words_of_any_length_are_found(question, line):
    paragraphs = [
        "有給休暇は年に二十日です。",
        "昼は鮭を焼きます。",
        "ＶＰＮのパスワードは毎月変えます。",
    ]
    paragraphs += [
        "おやつはりんごです。",
        "毎週月曜日の朝には本社の二階に社員の全員が集まる会\n議があります。",
    ]
    assert notes_of({"a.txt": "\n\n".join(paragraphs)}).search(question)[0]["line"] == line


def test_endings_accents_and_case_do_not_matter():
    notes = notes_of({"a.txt": "The Café closes early.\n\nThe shop opens late.\n"})
    assert texts(notes, "cafes closing") == ["The Café closes early."]


@pytest.mark.parametrize(
    "question",
    ['"', "a AND", "NEAR(otter", "text:otter*", "'; DROP TABLE files; --", "\0", "\ud800", ""],
)
def test_a_question_is_never_taken_for_a_query(question):
    notes = notes_of({"a.txt": "The otter swims."})
    assert texts(notes, question) == (["The otter swims."] if "otter" in question else [])
    assert texts(notes, f"{question} otter") == ["The otter swims."]


def test_a_row_keeps_every_column_under_its_name():
    row = {"title": "Kiln", "text": "It is hot.", "limits": {"degrees": 1200}}
    notes = notes_of(
        {"a.csv": "Prices\nItem;Euros\nteapot;12\nvase;30\n", "b.jsonl": json.dumps(row)}
    )
    assert [(s["line"], s["text"]) for s in notes.search("vase")] == [(4, "Item: vase; Euros: 30")]
    assert texts(notes, "kiln") == ["title: Kiln; It is hot.; degrees: 1200"]


@pytest.mark.parametrize(
    "table",
    [
        "Item,Euros,Place\npot,12,top\tshelf\nvase,30,cellar\n",
        "What,,Where\nItem,Euros,Place\npot,12,shelf\nvase,30,cellar\n",
        "Item;Euros;Place\npot;1,5;shelf, top\nvase;30;cellar\n",
    ],
)
def test_a_tables_separator_and_header_are_found(table):
    assert texts(notes_of({"a.csv": table}), "vase") == ["Item: vase; Euros: 30; Place: cellar"]


def test_archives_are_read_and_private_files_are_not():
    files = {"a.txt.gz": gzip.compress(b"An otter."), "passwords.txt": "A heron.", ".b": "A heron."}
    with zipfile.ZipFile(write_all(Path("notes"), files) / "c.zip", "w") as archive:
        archive.writestr("in/d.md", "\nA wren.")
    notes = Notes("notes")
    found = [(s["file"], s["line"]) for s in notes.search("otter, wren or heron")]
    assert sorted(found) == [("notes/a.txt.gz", 1), ("notes/c.zip/in/d.md", 2)]


def test_a_file_that_cannot_be_read_is_named_at_every_start_and_an_option_mends_it():
    files = {"a.txt": "An otter.", "b.txt": "鷺がいる。".encode("cp932"), "c.doc": "x"}
    for _ in range(2):
        notes_of(files, note=(said := []).append) if _ == 0 else Notes(
            "notes", note=(said := []).append
        )
        warned = "\n".join(line for line in said if isinstance(line, Caution))
        assert "--encoding-of /b.txt=" in warned and "c.doc" in warned
    assert texts(Notes("notes", encoding_of="b.txt=cp932"), "鷺") == ["鷺がいる。"]
    assert texts(Notes("notes", encoding="cp932", exclude="a.txt"), "otter") == []
    with pytest.raises(MlxgptError, match="not utf-8"):
        Notes("notes/b.txt")


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        ([], "Name the files"),
        (["gone"], "does not exist"),
        (["-"], "a file or a folder"),
        (["empty"], "no text"),
    ],
)
def test_bad_notes_are_refused(paths, words):
    write(Path("empty/a.txt"), " \n")
    with pytest.raises(MlxgptError, match=words):
        Notes(*paths)


def test_only_the_owner_reads_the_index_and_the_files_stay_as_they_were(own_cache):  # noqa: F811
    folder = write_all(Path("notes"), {"a.txt": "An otter."})
    before, mask = (contents(folder), folder.stat().st_mtime_ns), os.umask(0)
    try:
        Notes(folder)
    finally:
        os.umask(mask)
    modes = [path.stat().st_mode & 0o777 for path in (own_cache, *own_cache.iterdir())]
    assert modes == [0o700, 0o600] and (contents(folder), folder.stat().st_mtime_ns) == before


def test_a_second_start_reads_only_what_changed_even_under_its_old_date():
    notes_of({"a.txt": "An otter.", "b.txt": "A heron."})
    Notes(Path("notes").absolute(), note=(said := []).append)
    assert said == ["The notes have 2 passages in 2 files."]
    was = Path("notes/b.txt").stat()
    while Path("notes/b.txt").stat().st_ctime_ns == was.st_ctime_ns:
        os.utime(write(Path("notes/b.txt"), "A crane."), ns=(was.st_atime_ns, was.st_mtime_ns))
    notes = Notes("notes", note=said.append, progress=(fractions := []).append)
    assert said[1] == "Indexing 1 file." and fractions == [1]
    assert texts(notes, "crane heron") == ["A crane."]


def test_a_named_file_may_go_or_break_while_the_notes_are_open():
    paths = [write(Path(f"{bird}.txt"), f"A {bird}.") for bird in ("heron", "wren", "crane")]
    notes = Notes(*paths, note=(said := []).append)
    paths[0].unlink(), write(paths[1], b"\xff")
    assert texts(notes, "heron wren crane") == ["A crane."] and "wren.txt is not utf-8" in said[-1]


def test_after_any_changes_it_finds_what_a_fresh_index_does(own_cache):  # noqa: F811
    rng, words = random.Random(0), ["otter", "heron", "wren", "猫", "休暇", "running", "café"]
    notes = notes_of({"kept.txt": "Nothing."})
    for turn in range(25):
        file = Path(f"notes/{rng.randrange(4)}.txt")
        lines = (" ".join(rng.choices(words, k=4)) + f" n{turn}{n}." for n in range(turn + 1))
        file.unlink(missing_ok=True) if turn % 4 == 3 else write(file, "\n\n".join(lines))
        found = [
            sorted(map(str, notes.search(word, 20))) for word in (f"n{turn}0", f"n{turn - 4}0")
        ]
        assert bool(found[0]) == (turn % 4 != 3)
    fresh = Notes("notes", verbatim=True)
    assert len(list(own_cache.iterdir())) == 2
    stems = [
        sqlite3.connect(file).execute("SELECT * FROM stems").fetchall()
        for file in own_cache.iterdir()
    ]
    assert stems[0] == stems[1] and notes.search("n240 猫", 1) == fresh.search("n240 猫", 1)


@pytest.mark.parametrize("damage", [lambda old: b"junk" * 999, lambda old: old[: len(old) // 2]])
def test_a_damaged_index_is_built_again(own_cache, damage):  # noqa: F811
    notes_of({"a.txt": "An otter."})
    (file,) = own_cache.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert texts(Notes("notes"), "otter") == ["An otter."]


def test_an_index_that_is_long_unused_is_deleted(own_cache):  # noqa: F811
    Notes(write(Path("a.txt"), "An otter."))
    os.utime(old := next(own_cache.iterdir()), (0, 0))
    Notes(write(Path("b.txt"), "A heron."))
    assert not old.exists() and len(list(own_cache.iterdir())) == 1


def test_after_kill_9_the_finished_files_stay_and_the_rest_are_read(tmp_path, monkeypatch):
    write_all(Path("notes"), {f"{n}.txt": f"Bird{n} sings.\n\n" * 1500 for n in range(4)})
    script = """
import sys, time, mlxgpt, mlxgpt.retrieval.index as index
index.SECONDS_BETWEEN_COMMITS, index.cache_folder = 0, lambda: index.Path("cache")
index.SCHEMA += "PRAGMA cache_size = 1;"
def progress(done):
    if done > 0.55:
        print("within the third", file=sys.stderr, flush=True), time.sleep(300)
mlxgpt.Notes("notes", progress=progress)
"""
    running = process(
        program=("-c", script),
        env=os.environ | {"PYTHONPATH": str(Path(mlxgpt.__file__).parents[1])},
    )
    wait_for(running, "within the third")
    running.send_signal(signal.SIGKILL)
    running.communicate()
    assert [file.stat().st_mode & 0o777 for file in Path("cache/notes").iterdir()] == [0o600] * 2
    notes = Notes("notes", note=(said := []).append)
    assert said == ["Indexing 2 files.", "The notes have 6,000 passages in 4 files."]
    assert all(texts(notes, f"bird{n}") == [f"Bird{n} sings."] for n in range(4))


def test_common_words_alone_still_find_the_passage_that_has_them_all(monkeypatch):
    monkeypatch.setattr("mlxgpt.retrieval.search.MOST_MATCHES", 5)
    lines = [f"{word} {n}." for n in range(9) for word in ("Red", "Kite")]
    assert texts(notes_of({"a.txt": "\n\n".join([*lines, "Red kite."])}), "red kite") == [
        "Red kite."
    ]


def test_the_search_tells_when_the_notes_cannot_hold_the_answer():
    notes = Notes(write_handbook(Path("handbook"), ("md", "txt", "docx")))
    for question in (
        "What is the capital of Peru?",
        "Who painted the marble ceiling of the building?",
    ):
        assert not notes.evidence(question).may_answer
    assert all(notes.evidence(q).may_answer for q, _, file in QUESTIONS if file == "office.md")


def test_a_follow_up_finds_its_passage_and_a_new_subject_is_not_held_back():
    notes, earlier = (
        Notes(write_handbook(Path("handbook"), ("md", "txt"))),
        ["Where can staff park?"],
    )

    def heading(question, earlier):
        evidence = notes.evidence(question, earlier)
        return evidence.may_answer and evidence.sources[0]["heading"].partition(" > ")[2]

    assert heading("How much is it?", earlier) == "Parking" != heading("How much is it?", [])
    assert heading("And what does that cost?", [*earlier, "Is it far?"]) == "Parking"
    assert heading("How long is parental leave?", earlier) == "New parents"
    assert heading("What about visitors?", earlier) == "Visitors"
    assert (
        heading("How many unused days of holiday do I lose, and when does it happen?", earlier)
        == "Holidays"
    )
    assert not heading("What is the capital of Peru?", earlier) and not heading(
        "Who is Bach?", earlier
    )
    assert not heading("Is it true that penguins migrate to Peru?", earlier)


def test_a_japanese_follow_up_needs_no_pronoun():
    notes = notes_of(
        {"a.txt": "研修の料金は一万円です。\n\n駐車場は裏にあり、料金は月に三千円です。"}
    )
    lines = [
        notes.evidence("料金はいくら？", asked).sources[0]["line"]
        for asked in ([], ["駐車場はどこ？"])
    ]
    assert lines == [1, 3]


@pytest.mark.oracle
@pytest.mark.parametrize(("name", "least"), [("squad", 0.9), ("jsquad", 0.95)])
def test_the_right_paragraph_is_among_the_first_three(data_file, name, least):
    questions = data_file(f"{name}/dev.jsonl")
    notes, found = Notes(questions.parent / "notes"), []
    for row in map(json.loads, questions.read_text().splitlines()):
        places = [(Path(s["file"]).name, s["line"]) for s in notes.search(row["question"])]
        found.append((row["file"], row["line"]) in places)
    assert sum(found) / len(found) >= least
