"""Tables of examples, as people and spreadsheets save them."""

import csv
import gzip
import io
import json
import random
import tracemalloc

import pytest
from written import table_of

from mlxgpt.data import archives, collector
from mlxgpt.data.examples import Kind
from mlxgpt.errors import MlxgptError

LABELS, PAIRS, CHOICES = Kind.LABEL, Kind.COMPLETION, Kind.CHOICE
TURNS = [("system", "Be brief."), ("user", "why?"), ("assistant", "because"), ("user", "oh")]
CANDIDATES = [LABELS, PAIRS, CHOICES, Kind.TEXT]


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", headerless=LABELS, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return table_of(tmp_path / name, *CANDIDATES, headerless=headerless, **options)

    return read


def cells(table):
    return [list(row.cells.values()) for row in table.rows]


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
        ("a.tsv.gz", gzip.compress("good, 猫\t1\nbad\t0\n".encode(), mtime=0)),
        ("a.jsonl", '{"Text": "good, 猫", "label": 1.0}\n\n{"label": "0", "text": "bad", "x": {}}'),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_the_way_a_table_was_saved_changes_nothing(read, name, content):
    table = read(content, name)
    assert (table.kind, cells(table)) == (LABELS, [["good, 猫", "1"], ["bad", "0"]])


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
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([PAIRS.columns, *rows])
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
    assert table.kind is Kind.TEXT
    assert "header is on line 2" in notes[1] and "'Sentiment'" in notes[2]
    read("good\t1\n", note=notes.append)
    assert "no header, so its columns are text, label" in notes[-1]


def test_lists(read):
    for name, content in [
        ("a.jsonl", '{"text": "Sky", "choices": ["blue", 7], "label": 0}'),
        ("a.csv", "text,choices,label\nSky,blue | 7,0"),
        ("a.csv", 'text,choices,label\nSky,"[""blue"", 7]",0'),
        ("a.tsv", 'text\tchoices\tlabel\nSky\t["blue", 7]\t0'),
    ]:
        table = read(content, name)
        assert (table.kind, json.loads(table.rows[0]["choices"])) == (CHOICES, ["blue", "7"])
    with pytest.raises(MlxgptError, match="line 2: `choices` is not a list"):
        read("text,choices,label\nSky,blue,0")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", 'text,label\n"a\nb",1\n\nc,\n', ", line 5: `label` is missing or blank"),
        ("a.csv", "text,label\na,1\nb, c,0\n", ", line 3: there are 3 cells for 2 columns"),
        ("a.csv", 'text,label\na,1\n"b,0\nc,1\n', ", line 3: the quote marks do not pair up"),
        ("a.csv", "text,label,Label\na,1,0\n", ", line 2: `label` is given twice"),
        ("a.csv", "text,label\n", " has a header but no rows"),
        ("a.csv", "\n \n", ". Skipped 1 empty file"),
        ("a.csv", "review,stars\ngood,5\nbad,1\n", " does not name the columns.*'review'"),
        ("a.csv", "review,mood\na,up\nb,down\nc,up\nd,down\n", " does not name the columns"),
        ("a.csv", "prompt,said\na,b\n", " does not name the columns.*prompt, completion"),
        ("a.tsv", "a\t1\tx\nb\t0\ty\n", " does not name the columns"),
        ("a.tsv", "a\t1\nb\n", ", line 2: `label` is missing"),
        ("a.tsv", "Reviews\na\t1\n", ", line 1: .*if it is a title"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b", "label": 1}', ", line 1: `label` is missing"),
        ("a.jsonl", '{"text": "a", "label": NaN}', ", line 1: `label` is missing"),
        ("a.jsonl", '{"text": {"en": "a"}}', ", line 1: `text` is not text"),
        ("a.json", '[\n{"text": "a"}\n{"text": "b"}]', ", line 2: .* not followed by a comma"),
        ("a.json", '[\n{"text": "a"},\n]', ", line 3: this is not JSON"),
        ("a.csv", "text,label\n猫,1".encode("cp932"), " is not utf-8 text.*--encoding"),
        ("a.csv", "text\n" + "a\n" * 1100, ", line 1002: .* up to 1,000 characters"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_fault_is_named_with_its_file_and_line(read, monkeypatch, name, content, cause):
    monkeypatch.setattr(collector, "CHARACTER_LIMIT", 1000)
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
    table = table_of(data_file(name), LABELS, headerless=LABELS)
    assert cells(table) == [[cell.strip() for cell in line.split("\t")] for line in lines]


GOOD = [[f"film number {n}", str(n % 2)] for n in range(20)]
BODY = "".join(f"{text},{label}\n" for text, label in GOOD)


@pytest.mark.parametrize("header", ["text,label\n", ""])
@pytest.mark.parametrize(
    ("row", "said"),
    [
        (",1", "1 bad row"),
        ("fine,", "1 bad row"),
        ("fine,#DIV/0!", "is missing or blank"),
        ("#N/A,1", "is missing or blank"),
        ("fine, or not,1", "3 cells for 2 columns"),
    ],
)
def test_a_row_that_is_no_example_is_left_out_by_line(read, header, row, said):
    table = read(header + BODY + row, note=(notes := []).append)
    assert cells(table) == GOOD
    assert said in notes[1] and f"line {21 + bool(header)}" in notes[1]


def test_no_row_is_taken_for_a_total(read):
    rows = [
        ["so so", "average"],
        ["fine", "average"],
        ["total", "bad"],
        ["Sum", "12"],
        ["合計", "10"],
    ]
    assert cells(read("text,label\n" + "".join(f"{a},{b}\n" for a, b in rows))) == rows


def test_many_bad_rows_are_an_error(read):
    with pytest.raises(MlxgptError, match=r"line 22: .* 3 rows of 23 are bad"):
        read("text,label\n" + BODY + "a,\nb,\nc,\n")


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        (
            "a.tsv",
            "".join(f"s{n}\t{b}\t\t{a}\n" for n, (a, b) in enumerate(GOOD)),
            "_,label,_,text",
        ),
        ("a.tsv", "".join(f"{b}\t{a}\n" for a, b in GOOD), ""),
        ("a.csv", "".join(f",{a},{b},\n" for a, b in GOOD), ""),
        ("a.csv", "Review,Stars\n" + BODY, "text,label"),
        ("a.csv", "label,text\n" + BODY, "Text, Label"),
        ("a.csv", "Title\nReview,Star rating\n" + BODY, "text=review,label=Star Rating"),
        ("a.csv", "text,stars,label\n" + BODY.replace("\n", ",x\n"), "label=stars"),
        ("a.json", json.dumps([{"text": a, "mood": b} for a, b in GOOD]), "label=mood"),
        ("a.json", json.dumps([{"n": 0, "y": b, "x": a} for a, b in GOOD]), "_,label,text"),
    ],
    ids=lambda value: value[:20],
)
def test_columns_in_any_order_and_under_any_name(read, name, content, columns):
    table = read(content, name, columns=columns)
    assert (table.kind, cells(table)) == (LABELS, GOOD)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("label=stars", "has no column 'stars'"),
        ("text,lable", "--columns names 'lable'"),
        ("text,label,_", "fewer columns than --columns names"),
        ("text,label=x", "one way or the other"),
    ],
)
def test_columns_that_do_not_fit_are_refused(read, columns, cause):
    with pytest.raises(MlxgptError, match=cause):
        read("text,mood\n" + BODY, columns=columns)


