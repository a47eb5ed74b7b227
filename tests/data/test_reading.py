"""Text in: files, folders, pipes, encodings and JSON Lines."""

import gzip
import io
import json
import os
import random
import shlex
import sys
import threading

import pytest
from written import documents, read, write, write_all

from mlxgpt.data import files
from mlxgpt.data.dataset import read_corpus
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError

TEXT = "吾輩は猫である。\nName: none yet, ｶﾅ ①\n\n  indented\t\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        ("utf-8", ""),
        ("utf-8", "\ufeff"),
        ("cp932", ""),
        ("utf-16", ""),
        ("utf-16-le", ""),
        ("UTF-16LE", "\ufeff"),
        ("utf-16-be", "\ufeff"),
        ("utf-32", ""),
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, encoding, mark, pack, line_end):
    saved = pack((mark + TEXT.replace("\n", line_end)).encode(encoding))
    corpus = read_corpus([write(tmp_path / "saved.txt", saved)], Reading(encoding))
    assert list(corpus.sample()) == [TEXT]
    assert corpus.byte_count == len(TEXT.encode())
    assert corpus.digest == read_corpus([write(tmp_path / "clean.txt", TEXT)]).digest


def test_nothing_is_normalised(tmp_path):
    text = "é e\u0301 \u00a0 ＡＢ \u2028 \x0c \x85 \ufeff <|endoftext|> "
    assert documents(write(tmp_path / "a", text)) == [text]


def test_the_digest_depends_on_where_documents_end(tmp_path):
    def digest(*texts):
        return read_corpus([write(tmp_path / text, text) for text in texts]).digest

    assert len({digest("ab", "c"), digest("a", "bc"), digest("abc"), digest("c", "ab")}) == 4


