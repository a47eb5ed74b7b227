"""HTML gives what a reader sees."""

import needs
import pytest

from mlxgpt.data.documents.markup import html_text

PAGES = {
    "hidden": (
        '<p hidden>x<p style="color: red; DISPLAY : none">x<p>a<span class="sr-only">x</span>b',
        "ab",
    ),
    "hidden until a script runs": ('<body style="display:none"><p hidden="until-found">a', "a"),
    "line end in Japanese": ("<p>川を\n  <b>歩いた</b>。\nThe\nend", "川を歩いた。 The end"),
    "unchanged characters": ("<p>　e\u0301&nbsp;ＡＢ", "　e\u0301\xa0ＡＢ"),
    "preformatted": ("<pre>if <b>a</b>:\n\t b\n\n  c</pre>d  e", "if a:\n\t b\n\n  c\n\nd e"),
    "table": (
        "a<table>\n<tr>\n<th>Bird<th>Count\n<tr><td><p>grey<p>heron<td>4"
        "<tr><td> <td><tr><td>wren<td><td>2</table>b",
        "a\n\nBird | Count\ngrey heron | 4\n\nwren | | 2\n\nb",
    ),
    "table as layout": (
        f"<table><tr><td>a<td><p>{'b ' * 1200}<p>c</table>",
        f"a\n\n{'b ' * 1199}b\n\nc",
    ),
    "note marks": (
        'a<sup><a href="#1">1</a></sup><a href="n.html#2"><sup>2</sup></a> x<sup>2</sup>'
        ' <a href="#may">1<sup>st</sup></a>',
        "a x2 1st",
    ),
    "heading on a new page": ('<h2 class="pagebreak">Two</h2>', "Two"),
    "formula": (
        'a <span><math><mi>x</mi><annotation>x^2</annotation></math><span class="katex-html">x2'
        "</span></span> b <math><mi>y</mi></math>",
        "a x^2 b y",
    ),
    "images": (
        '<img alt="A photo" src="data:image/png;base64,AAAA">a<img class="gaiji" alt="鷗">'
        '<img class="gaiji-line">',
        "a鷗〓",
    ),
    "empty elements of XHTML": (
        '<?xml version="1.0" encoding="Shift_JIS"?><html><head><title/><script src="a"/></head>'
        '<body><p>猫<span epub:type="pagebreak"/>だ</p></body></html>',
        "猫だ",
    ),
    "after the end": ("<html><body><p>a</p></body></html><p>b\x0b", "a\n\nb"),
    "unclosed tags": ("<font>a" * 500, "a" * 500),
    "empty": ("<!-- nothing -->", ""),
}


@pytest.mark.parametrize("case", PAGES)
def test_what_a_reader_sees(case):
    needs.module("lxml")
    markup, text = PAGES[case]
    assert html_text(markup, "a.html") == text