@pytest.mark.parametrize(
    ("name", "content", "prompt"),
    [
        ("a.csv", "Question,Answer\nwhy?,because\n", "why?"),
        ("a.csv", "My list\n日本語,英語\nwhy?,because\n", "why?"),
        ("a.tsv", "id\ten-US\tja\n1\twhy?\tbecause\n", "why?"),
        ("a.json", '[{"instruction": "why?", "input": " ", "output": "because"}]', "why?"),
        ("a.csv", "instruction,context,response\nwhy?,rain,because\n", "why?\n\nrain"),
        (
            "a.jsonl",
            json.dumps({"messages": [dict(role=r, content=c) for r, c in TURNS]}),
            "Be brief.\nwhy?",
        ),
    ],
)
def test_other_names_for_a_prompt_and_its_completion(read, name, content, prompt):
    table = read(content, name)
    assert (table.kind, cells(table)) == (PAIRS, [[prompt, "because"]])


def test_two_languages_in_a_list_of_words_are_no_header(read):
    rows = [["cat", "猫"], ["English", "英語"], ["dog", "犬"]]
    assert cells(read("".join(f"{a}\t{b}\n" for a, b in rows), headerless=PAIRS)) == rows


@pytest.mark.parametrize(
    ("content", "label"),
    [
        ("text,A,B,C,label\nSky,it's,red,,B", "B"),
        ("text,choice0,choice1,label\nSky,it's,red,1", "1"),
        ("text,option1,option2,label\nSky,it's,red,2", "B"),
        ("""text,choices,label\nSky,"[""it's"", 'red']",1""", "1"),
        ("""text,choices,label\nSky,"[""it's""\n 'red']",1""", "1"),
    ],
)
def test_choices_in_columns_or_as_pandas_writes_them(read, content, label):
    (row,) = read(content).rows
    assert (json.loads(row["choices"]), row["label"]) == (["it's", "red"], label)


def test_blank_lines_take_no_memory(read):
    content = gzip.compress(b"\n" * 150_000 + b"text,label\n" + b"\n" * 150_000 + b"a,1\n")
    tracemalloc.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(archives, "BLOCK_BYTES", 1000)
        table = read(content, "a.csv.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (table.rows[0].line, cells(table)) == (300_002, [["a", "1"]])
    assert peak < 8 * 300_000  # A list of the lines would take that for its pointers alone.


@pytest.mark.parametrize("separator", "\t;|")
def test_a_comma_in_a_credit_does_not_divide_a_pair(tmp_path, separator):
    rows = [[f"cat {n}", f"猫 {n}", f"Licence A, entry {n}"] for n in range(4)]
    content = "".join(separator.join(row) + "\n" for row in rows)
    (path := tmp_path / "a.txt").write_text(content, encoding="utf-8")
    table = table_of(path, Kind.TRANSLATION, headerless=Kind.TRANSLATION)
    assert cells(table) == [row[:2] for row in rows]
