"""A book gives its chapters in order."""

import needs
import pytest

from mlxgpt.data.libraries import UnusableFile


def book(*chapters):
    """The files are listed against the order of reading."""
    numbers = range(len(chapters))
    items = "".join(f'<item id="c{n}" href="../text/{9 - n}%20a.xhtml"/>' for n in numbers[::-1])
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    page = '<?xml version="1.0"?><html><head><title/></head><body><p>{}</p></body></html>'
    return {
        "META-INF/container.xml": '<container xmlns="urn:x"><rootfiles>'
        '<rootfile full-path="book/a.opf"/></rootfiles></container>',
        "book/a.opf": f'<package xmlns="urn:y"><manifest>{items}</manifest>{spine}</package>',
        **{f"text/{9 - n} a.xhtml": page.format(chapters[n]) for n in numbers},
    }


def test_chapters_follow_the_spine(text_of, zipped):
    needs.module("lxml")
    chapters = book('one<a epub:type="noteref" href="#n">1</a>', "", "猫&#160;two")
    assert text_of("a.epub", zipped(chapters)) == "one\n\n猫\xa0two"


def test_page_numbers_are_left_out(text_of):
    needs.module("lxml")
    assert text_of("book_with_page_numbers.epub") == (
        "The miller shut the sluice and walked home along the bank.\n\nIt had begun to rain."
    )


def test_an_empty_or_encrypted_book_is_unusable(read, zipped):
    for contents in [{}, book("one") | {"text/9 a.xhtml": b"\x93\xff\x07"}]:
        with pytest.raises(UnusableFile, match="damaged, or is locked"):
            read("a.epub", zipped(contents))
