"""What holds for every reader."""

import base64
import hashlib
import random
import sys

import pytest

from mlxgpt.data.documents import without_base64
from mlxgpt.data.libraries import UnusableFile
from mlxgpt.errors import MlxgptError
from mlxgpt.extras import install_line

NOISE = random.Random(0).randbytes(400)


@pytest.mark.parametrize(
    "encoded",
    [
        "data:image/png;base64,AAAA",
        base64.b64encode(NOISE).decode(),
        base64.encodebytes(NOISE).decode().strip(),
    ],
    ids=["uri", "line", "block"],
)
def test_base64_is_removed(encoded):
    assert without_base64(f"Before\n{encoded}\nAfter") == "Before\n\nAfter"


@pytest.mark.parametrize(
    "text",
    ["GATTACA" * 50, "31415" * 50, f"{hashlib.sha256().hexdigest()}\n" * 3, "猫が3匹とAb" * 50],
    ids=["genes", "digits", "checksums", "japanese"],
)
def test_other_long_words_stay(text):
    assert without_base64(text) == text


@pytest.mark.parametrize("name", ["a.html", "a.rtf", "a.srt", "a.vtt", "a.pdf"])
def test_a_missing_library_is_an_error_with_the_install_line(read, monkeypatch, name):
    for module in ["lxml.html", "striprtf.striprtf", "pysubs2", "webvtt", "pypdfium2"]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MlxgptError) as caught:
        read(name, b"" if name == "a.pdf" else "")
    assert install_line("documents") in str(caught.value)
    assert not isinstance(caught.value, UnusableFile)
