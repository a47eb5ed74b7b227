"""The prose of documents, written here by other libraries than those that read it."""

import io
import sys
import zipfile

import needs
import pytest
from written import documents, read, write, write_all

from mlxgpt.errors import MlxgptError
from mlxgpt.examples.table_files import read_table
from mlxgpt.extras import install_line

PAGE = """<!DOCTYPE html><html><head><title>Site</title><style>p {}</style><script>a<b</script>
<body><nav><a href="/">Home</a></nav><h1>The  cat</h1><!-- note -->
<p>It <b>s</b>at &amp;
   <i>slept</i>.<br>
   Twice.
<p>　<ruby>吾輩<rp>(</rp><rt>わがはい</rt><rp>)</rp></ruby>は猫
<ul><li>one<li>two</ul><pre>if a:\n    b</pre><footer>Legal</footer>"""
PROSE = "The cat\n\nIt sat & slept.\nTwice.\n\n　吾輩は猫\n\none\n\ntwo\n\nif a:\n    b\n"
SUBTITLES = {
    "a.srt": "\ufeff1\r\n00:00:01,000 --> 00:00:02,500\r\n<i>Hello</i>, \r\nyou & me\r\n\r\n"
    "2\r\n00:00:03,000 --> 00:00:04,000\r\n猫だ\r\n",
    "a.vtt": "WEBVTT\nKind: captions\n\nNOTE a remark\n\nfirst\n00:01.000 --> 00:02.500 align:start"
    "\n \n<v Ann>Hello,\nyou<00:00:02.000><c> &amp;</c><00:00:02.200><c> me</c>\n\n"
    "00:03.000 --> 00:04.000\nyou &amp; me\n猫だ\n",
    "a.ass": "[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\n\n[Events]\n"
    "Dialogue: 0,0:00:01.00,0:00:02.50,Default,,0,0,0,,{\\i1}Hello{\\i0},\\Nyou & me\n"
    "Comment: 0,0:00:02.00,0:00:03.00,Default,,0,0,0,,a remark\n"
    "Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,猫だ\n",
}
WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def zipped(contents):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return file.getvalue()


def epub(*chapters):
    """The files are listed against the order of reading."""
    numbers = range(len(chapters))
    items = "".join(f'<item id="c{n}" href="../text/{9 - n}%20a.xhtml"/>' for n in numbers[::-1])
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    page = '<?xml version="1.0"?><html><head><title/></head><body><p>{}</p></body></html>'
    return zipped(
        {
            "META-INF/container.xml": '<container xmlns="urn:x"><rootfiles>'
            '<rootfile full-path="book/a.opf"/></rootfiles></container>',
            "book/a.opf": f'<package xmlns="urn:y"><manifest>{items}</manifest>{spine}</package>',
            **{f"text/{9 - n} a.xhtml": page.format(chapters[n]) for n in numbers},
        }
    )


def docx(body):
    kind = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
    base = "http://schemas.openxmlformats.org"
    return zipped(
        {
            "[Content_Types].xml": f'<Types xmlns="{base}/package/2006/content-types">'
            f'<Override PartName="/word/document.xml" ContentType="{kind}"/></Types>',
            "_rels/.rels": f'<Relationships xmlns="{base}/package/2006/relationships">'
            f'<Relationship Id="a" Type="{base}/officeDocument/2006/relationships/officeDocument" '
            'Target="word/document.xml"/></Relationships>',
            "word/document.xml": f'<w:document xmlns:w="{WORD}">'
            f"<w:body>{body}</w:body></w:document>",
        }
    )


def pdf(*pages, password=None):
    document = needs.module("fpdf").FPDF()
    if password:
        document.set_encryption(owner_password=password, user_password=password)
    for text in pages:
        document.add_page()
        document.set_font("helvetica")
        document.multi_cell(0, text=text)
    return bytes(document.output())


def test_a_web_page(tmp_path):
    needs.module("bs4")
    assert documents(path := write(tmp_path / "a.HTML", PAGE)) == [PROSE]
    assert documents(path, verbatim=True) == [PAGE]
    assert documents(write(path, "<div>Menu</div><main>a<div>b</div>c</main>")) == ["a\n\nb\n\nc\n"]


def test_a_web_page_may_name_its_encoding_and_the_user_may_overrule_it(tmp_path):
    needs.module("bs4")
    page = '<meta charset="Shift_JIS"><p>①猫'
    assert documents(path := write(tmp_path / "a.htm", page.encode("cp932"))) == ["①猫\n"]
    assert documents(write(path, "\ufeff" + page)) == ["①猫\n"]
    assert documents(write(path, page), encoding_of="*=utf-8") == ["①猫\n"]


