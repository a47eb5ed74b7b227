"""Word and RTF documents give their body."""

import needs
import pytest

from mlxgpt.data.libraries import UnusableFile

BASE = "http://schemas.openxmlformats.org"
CASES = {
    "word_saved_as_strict.docx": "The mill was sold in the spring.",
    "word_with_drop_cap.docx": "Winter came early to the valley.",
    "word_with_equations.docx": "The pond holds V=a×d litres, where d is its depth.",
    "word_with_table.docx": "Counts in March\n\nBird | Place | Count\nheron | marsh | 4\n"
    "wren |  | 11\ncrane | meadow | 2\n\nApril was wetter.",
}


def run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


def math(tag, *parts):
    inside = (part if part.startswith("<") else f"<m:r><m:t>{part}</m:t></m:r>" for part in parts)
    return f"<m:{tag}>{''.join(inside)}</m:{tag}>"


@pytest.fixture
def docx(zipped):
    def pack(body):
        kind = f"{BASE}/officeDocument/2006/relationships/officeDocument"
        return zipped(
            {
                "_rels/.rels": f'<Relationships xmlns="{BASE}/package/2006/relationships">'
                f'<Relationship Type="{kind}" Target="/word/document2.xml"/></Relationships>',
                "word/document2.xml": f'<w:document xmlns:w="{BASE}/wordprocessingml/2006/main" '
                f'xmlns:m="{BASE}/officeDocument/2006/math"><w:body>{body}</w:body></w:document>',
            }
        )

    return pack


@pytest.mark.parametrize("name", CASES)
def test_saved_documents(text_of, name):
    assert text_of(name) == CASES[name]


def test_changes_are_accepted_and_only_the_body_is_read(text_of, docx):
    body = (
        f"<w:p><w:pPr><w:tabs><w:tab/></w:tabs></w:pPr>{run('a')}<w:ins>{run('b')}</w:ins>"
        f"<w:del><w:r><w:delText>x</w:delText></w:r></w:del><w:moveFrom>{run('x')}</w:moveFrom>"
        "<w:r><w:instrText>PAGE</w:instrText></w:r><w:r><w:rPr><w:vanish/></w:rPr><w:t>x</w:t></w:r>"
        f"<w:r><w:tab/></w:r><w:hyperlink>{run('c')}</w:hyperlink></w:p><w:p/>"
        f"<w:tbl><w:tr><w:tc><w:p>{run('cell')}</w:p></w:tc></w:tr></w:tbl><w:p><w:r><w:ruby>"
        f"<w:rt>{run('ねこ')}</w:rt><w:rubyBase>{run('猫')}</w:rubyBase></w:ruby></w:r>"
        f"<w:r><w:txbxContent><w:p>{run('x')}</w:p></w:txbxContent></w:r></w:p>"
    )
    assert text_of("a.docx", docx(body)) == "ab\tc\n\ncell\n\n猫"


def test_an_equation_keeps_its_meaning_on_one_line(text_of, docx):
    half = math("f", math("num", "a+1"), math("den", "2"))
    square = math("sSup", math("e", math("d", math("e", half))), math("sup", "2"))
    sign = '<m:naryPr><m:chr m:val="∑"/></m:naryPr>'
    total = math("nary", sign, math("sub", "a=1"), math("sup", "n"), math("e", square))
    assert text_of("a.docx", docx(f"<w:p>{math('oMath', total)}</w:p>")) == "∑_(a=1)^n ((a+1)/2)^2"


def test_a_cut_or_locked_document_is_unusable(read, docx):
    for content in [docx("")[:-30], b"\xd0\xcf\x11\xe0" + bytes(100)]:
        with pytest.raises(UnusableFile, match="damaged, or is locked"):
            read("a.docx", content)


def test_rich_text(text_of):
    needs.module("striprtf")
    text = r"{\rtf1\ansi\ansicpg932{\fonttbl\f0 Hiragino;}"
    text += r"\f0 A \b cat\b0{\pict\pngblip 89504e47}\par \'94\'4c\u-10179?\u-8704?}"
    assert text_of("a.rtf", text) == "A cat\n猫😀"
