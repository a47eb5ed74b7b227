"""A PDF gives its text in reading order, and where each page starts."""

import needs
import pytest

from mlxgpt.data.libraries import UnusableFile

WALK = (
    "第一に、朝早く家を出た。\n第二に、川沿いの道を歩いた。\n第三に、橋の上で鷺を見た。\n"
    "第四に、峠の茶屋で休んだ。\n最後に、日暮れに帰った。"
)


@pytest.fixture(autouse=True)
def libraries():
    needs.module("pypdfium2")


def pdf(*pages, password=None):
    document = needs.module("fpdf").FPDF()
    if password:
        document.set_encryption(owner_password=password, user_password=password)
    for text in pages:
        document.add_page()
        document.set_font("helvetica")
        document.multi_cell(0, text=text)
    return bytes(document.output())


def japanese_pdf(direction, *runs):
    """One page, in a font for H or V writing. A run is a size, an x, a y and a text."""
    stream = "".join(
        f"BT /F {size} Tf {x} {y} Td <{text.encode('utf-16-be').hex()}> Tj ET\n"
        for size, x, y, text in runs
    )
    font = (
        f"<</Type/Font/Subtype/Type0/BaseFont/HeiseiMin-W3/Encoding/UniJIS-UCS2-{direction}"
        "/DescendantFonts[<</Type/Font/Subtype/CIDFontType0/BaseFont/HeiseiMin-W3"
        "/CIDSystemInfo<</Registry(Adobe)/Ordering(Japan1)/Supplement 2>>"
        "/FontDescriptor<</Flags 6/Ascent 723/Descent -241>>>>]>>"
    )
    return (
        "%PDF-1.4\n1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj\n"
        "2 0 obj <</Type/Pages/Count 1/Kids[3 0 R]>> endobj\n"
        "3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 420 595]/Contents 4 0 R"
        f"/Resources<</Font<</F {font}>>>>>> endobj\n"
        f"4 0 obj <</Length {len(stream)}>> stream\n{stream}endstream endobj\n"
        "trailer <</Root 1 0 R>>\n%%EOF"
    ).encode()


def test_every_page_has_its_offset(read):
    [document] = read("a.pdf", pdf("", "A café trans-\nformer.\nTwo", "", "Three", ""))
    assert document.text == "A café transformer.\nTwo\nThree"
    assert document.pages == (0, 0, 24, 24, 29) and not document.warning


def test_a_compound_keeps_its_hyphen(text_of):
    text = text_of("compound_broken_at_line_end.pdf")
    assert text.count("well-known") == text.count("long-legged") == 2 and "morning" in text
    assert text_of("a.pdf", pdf("Well-known", "so well-\nknown")) == "Well-known\nso well-known"


def test_columns_are_read_from_the_right(text_of):
    assert text_of("vertical_japanese_columns.pdf") == WALK
    assert text_of("vertical_japanese_letter_by_letter.pdf").startswith(WALK + "\n散歩の記録")


def test_two_tiers_of_columns_with_furigana(text_of):
    upper = [(12, 360, 540, "朝早く"), (6, 369, 540, "あさ"), (12, 360, 504, "出た。")]
    upper += [(12, 340, 540, "川を見た。")]
    lower = [(12, 360, 300, "峠で休んだ。"), (12, 340, 300, "家に帰った。")]
    text = text_of("a.pdf", japanese_pdf("V", *upper, *lower))
    assert text == "朝早く出た。\n川を見た。\n峠で休んだ。\n家に帰った。"


def test_horizontal_japanese_stays_as_it_is(text_of):
    lines = [(12, 40, 540, "朝早く出た。"), (12, 40, 520, "川を見た。")]
    assert text_of("a.pdf", japanese_pdf("H", *lines)) == "朝早く出た。\n川を見た。"


def test_text_in_a_font_without_a_unicode_map_is_left_out_with_a_warning(read):
    [document] = read("font_without_unicode_map.pdf")
    assert document.text == "" and "no Unicode map" in document.warning


def test_a_scan_or_a_locked_file_is_unusable(read):
    with pytest.raises(UnusableFile, match="scan") as caught:
        read("a.pdf", pdf(""))
    assert caught.value.kind == "wordless document"
    with pytest.raises(UnusableFile, match="password"):
        read("a.pdf", pdf("x", password="p"))
