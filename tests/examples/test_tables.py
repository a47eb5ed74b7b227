"""Tables of examples, as people and spreadsheets save them."""

import csv
import gzip
import io
import random

import pytest

from mlxgpt.errors import MlxgptError
from mlxgpt.examples import tables
from mlxgpt.examples.tables import read_table

LABELS, PAIRS, CHOICES = ("text", "label"), ("prompt", "completion"), ("text", "choices", "label")
CANDIDATES = [("text",), LABELS, PAIRS, CHOICES]


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", headerless=LABELS, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, CANDIDATES, headerless=headerless, **options)

    return read


def cells(table):
    return [[row[column] for column in table.columns] for row in table.rows]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"good, 猫",1\nbad,0\n'),
        ("a.csv", '\ufeff Text ,LABEL\r\n"good, 猫",1\r\n,\r\n\r\nbad,0'),
        ("a.csv", "text;label;;\ngood, 猫;1;;\nbad;0\n"),
        ("a.csv", "sep=:\ntext:label\ngood, 猫:1\nbad:0\n"),
        ("a.csv", 'text, label\n "good, 猫", 1\nbad , 0\n'),
        ("a.csv", 'Text\nMy "best" reviews,\n\n,id,label,text\n,7,1,"good, 猫"\n,8,0,bad\n'),
        ("a.csv", 'text,label\n"good, 猫",1\ntext,label\nbad,0\n'),
        ("a.csv", '"good, 猫",1\nbad,0\n'),
        ("a.csv", "good, 猫;1\nbad;0\n"),
        ("a.tsv", "sentence\tlabel\ngood, 猫\t1\nbad\t0\n"),
        ("a.txt", "good, 猫\t1\n\nbad\t0\t\n"),
        ("a.tsv.gz", gzip.compress("good, 猫\t1\nbad\t0\n".encode())),
        ("a.jsonl", '{"Text": "good, 猫", "label": 1.0}\n\n{"label": "0", "text": "bad", "x": {}}'),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_the_way_a_table_was_saved_changes_nothing(read, name, content):
    table = read(content, name)
    assert (table.columns, cells(table)) == (LABELS, [["good, 猫", "1"], ["bad", "0"]])


def test_excels_unicode_text(read):
    table = read("text\tlabel\r\n猫\t良い\r\n".encode("utf-16"), "a.txt", encoding="utf-16")
    assert cells(table) == [["猫", "良い"]]


@pytest.mark.parametrize("header", ["", "text\tlabel\n"])
@pytest.mark.parametrize("end", ["\n", "\t\n"])
@pytest.mark.parametrize(
    "texts",
    [
        ['"it begins', "and goes on", 'and it ends"'],
        ['"Stop," he said', '"No"', 'a 12" record'],
        ['"never closed', "a, b", "c"],
    ],
)
def test_stray_quote_marks_in_tsv_are_text(read, header, texts, end):
    rows = [[text, "1"] for text in texts]
    assert cells(read(header + end.join(map("\t".join, rows)), "a.tsv")) == rows


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_what_the_csv_module_writes_comes_back_with_its_lines(read, separator, quoting):
    rng, parts = random.Random(0), ["a", " ", '"', ",", ";", "|", "\n", "猫", "\u2028"]

    def cell():
        return "".join(rng.sample([*rng.choices(parts, k=3), "x"], 4))

    for _ in range(40):
        rows, file = [[cell(), cell()] for _ in range(rng.randint(1, 4))], io.StringIO()
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([PAIRS, *rows])
        table = read(file.getvalue())
        assert cells(table) == rows
        assert table.rows[-1].line == 1 + len(rows) + "".join(map("".join, rows[:-1])).count("\n")


def test_a_single_column_keeps_its_commas(read):
    assert cells(read('text\nwell, well\n"Hi," she said\n')) == [["well, well"], ['"Hi," she said']]
    assert cells(read('text\n"well,\n""well"""\nno\n')) == [['well,\n"well"'], ["no"]]


def test_a_long_cell(read):
    assert cells(read("text,label\n" + "a" * 200_000 + ",1")) == [["a" * 200_000, "1"]]


