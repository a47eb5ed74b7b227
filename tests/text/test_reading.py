"""Text in: files, folders, pipes, encodings and JSON Lines."""

import gzip
import io
import json
import os
import random
import sys
import threading

import pytest

from mlxgpt.errors import MlxgptError
from mlxgpt.text import files
from mlxgpt.text.documents import scan

TEXT = "吾輩は猫である。\nName: none yet, ｶﾅ ①\n\n  indented\t\n"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def documents(*paths, **options):
    return list(scan(paths, **options).sample())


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
    corpus = scan([write(tmp_path / "saved.txt", saved)], encoding=encoding)
    assert list(corpus.sample()) == [TEXT]
    assert corpus.byte_count == len(TEXT.encode())
    assert corpus.digest == scan([write(tmp_path / "clean.txt", TEXT)]).digest


def test_nothing_is_normalised(tmp_path):
    text = "é e\u0301 \u00a0 ＡＢ \u2028 \x0c \x85 \ufeff <|endoftext|> "
    assert documents(write(tmp_path / "a", text)) == [text]


def test_the_digest_depends_on_where_documents_end(tmp_path):
    def digest(*texts):
        return scan([write(tmp_path / text, text) for text in texts]).digest

    assert len({digest("ab", "c"), digest("a", "bc"), digest("abc"), digest("c", "ab")}) == 4


@pytest.mark.parametrize("encoding", ["cp932", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("start", ["", "plain words\n" * 2000])
def test_another_encoding_is_an_error_even_among_good_files(tmp_path, encoding, start):
    write(tmp_path / "good.txt", "fine")
    write(tmp_path / "other.txt", (start + TEXT).encode(encoding))
    with pytest.raises(MlxgptError, match=r"other\.txt is not utf-8 text.*--encoding"):
        scan([tmp_path])


def test_a_folder_is_read_in_order_and_what_is_skipped_is_reported(tmp_path):
    contents = {
        "b/inner.txt": "second",
        "a.txt": "first",
        "c.md.gz": gzip.compress(b"third"),
        "d.txt": b"\xef\xbb\xbffirst",
        "e.txt": " \n",
        "f.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        "g.pdf": b"%PDF-1.4\n%\xe2\xe3",
        ".DS_Store": "hidden",
        ".git/config": "hidden",
        "runs/one/run.json": "{}",
        "runs/one/metrics.jsonl": '{"loss": 1}',
        "runs/one/tokens/manifest.json": "{}",
        "z/run.json": "somebody else's",
    }
    for name, content in contents.items():
        write(tmp_path / name, content)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    corpus = scan([tmp_path], note=(notes := []).append)
    assert list(corpus.sample()) == ["first", "second", "third", "somebody else's"]
    assert sorted(note.replace(f"{tmp_path}/", "") for note in notes) == [
        "Read 31 bytes from 4 files (a.txt, b/inner.txt, c.md.gz and 1 more).",
        "Skipped 1 duplicate file (d.txt).",
        "Skipped 1 empty file (e.txt).",
        "Skipped 1 hidden file (.DS_Store).",
        "Skipped 1 hidden folder (.git).",
        "Skipped 1 mlxgpt folder (runs/one).",
        "Skipped 1 special file (pipe).",
        "Skipped 2 binary files (f.png, g.pdf).",
    ]
    assert documents(tmp_path / ".DS_Store") == ["hidden"]


def test_a_file_name_cannot_command_the_terminal(tmp_path):
    write(tmp_path / "\x1b[2Jname", "text")
    scan([tmp_path], note=(notes := []).append)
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
    corpus = scan([path], text_field="body", note=(notes := []).append)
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
        ('{"body": "a"}', "no field 'text' among .'body'."),
        ('{"text": 3}', "not a string"),
        ('{"text": "\\ud83d"}', "surrogate"),
        ('{"text": "' + "a" * 30_000 + '"}', "30,000 characters at most"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_is_named(tmp_path, monkeypatch, row, cause):
    monkeypatch.setattr(files, "LINE_LIMIT", 30_000)
    with pytest.raises(MlxgptError, match=rf"rows\.jsonl, line 3: .*{cause}"):
        scan([write(tmp_path / "rows.jsonl", f'{{"text": "fine"}}\n\n{row}\n')])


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
            scan(paths, **options)


def test_the_sample_is_bounded_and_spread_over_the_text(tmp_path):
    letters = "あいうえおかきくけこ"
    corpus = scan([write(tmp_path / "a", "".join(letter * 10_000 for letter in letters))])
    sample = "".join(corpus.sample(stop=240_000, limit=30_000))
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
            corpus = scan([path], encoding=rng.choice(["utf-8", "utf-16", "cp932"]))
            assert sum(len(text.encode()) for text in corpus.sample()) == corpus.byte_count
            outcomes.add("read")
        except MlxgptError as error:
            assert str(path) in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
