"""Call the readers directly."""

import io
import zipfile
from pathlib import Path

import pytest

from mlxgpt.data.documents import FROM_BYTES, FROM_TEXT

CASES = Path(__file__).resolve().parents[2] / "cases"


@pytest.fixture
def read():
    """The documents in `content` or, without it, in the file of that name in tests/cases."""

    def documents(name, content=None, encoding="utf-8"):
        suffix = Path(name).suffix
        if suffix in FROM_TEXT:
            markup = (CASES / name).read_text(encoding) if content is None else content
            return list(FROM_TEXT[suffix](markup, name))
        binary = io.BytesIO((CASES / name).read_bytes() if content is None else content)
        return list(FROM_BYTES[suffix](binary, name))

    return documents


@pytest.fixture
def text_of(read):
    """The text of a file that holds one document and gives no warning."""

    def text(*file):
        [document] = read(*file)
        assert not document.warning
        return document.text

    return text


@pytest.fixture
def zipped():
    def pack(contents):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
        return file.getvalue()

    return pack
