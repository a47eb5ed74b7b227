"""Compressed files and zip archives."""

import bz2
import gzip
import io
import lzma
import shutil
import zipfile
from types import SimpleNamespace

import needs
import pytest
from written import documents, read, table_of, write

from mlxgpt.data import archives
from mlxgpt.data.examples import Kind
from mlxgpt.errors import MlxgptError


def zipped(contents):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return file.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "zst": lambda content: needs.module("pyarrow").compress(content, "zstd", asbytes=True),
    "zip": lambda content: zipped({"a.csv": content, "__MACOSX/._a.csv": b"\0"}),
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_is_read_as_text_and_as_a_table(tmp_path, suffix):
    content = PACKERS[suffix]("\ufefftext,label\r\n猫,1\r\n".encode())
    path = write(tmp_path / f"a.csv.{suffix.upper()}", content)
    assert documents(path) == documents(tmp_path) == ["猫"]
    assert table_of(path, Kind.LABEL).rows[0].cells == {"text": "猫", "label": "1"}
    with pytest.raises(MlxgptError, match="damaged"):
        read(write(path, content[:-9]))


@pytest.mark.parametrize("suffix", PACKERS)
def test_an_archive_that_expands_too_far_is_refused(tmp_path, monkeypatch, suffix):
    path = write(tmp_path / f"a.{suffix}", PACKERS[suffix](b"word\n" * 40_000))
    assert documents(path, verbatim=True) == ["word\n" * 40_000]
    with monkeypatch.context() as patch:
        patch.setattr(archives, "ALWAYS_ALLOWED", 100_000)
        with pytest.raises(MlxgptError, match="over 100 kB and over 100 times its size"):
            read(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=150_000))
    with pytest.raises(MlxgptError, match="more than the 150 kB that are free"):
        read(path)


def test_a_zip_is_read_as_a_folder_is(tmp_path):
    members = {
        "b/rows.jsonl": '{"text": "two"}',
        "a.txt": "one",
        "b/": "",
        "b/.hidden": "no",
        "node_modules/x.js": "no",
        "draft.txt": "no",
        "b/.gitignore": "out/",
        "b/out/a.txt": "no",
        "c.png": b"\x89PNG\0\0",
        "../up.txt": "zero",
        "z.txt": "é".encode("cp1252"),
    }
    path = write(tmp_path / "in" / "all.zip", zipped(members))
    with pytest.raises(MlxgptError, match=r"--encoding-of /all\.zip/z\.txt=cp1252"):
        read(path)
    found, notes = read(path, exclude="draft*", encoding_of="/all.zip/z.txt=cp1252")
    assert found == ["zero", "one", "two", "é"] and f"binary file ({path}/c.png)" in notes
    assert documents(path.parent, include="a.*") == ["one"]
    assert [file.name for file in tmp_path.rglob("*")] == ["in", "all.zip"]
