"""What holds for every reader."""

import sys

import pytest

from mlxgpt.data.libraries import UnusableFile
from mlxgpt.errors import MlxgptError
from mlxgpt.extras import install_line


@pytest.mark.parametrize("name", ["a.html", "a.rtf", "a.srt", "a.vtt", "a.pdf"])
def test_a_missing_library_is_an_error_with_the_install_line(read, monkeypatch, name):
    for module in ["lxml.html", "striprtf.striprtf", "pysubs2", "webvtt", "pypdfium2"]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MlxgptError) as caught:
        read(name, b"" if name == "a.pdf" else "")
    assert install_line("documents") in str(caught.value)
    assert not isinstance(caught.value, UnusableFile)
