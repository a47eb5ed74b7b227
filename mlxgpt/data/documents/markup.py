"""Turn HTML into the paragraphs that a reader sees."""

import re
from typing import Any

from mlxgpt.data.documents.document import UNSPACED
from mlxgpt.data.libraries import library

BLOCKS = "address|article|blockquote|center|d[dlt]|div|(fig)?caption|h[1-6r]|header|li|main|[ou]l"
BLOCKS += "|p|pre|section|summary|table|t[dh]"
UNREAD_TAGS = "aside|audio|button|footer|iframe|nav|noscript|r[pt]|script|select|style|svg"
UNREAD_TAGS += "|template|textarea|title|video"
UNREAD_ROLES = "navigation|contentinfo|complementary|pagebreak|noteref"
# Page and note marks, links to edit or cite a heading, and second copies for screen readers.
UNREAD_CLASSES = {"pagenum", "fnanchor", "noteref", "mw-editsection", "headerlink", "katex-html"}
UNREAD_CLASSES |= {"sr-only", "visually-hidden", "screen-reader-text"}
HIDDEN = r"(?i)(?<![\w-])(display\s*:\s*none|visibility\s*:\s*hidden)"
NOTE_MARKS = """//sup[.//a[contains(@href, '#')]] | //a[contains(@href, '#')][sup = .]
    | //span[@class='notes'][starts-with(., '［＃')]"""
# Any other row of a table lays out the page.
IS_DATA_ROW = "*[normalize-space()][2] and not(.//table | .//pre) and string-length() < 2000"
LINE_END, PARAGRAPH_END = "\u2028", "\u2029"
PROTECT, RESTORE = str.maketrans(" \t\n", "\1\2\u2028"), str.maketrans("\1\2\u2028", " \t\n")


def html_text(markup: str, name: str) -> str:
    return "\n\n".join(paragraphs(visible_page(markup, name)))


def visible_page(markup: str, name: str) -> Any:
    """The page as an lxml tree, without what is hidden or is not prose."""
    html = library("lxml.html", name)
    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
    # lxml stops at these end tags, refuses control characters, and needs at least one element.
    markup = re.sub(r"(?i)</(body|html)\s*>|[\x00-\x08\x0b\x0c\x0e-\x1f]", "", markup) + "<p>"
    page = html.document_fromstring(markup.encode(), parser)
    if fatal := parser.error_log.filter_from_fatals():
        raise ValueError(fatal[0].message)
    for element in [*filter(is_unread, page.iterfind("*//*")), *page.xpath(NOTE_MARKS)]:
        element.clear(keep_tail=True)
    for element, text in [(element, stand_in(element)) for element in page.iter("img", "math")]:
        element.clear(keep_tail=True)
        element.tag, element.text = "span", text
    return page


def is_unread(element: Any) -> bool:
    return bool(
        re.fullmatch(UNREAD_TAGS, element.tag)
        or re.search(UNREAD_ROLES, element.get("role", "") + element.get("epub:type", ""))
        or UNREAD_CLASSES.intersection(element.classes)
        or element.get("hidden") not in (None, "until-found")
        or re.search(HIDDEN, element.get("style", ""))
    )


def stand_in(element: Any) -> str:
    """The text of a formula, or of an image that stands for a formula or a character."""
    text, classes = element.get("alt") or element.get("alttext", ""), element.get("class", "")
    if element.tag == "math":
        text = text or element.findtext(".//annotation") or element.text_content()
    elif "gaiji" in classes and len(text) != 1:
        text = "〓"  # the printer's mark for a missing character
    elif len(text) > 1 and not text.startswith("{\\") and not re.search("math|emoji", classes):
        text = ""
    return re.sub(r"^\{\\(?:display|text)style (.*)\}$", r"\1", text)


def paragraphs(root: Any) -> list[str]:
    """Spaces collapse, except in <pre>. A row of a table is one line."""
    pieces, preformatted = [], 0
    walk = library("lxml.etree", "HTML").iterwalk(root, ("start", "end"))
    for event, element in walk:
        opens = event == "start"
        if element.tag == "pre":
            preformatted += 1 if opens else -1
        if re.fullmatch(BLOCKS, element.tag):
            pieces.append(PARAGRAPH_END)
        elif opens and element.tag == "br":
            pieces.append(LINE_END)
        elif opens and element.tag == "tr" and element.xpath(IS_DATA_ROW):
            cells = (" ".join(paragraphs(cell)).replace("\n", " ") for cell in element)
            pieces.append(" | ".join(cells) + LINE_END)
            walk.skip_subtree()
        if (text := element.text if opens else element.tail) and (opens or element is not root):
            pieces.append(text.translate(PROTECT) if preformatted else text)
    text = re.sub(rf"(?<={UNSPACED})[ \t]*\n[ \t\n]*(?={UNSPACED})", "", "".join(pieces))
    text = re.sub(f" ?([{LINE_END}{PARAGRAPH_END}]) ?", r"\1", re.sub("[ \t\r\n]+", " ", text))
    text = text.strip(" ").translate(RESTORE)
    return [part.strip("\n") for part in text.split(PARAGRAPH_END) if part.strip()]
