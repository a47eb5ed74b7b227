"""End-of-text markers and Project Gutenberg's lines, wherever the blocks of a file end."""

import base64
import json
import random

import pytest
from written import documents, read, write

from mlxgpt.data import formats
from mlxgpt.data.dataset import read_corpus

EOT = "<|endoftext|>"
START, END = (
    f"*** {word} OF THE PROJECT GUTENBERG EBOOK A TALE ***\n" for word in ("START", "END")
)


@pytest.mark.parametrize("block", [60, 61, 1 << 20])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"one\n{EOT}\ntwo\n{EOT}\n", ["one\n", "two\n"]),
        (f"{EOT}\n\n{EOT}one {EOT}\ntwo{EOT}三{EOT}", ["one ", "two", "三"]),
        (f"<|startoftext|>one{EOT}\n<|startoftext|>two{EOT}\n", ["one", "two"]),
        ("one\n" * 50 + f"{EOT}\n" + "two\n" * 50, ["one\n" * 50, "two\n" * 50]),
        (f"The token {EOT} or `{EOT}` ends it.\n", [f"The token {EOT} or `{EOT}` ends it.\n"]),
        (
            f'"Run!"{EOT}\'Tis late.{EOT}"Who?"{EOT}"Me."',
            ['"Run!"', "'Tis late.", '"Who?"', '"Me."'],
        ),
        (f'Type "{EOT}" or 「{EOT}」.', [f'Type "{EOT}" or 「{EOT}」.']),
        (f"Title\n{START}\n" + "tale\n" * 50 + END + "licence\n" * 50, ["tale\n" * 50]),
        (f"Title\n{START}one\n{END}licence\nTitle\n{START}two\n{END}licence\n", ["one\ntwo\n"]),
        (f"***START OF THIS PROJECT GUTENBERG EBOOK A\nTALE***\none\n{END}licence", ["one\n"]),
        (f"one\n{END}licence\n", ["one\n"]),
    ],
    ids=lambda value: repr(value)[:25],
)
def test_what_a_file_is_divided_into(tmp_path, monkeypatch, text, expected, block):
    monkeypatch.setattr(formats, "BLOCK_CHARACTERS", block)
    found, notes = read(path := write(tmp_path / "a.txt", text.replace("\n", "\r\n")))
    assert found == expected
    assert ("--verbatim" in notes) == (expected != [text]) and "Skipped" not in notes
    assert documents(path, verbatim=True) == [text]


@pytest.mark.parametrize("name", ["a.md", "a.txt", "a.jsonl", "a.ipynb"])
def test_base64_is_prose_in_no_format(tmp_path, name):
    noise = random.Random(0).randbytes(500)
    run, lines = base64.b64encode(noise).decode(), base64.encodebytes(noise).decode()
    kept = "\n".join(["ACGT" * 80, "3141592653" * 30, *["9f86d081" * 8] * 4, "猫が3匹とAb" * 50])
    text = f"See ![](data:image/png;base64,{run}).\n{run}\n{lines}{kept}"
    forms = {
        "a.jsonl": {"text": text},
        "a.ipynb": {"cells": [{"cell_type": "code", "source": text}]},
    }
    path = write(tmp_path / name, json.dumps(forms[name]) if name in forms else text)
    found, notes = read(path)
    assert [text.strip() for text in found] == [
        f"See ![]().\n\n\n{kept}"
    ] and "Left out base64" in notes
    assert run in documents(path, verbatim=True)[0]


@pytest.mark.parametrize("block", [60, 1 << 20])
def test_every_character_is_cited_by_its_line_in_the_file(tmp_path, monkeypatch, block):
    monkeypatch.setattr(formats, "BLOCK_CHARACTERS", block)
    special = {2: START, 9: f"{EOT}\n", 10: "\n", 20: END, 25: START, 31: f"{EOT}\n"}
    path = write(tmp_path / "a.txt", "".join(special.get(n, f"猫{n:02}\n") for n in range(1, 40)))
    corpus = read_corpus([path])
    text = corpus.read(0, corpus.byte_count).encode()
    starts = [at for at in range(len(text)) if text.startswith("猫".encode(), at)]
    assert len(starts) == 28
    assert [corpus.cite(at).line for at in starts] == [int(text[at + 3 : at + 5]) for at in starts]
    assert [corpus.name_of(n) for n in range(3)] == [f"{path}:{line}" for line in (3, 10, 32)]