@pytest.mark.parametrize("name", SUBTITLES)
def test_subtitles(tmp_path, name):
    needs.module("webvtt" if "vtt" in name else "pysubs2")
    assert documents(write(tmp_path / name, SUBTITLES[name])) == ["Hello,\nyou & me\n猫だ\n"]


def test_rich_text(tmp_path):
    needs.module("striprtf")
    text = r"{\rtf1\ansi\ansicpg932{\fonttbl\f0 Hiragino;}"
    text += r"\f0 A \b cat\b0\par \'94\'4c\u-10179?\u-8704?}"
    assert documents(write(tmp_path / "a.rtf", text)) == ["A cat\n猫😀\n"]


def test_a_book(tmp_path):
    needs.module("bs4")
    assert documents(write(tmp_path / "a.epub", epub("one", "猫&#160;two"))) == [
        "one\n\n猫\xa0two\n"
    ]


def test_a_word_document(tmp_path):
    needs.module("docx")
    run = "<w:r><w:t>{}</w:t></w:r>".format
    body = (
        f"<w:p>{run('a')}<w:ins>{run('b')}</w:ins><w:del><w:r><w:delText>x</w:delText></w:r></w:del>"
        f"<w:r><w:tab/></w:r><w:hyperlink>{run('c')}</w:hyperlink></w:p><w:p/>"
        f"<w:tbl><w:tr><w:tc><w:p>{run('cell')}</w:p></w:tc></w:tr></w:tbl><w:p><w:r><w:ruby>"
        f"<w:rt>{run('ねこ')}</w:rt><w:rubyBase>{run('猫')}</w:rubyBase></w:ruby></w:r></w:p>"
    )
    assert documents(write(tmp_path / "a.docx", docx(body))) == ["ab\tc\n\ncell\n\n猫\n"]


def test_a_pdf_whatever_its_name(tmp_path):
    needs.module("pypdfium2")
    path = write(tmp_path / "thesis", pdf("A café is a well-known trans-\nformer.\nTwo", "Three"))
    assert documents(path) == ["A café is a well-known transformer.\nTwo\nThree\n"]


def test_parquet(tmp_path):
    arrow, parquet = needs.module("pyarrow"), needs.module("pyarrow.parquet")
    texts = [f"猫 {n}" for n in range(150)]
    table = arrow.table({"Text": [*texts, None], "label": range(151), "blob": [b"\0"] * 151})
    parquet.write_table(table, path := tmp_path / "a.parquet", row_group_size=70)
    assert documents(path) == texts
    rows = read_table(path, [("text", "label")]).rows
    assert [(row["text"], row["label"]) for row in rows] == [(t, t[2:]) for t in texts]


def test_documents_that_give_no_text_are_named_with_the_cause(tmp_path):
    contents = {"a.txt": "fine", "scan.pdf": pdf(""), "secret.pdf": pdf("x", password="p")}
    contents |= {"cut.docx": docx("")[:-30], "empty.epub": zipped({}), "old.doc": b"\xd0\xcf\0"}
    found, notes = read(write_all(tmp_path, contents))
    assert found == ["fine"]
    for said in [
        "3 damaged or locked files (cut.docx, empty.epub, secret.pdf)",
        "1 wordless document (scan.pdf). A scan",
        "1 unsupported document (old.doc). Export",
    ]:
        assert said in notes.replace(f"{tmp_path}/", "")


def test_without_the_extra_every_such_file_is_named_with_the_install_line(tmp_path, monkeypatch):
    for name in ["bs4", "bs4.dammit", "docx", "pypdfium2", "pysubs2", "webvtt", "pyarrow.parquet"]:
        monkeypatch.setitem(sys.modules, name, None)
    contents = {"a.html": PAGE, "a.epub": epub("x"), "a.docx": docx(""), "a.pdf": b"%PDF-1.4"}
    contents |= SUBTITLES | {"a.parquet": b"PAR1\x15"}
    with pytest.raises(MlxgptError, match="no text in") as caught:
        read(write_all(tmp_path, contents))
    assert all(word in str(caught.value) for word in [*contents, install_line("documents")])
    found, notes = read(tmp_path / "a.html")
    assert found == [PAGE] and f"left in. To read such files, run: {sys.executable}" in notes
