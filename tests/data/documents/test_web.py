"""A web page gives its article, and a page without one keeps its text."""

import needs
import pytest

from mlxgpt.data.libraries import UnusableFile

PAGE = """<!DOCTYPE html><html><head><title>Site</title><style>p {}</style><script>a<b</script>
<body><nav><a href="/">Home</a></nav><h1>The  cat</h1><!-- note -->
<p>It <b>s</b>at &amp;
   <i>slept</i>.<br>
   Twice.
<p>　<ruby>吾輩<rp>(</rp><rt>わがはい</rt><rp>)</rp></ruby>は猫
<ul><li>one<li>two</ul><pre>if a:\n    b</pre><footer>Legal</footer>"""
PROSE = "The cat\n\nIt sat & slept.\nTwice.\n\n　吾輩は猫\n\none\n\ntwo\n\nif a:\n    b"
WEIR = (
    "The weir is mended\n\nVolunteers finished the repair of the old weir on Saturday, after three "
    "weekends of work in cold water.\n\nTrout were seen above it the next morning, for the first "
    "time in nine years."
)
CASES = {
    "page_with_menus_in_divs.html": WEIR,
    "page_with_hidden_text.html": WEIR,
    "encyclopedia_page.html": "Weir\n\nA weir is a low dam.\n\nFlow\n\n"
    "The flow over it grows with the head h of water.",
    "page_saved_as_utf8_with_old_charset.html": "週末に川沿いの道を歩いた。橋の上で鷺を見た。",
}
STORY = [f"On day {n} the river rose, and the mill stood in a foot of water." for n in range(12)]
pytestmark = pytest.mark.filterwarnings("ignore:SOCKS support")


@pytest.fixture(autouse=True)
def libraries():
    needs.module("lxml")
    needs.module("trafilatura")


def news(comments):
    story = "".join(f"<p>{line}</p>" for line in STORY)
    said = (f"<p>Reader {n} says that this story was far too long.</p>" for n in range(comments))
    return (
        '<div class="cookie-banner"><p>This site uses cookies to remember what you chose.</p></div>'
        f'<h1>Flood</h1><div class="post-content">{story}<table><tr><td>Depth<td>30'
        f'<tr><td>Days<td>12</table><p>The end.</p></div><div id="comments">{"".join(said)}</div>'
    )


@pytest.mark.parametrize("name", CASES)
def test_saved_pages(text_of, name):
    assert text_of(name) == CASES[name]


def test_a_character_that_is_an_image_leaves_a_mark(text_of):
    text = text_of("japanese_page_with_letter_images.html", None, "cp932")
    assert text == "老人は縄を〓り取って、舟に乗った。"


def test_an_article_among_unmarked_parts(text_of):
    expected = ["Flood", *STORY, "Depth | 30\nDays | 12", "The end."]
    assert text_of("a.html", news(comments=2)) == "\n\n".join(expected)


def test_leaving_out_most_of_a_page_is_a_warning(read):
    [document] = read("a.html", news(comments=40))
    assert STORY[0] in document.text and "Over half of a.html" in document.warning


def test_a_page_without_an_article_keeps_its_text(text_of):
    assert text_of("a.html", PAGE) == PROSE
    assert text_of("a.htm", "Hi.") == "Hi."
    assert text_of("a.html", "<div>Menu</div><main>a<div>b</div>c</main>d") == "a\n\nb\n\nc"
    assert text_of("a.html", "<ul>" + '<li><a href="/">a</a>' * 3) == "a\n\na\n\na"
    verses = [f"Verse {n}" for n in range(200)]
    assert text_of("a.html", "<p>".join(verses)) == "\n\n".join(verses)


def test_a_page_too_deep_to_parse_is_not_cut_short(read):
    with pytest.raises(UnusableFile, match="damaged"):
        read("a.html", "<font>a" * 3000)
