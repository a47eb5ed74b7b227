"""Documents, workbooks and Parquet, on their way into a dataset."""

import sys
import zipfile
from pathlib import Path

import needs
import pytest
from written import documents, read, table_of, write, write_all

from mlxgpt.data import dataset
from mlxgpt.data.corpus import Citation
from mlxgpt.data.documents import FROM_BYTES, Document
from mlxgpt.data.examples import Kind
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.extras import install_line

CASES = Path(__file__).parents[1] / "cases"
SHEET = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATION = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def workbook(path, sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    listed = links = ""
    with zipfile.ZipFile(path, "w") as archive:
        for n, (name, rows) in enumerate(sheets.items(), 1):
            listed += f'<sheet name="{name}" sheetId="{n}" r:id="r{n}"/>'
            links += (
                f'<Relationship Id="r{n}" Type="{RELATION}/worksheet" Target="worksheets/{n}.xml"/>'
            )
            cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            archive.writestr(
                f"xl/worksheets/{n}.xml",
                f'<worksheet xmlns="{SHEET}"><sheetData>{cells}</sheetData></worksheet>',
            )
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{SHEET}" xmlns:r="{RELATION}"><sheets>{listed}</sheets></workbook>',
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        archive.writestr(
            "_rels/.rels",
            f'<Relationships><Relationship Id="r" Type="{RELATION}/officeDocument"'
            ' Target="xl/workbook.xml"/></Relationships>',
        )
    return path


def test_a_workbook_is_a_folder_of_sheets(tmp_path):
    needs.module("python_calamine")
    sheets = {
        "Train": [["My sums"], [], ["Question", "Answer"], ["5+7", 12], ["Sum", 0.1 + 0.2]],
        "Notes": [["Made on a Monday"]],
        "Empty": [],
        "Test": [["question", "answer"], ["1+1", 2]],
    }
    path = workbook(tmp_path / "a.xlsx", sheets)
    with pytest.raises(MlxgptError, match=r"--exclude /a\.xlsx/Notes"):
        dataset.read([path], Reading(), dataset.TO_FINETUNE)
    table = dataset.read([path], Reading(exclude=("/a.xlsx/Notes",)), dataset.TO_FINETUNE)
    assert [(row.line, row.text) for row in table.rows] == [
        (4, "5+7\n12"),
        (5, "Sum\n0.3"),
        (2, "1+1\n2"),
    ]
    assert [file.role for file in table.files] == ["train", "test"]


def test_parquet(tmp_path):
    arrow, parquet = needs.module("pyarrow"), needs.module("pyarrow.parquet")
    texts = [f"猫 {n}" for n in range(150)]
    table = arrow.table({"Text": [*texts, None], "label": range(151), "blob": [b"\0"] * 151})
    parquet.write_table(table, path := tmp_path / "a.parquet", row_group_size=70)
    assert documents(path) == texts
    rows = table_of(path, Kind.LABEL).rows
    assert [(row["text"], row["label"]) for row in rows] == [(t, t[2:]) for t in texts]


def test_a_page_is_decoded_as_every_other_file_is(tmp_path):
    needs.module("trafilatura")
    page = '<meta charset="Shift_JIS"><p>①猫'
    path = write(tmp_path / "a.htm", "\ufeff" + page)
    assert documents(path) == ["①猫\n"]
    assert documents(write(path, page.encode("cp932")), encoding="cp932") == ["①猫\n"]
    with pytest.raises(MlxgptError, match="--encoding"):
        read(path)


def test_a_pdf_is_cited_by_its_pages_whatever_its_name(tmp_path, monkeypatch):
    found = [Document("猫\none\ntwo", pages=(0, 2, 2, 6), warning="A font is odd.")]
    monkeypatch.setitem(FROM_BYTES, ".pdf", lambda binary, name: found)
    corpus = dataset.read_corpus([path := write(tmp_path / "thesis", "%PDF-1.4")])
    pages = [corpus.cite(at) for at in (0, 3, 4, 7, 8)]
    assert pages == [Citation(str(path), page=page) for page in (1, 1, 3, 3, 4)]
    assert "A font is odd." in corpus.log.lines()


def test_a_document_that_cannot_be_read_is_listed_in_a_folder_and_an_error_if_named(tmp_path):
    write_all(tmp_path, {"a.txt": "fine", "cut.docx": b"PK\3\4", "old.doc": b"\xd0\xcf\0"})
    found, notes = read(tmp_path)
    assert found == ["fine"] and "1 damaged or locked file" in notes and "old.doc). Export" in notes
    with pytest.raises(MlxgptError, match=r"cut\.docx is damaged"):
        read(tmp_path / "a.txt", tmp_path / "cut.docx")


@pytest.mark.parametrize("suffix", [".html", ".pdf", ".srt", ".xlsx", ".parquet"])
def test_without_the_extra_a_document_is_an_error_with_the_install_line(
    tmp_path, monkeypatch, suffix
):
    for name in [
        "lxml.html",
        "lxml.etree",
        "trafilatura",
        "pypdfium2",
        "pysubs2",
        "python_calamine",
        "pyarrow.parquet",
    ]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(MlxgptError) as caught:
        read(write_all(tmp_path, {"a.txt": "fine", f"b{suffix}": "<p>text"}))
    assert f"b{suffix}" in str(caught.value) and install_line("documents") in str(caught.value)


def test_timestamps_on_most_lines_get_a_warning(tmp_path):
    assert "open with a timestamp" in read(CASES / "phone_chat_export.txt")[1]
    assert (
        "open with" not in read(write(tmp_path / "a.txt", "10:00 we left.\n" + "And on.\n" * 9))[1]
    )
