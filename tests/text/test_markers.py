"""End-of-text markers and Project Gutenberg's lines, wherever the blocks of a file end."""

import pytest
from written import documents, read, write

from mlxgpt.text import sources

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
        (f"Title\n{START}\n" + "tale\n" * 50 + END + "licence\n" * 50, ["tale\n" * 50]),
        (f"Title\n{START}one\n{END}licence\nTitle\n{START}two\n{END}licence\n", ["one\ntwo\n"]),
        (f"***START OF THIS PROJECT GUTENBERG EBOOK A\nTALE***\none\n{END}licence", ["one\n"]),
        (f"one\n{END}licence\n", ["one\n"]),
    ],
    ids=lambda value: repr(value)[:25],
)
def test_what_a_file_is_divided_into(tmp_path, monkeypatch, text, expected, block):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", block)
    found, notes = read(path := write(tmp_path / "a.txt", text.replace("\n", "\r\n")))
    assert found == expected
    assert ("--verbatim" in notes) == (expected != [text]) and "Skipped" not in notes
    assert documents(path, verbatim=True) == [text]