def test_what_is_assumed_or_left_out_is_noted(read):
    table = read("Reviews\ntext,Sentiment\ngood,1\n", note=(notes := []).append)
    assert table.columns == ("text",)
    assert "header is on line 2" in notes[0] and "'Sentiment'" in notes[1]
    read("good\t1\n", note=notes.append)
    assert "no header, so its columns are text, label" in notes[2]


def test_lists(read):
    for name, content in [
        ("a.jsonl", '{"text": "Sky", "choices": ["blue", 7], "label": 0}'),
        ("a.csv", "text,choices,label\nSky,blue | 7,0"),
        ("a.csv", 'text,choices,label\nSky,"[""blue"", 7]",0'),
        ("a.tsv", 'text\tchoices\tlabel\nSky\t["blue", 7]\t0'),
    ]:
        table = read(content, name)
        assert (table.columns, table.rows[0].listed("choices")) == (CHOICES, ["blue", "7"])
    with pytest.raises(MlxgptError, match="line 2: `text` is not a list"):
        table.rows[0].listed("text")
    with pytest.raises(MlxgptError, match="line 1: `text` is a list"):
        read('{"text": ["a"]}', "a.jsonl").rows[0]["text"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", 'text,label\n"a\nb",1\n\nc,\n', ", line 5: `label` is missing or blank"),
        ("a.csv", "text,label\na,1\nb, c,0\n", ", line 3: there are 3 cells for 2 columns"),
        ("a.csv", 'text,label\na,1\n"b,0\nc,1\n', ", line 3: the quote marks do not pair up"),
        ("a.csv", "text,label,Label\na,1,0\n", ", line 2: `label` is given twice"),
        ("a.csv", "text,label\n", " has a header but no rows"),
        ("a.csv", "\n \n", " is empty"),
        ("a.csv", "review,stars\ngood,5\nbad,1\n", " does not name the columns.*'review'"),
        ("a.csv", "review,mood\na,up\nb,down\nc,up\nd,down\n", " does not name the columns"),
        ("a.csv", "prompt,answer\na,b\n", " does not name the columns.*prompt, completion"),
        ("a.tsv", "a\t1\tx\nb\t0\ty\n", " does not name the columns"),
        ("a.tsv", "a\t1\nb\n", ", line 2: `label` is missing"),
        ("a.tsv", "Reviews\na\t1\n", ", line 1: .*if it is a title"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b", "label": 1}', ", line 1: `label` is missing"),
        ("a.jsonl", '{"text": "a", "label": NaN}', ", line 1: `label` is missing"),
        ("a.jsonl", '{"text": {"en": "a"}}', ", line 1: `text` is not text"),
        ("a.json", '[\n{"text": "a"}\n]', ", line 1: this starts a JSON list"),
        ("a.xlsx", b"PK\3\4\x14\0\6\0", " is a binary file"),
        ("a.csv", "text,label\n猫,1".encode("cp932"), " is not utf-8 text.*--encoding"),
        ("a.csv", "text\n" + "a\n" * 600, " has over 1,000 characters"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_fault_is_named_with_its_file_and_line(read, monkeypatch, name, content, cause):
    monkeypatch.setattr(tables, "CHARACTER_LIMIT", 1000)
    with pytest.raises(MlxgptError, match=name + cause):
        read(content, name)


def test_a_header_is_needed_unless_the_caller_knows_the_columns(read):
    with pytest.raises(MlxgptError, match="does not name the columns"):
        read("good\t1\n", headerless=None)


def test_any_file_is_read_or_refused(read):
    rng, outcomes = random.Random(0), set()
    parts = ["text", "label", "sep=", "a", "1", " ", *',,;\t\t\n\n\n""|\r\x1f\\{}\ufeff']
    for _ in range(400):
        try:
            table = read("".join(rng.choices(parts, k=rng.randrange(14))))
            assert all(cell.strip() for row in cells(table) for cell in row)
            outcomes.add("read")
        except MlxgptError as error:
            assert "rows.csv" in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.oracle
@pytest.mark.parametrize("name", ["sst2-dev.tsv", "ja-en-dev.tsv"])
def test_published_files_without_a_header(data_file, name):
    lines = data_file(name).read_text(encoding="utf-8").splitlines()
    table = read_table(data_file(name), [LABELS], headerless=LABELS)
    assert cells(table) == [[cell.strip() for cell in line.split("\t")] for line in lines]