@pytest.mark.parametrize("encoding", ["cp932", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("start", ["", "plain words\n" * 2000])
def test_another_encoding_is_an_error_even_among_good_files(tmp_path, encoding, start):
    write(tmp_path / "good.txt", "fine")
    write(tmp_path / "other.txt", (start + TEXT).encode(encoding))
    with pytest.raises(MlxgptError, match=r"(?s)other\.txt is not utf-8 text.*--encoding"):
        read_corpus([tmp_path])


def test_a_folder_is_read_in_order_and_what_is_skipped_is_reported(tmp_path):
    contents = {
        "b/inner.txt": "second",
        "a.txt": "first",
        "c.md.gz": gzip.compress(b"third"),
        "d.txt": b"\xef\xbb\xbffirst",
        "e.txt": " \n",
        "f.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        "g.wav": b"RIFF\x24\0\0\0WAVE",
        ".DS_Store": "hidden",
        ".git/config": "hidden",
        "runs/one/run.json": "{}",
        "runs/one/metrics.jsonl": '{"loss": 1}',
        "runs/one/tokens/manifest.json": "{}",
        "z/run.json": '{"text": "somebody else\'s"}',
    }
    for name, content in contents.items():
        write(tmp_path / name, content)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    corpus = read_corpus([tmp_path], note=(notes := []).append)
    assert list(corpus.sample()) == ["first", "second", "third", "somebody else's"]
    assert sorted(note.replace(f"{tmp_path}/", "") for note in notes) == [
        "Read 31 bytes from 4 files (a.txt, b/inner.txt, c.md.gz and 1 more).",
        "Skipped 1 duplicate file (d.txt).",
        "Skipped 1 empty file (e.txt).",
        "Skipped 1 hidden file (.DS_Store).",
        "Skipped 1 hidden folder (.git).",
        "Skipped 1 mlxgpt folder (runs/one).",
        "Skipped 1 special file (pipe).",
        "Skipped 2 binary files (f.png, g.wav).",
    ]
    assert documents(tmp_path / ".DS_Store") == ["hidden"]


def test_a_file_name_cannot_command_the_terminal(tmp_path):
    write(tmp_path / "\x1b[2Jname", "text")
    read_corpus([tmp_path], note=(notes := []).append)
    assert "\\x1b[2Jname" in notes[0]


@pytest.mark.parametrize(
    "content", [b"one\r\n", gzip.compress(b"one\n"), b'{"text": "one\\n"}\n{"text": "one\\n"}']
)
def test_standard_input_and_pipes(tmp_path, monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert documents("-") == ["one\n"]
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert documents(pipe) == ["one\n"]


@pytest.mark.parametrize("name", ["rows.jsonl", "ROWS.NDJSON", "rows.json", "rows.jsonl.gz"])
def test_each_row_of_json_lines_is_a_document(tmp_path, name):
    rows = [{"body": "a\u2028b", "id": 1}, {"Body": "😀"}, {"body": None}, {"body": "😀"}]
    content = ("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))).encode()
    path = write(tmp_path / name, gzip.compress(content) if name.endswith("gz") else content)
    corpus = read_corpus([path], Reading(text_field="body"), note=(notes := []).append)
    assert list(corpus.sample()) == ["a\u2028b", "😀"]
    assert notes[1:] == [
        f"Skipped 1 empty row ({path}:5).",
        f"Skipped 1 duplicate row ({path}:7).",
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"text": "cut', "not JSON"),
        ('"text"', "not a JSON object"),
        ('[{"text": "a"}]', "JSON list"),
        ('{"a":' * 5000, "not JSON"),
        ('{"body": "a"}', "no string in the field 'text', among .'body'."),
        ('{"text": 3}', "no string in the field"),
        ('{"text": "\\ud83d"}', "surrogate"),
        ('{"text": "' + "a" * 30_000 + '"}', "30,000 characters at most"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_is_named(tmp_path, monkeypatch, row, cause):
    monkeypatch.setattr(files, "LINE_LIMIT", 30_000)
    with pytest.raises(MlxgptError, match=rf"rows\.jsonl, line 3: .*{cause}"):
        read_corpus([write(tmp_path / "rows.jsonl", f'{{"text": "fine"}}\n\n{row}\n')])


def test_unusable_input_names_its_cause(tmp_path):
    good = write(tmp_path / "good.txt", "text")
    cut = write(tmp_path / "cut.gz", gzip.compress(TEXT.encode())[:-9])
    for paths, options, cause in [
        ([good, tmp_path / "absent"], {}, "absent does not exist"),
        ([""], {}, "'' does not exist"),
        ([write(tmp_path / "empty", "")], {}, "no text in .*empty.*1 empty file"),
        ([cut], {}, r"cut\.gz is a damaged gzip file"),
        ([good], {"encoding": "klingon"}, "'klingon' is not a text encoding"),
        ([good], {"encoding": "base64"}, "'base64' is not a text encoding"),
        ([good], {"encoding": "utf-16"}, r"good\.txt is not utf-16 text"),
    ]:
        with pytest.raises(MlxgptError, match=cause):
            documents(*paths, **options)


def test_the_sample_is_bounded_and_spread_over_the_text(tmp_path):
    letters = "あいうえおかきくけこ"
    corpus = read_corpus([write(tmp_path / "a", "".join(letter * 10_000 for letter in letters))])
    sample = "".join(corpus.sample([(0, 240_000)], limit=30_000))
    assert len(sample.encode()) == 30_000
    assert all(1150 < sample.count(letter) < 1350 for letter in letters[:8])
    assert set(sample) == set(letters[:8])


def test_damaged_files_are_read_or_refused(tmp_path):
    rng, outcomes = random.Random(0), set()
    rows = (json.dumps({"text": TEXT}) + "\n").encode() * 2
    for _ in range(300):
        content = bytearray(rng.choice([rows, gzip.compress(rows, mtime=0), TEXT.encode("utf-16")]))
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(content))
            content[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        path = write(tmp_path / rng.choice(["a.jsonl", "a.txt", "a"]), bytes(content))
        try:
            corpus = read_corpus([path], Reading(rng.choice(["utf-8", "utf-16", "cp932"])))
            assert sum(len(text.encode()) for text in corpus.sample()) == corpus.byte_count
            outcomes.add("read")
        except MlxgptError as error:
            assert str(path) in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


ROWS = [{"id": 7, "Body": "a, b"}, {"id": 8, "Body": 'c "d"\n猫'}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps(ROWS)),
        ("a.json", "\ufeff\r\n" + json.dumps(ROWS, indent=1).replace("\n", "\r\n")),
        ("a.jsonl", json.dumps(ROWS)),
        ("a", json.dumps(ROWS)),
        ("a.csv", 'id,body\n7,"a, b"\n8,"c ""d""\n猫"\n'),
        ("a.CSV", 'My posts\r\n\r\nID;Body;\r\n7;a, b;\r\n;;\r\n8;"c ""d""\r\n猫";\r\n9\r\n'),
        ("a.txt", 'id\tbody\n7\ta, b\n8\t"c ""d""\n猫"\n'),
        ("a.csv.gz", gzip.compress('body\n"a, b"\n"c ""d""\n猫"\n'.encode())),
    ],
)
def test_a_column_is_read_from_any_table(tmp_path, name, content):
    assert documents(write(tmp_path / name, content), text_field="body") == ["a, b", 'c "d"\n猫']


def test_a_text_field_is_never_ignored_and_a_table_never_guessed_at(tmp_path):
    write_all(tmp_path, {"a.csv": "id,note\n1,x\n", "b.txt": "body\nand soul"})
    for options in ({}, {"text_field": "body"}):
        with pytest.raises(
            MlxgptError, match=r"(?s)a\.csv does not .*'id', 'note'.*--exclude /a.csv"
        ):
            read(tmp_path, **options)
    with pytest.raises(MlxgptError, match="--text-field is for tables"):
        read(tmp_path, text_field="body", exclude="/a.csv")
    assert documents(tmp_path, text_field="note") == ["x", "body\nand soul"]
    assert documents(tmp_path, verbatim=True) == ["id,note\n1,x\n", "body\nand soul"]


def test_json_that_has_no_rows_is_left_out_of_a_folder(tmp_path):
    contents = {"a.json": '{\n"a": 1, // why\n}', "b.json": '{\n"text": 1\n}', "c.json": "[1]"}
    found, notes = read(write_all(tmp_path, contents | {"d.txt": "text"}))
    assert found == ["text"] and "3 JSON files" in notes
    assert documents(tmp_path, verbatim=True) == [*contents.values(), "text"]


def test_files_that_do_not_decode_are_named_together_and_either_remedy_works(tmp_path):
    bad = {"old [1].txt": "café".encode("cp1252"), "in/it's *.txt": "é a".encode("cp1252")}
    write_all(tmp_path, bad | {"in/old [1].txt": "naïve", "in/it's b.txt": "two"})
    with pytest.raises(MlxgptError) as caught:
        read(tmp_path)
    *named, _, naming, _, leaving = str(caught.value).splitlines()
    assert [line.partition(" is not")[0] for line in named] == [
        str(tmp_path / name) for name in reversed(bad)
    ]
    assert documents(tmp_path, exclude=shlex.split(leaving)[1::2]) == ["two", "naïve"]
    everything = documents(tmp_path, encoding_of=shlex.split(naming)[1::2])
    assert everything == ["é a", "two", "naïve", "café"]
