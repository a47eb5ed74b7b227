"""Turn HTML into the paragraphs that a reader sees."""

import re
from typing import Any

from mlxgpt.data.documents.document import without_base64
from mlxgpt.data.libraries import library

BLOCKS = re.compile(
    "address|article|blockquote|caption|center|d[dlt]|div|figcaption|h[1-6r]|header|li|main"
    "|[ou]l|p|pre|section|summary|table|t[dhr]"
)
NOT_PROSE = re.compile(
    "aside|audio|button|footer|iframe|nav|noscript|r[pt]|script|select|style|svg|template"
    "|textarea|title|video"
)
# Roles and classes of menus, of page and note marks, and of text for screen readers only.
NOT_PROSE_NAMES = re.compile(
    "navigation|contentinfo|complementary|(doc-)?(pagebreak|noteref)|pagenum|fnanchor"
    "|headerlink|mw-editsection|katex-html|sr-only|visually-hidden|screen-reader-text"
)
HIDDEN = re.compile(r"(?<![\w-])(display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
NOTE_MARKS = """//sup[.//a[contains(@href, '#')] or parent::a[contains(@href, '#')]]
    | //span[@class='notes'][starts-with(., '［＃')]"""
# A longer row, or one that holds a table, lays out a page.
DATA_ROWS = (
    "//tr[count(td | th) > 1][not(.//table | .//pre)][string-length(normalize-space()) < 999]"
)
UNSPACED = "[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]"  # Chinese and Japanese
LINE_END, PARAGRAPH_END = "\u2028", "\u2029"


def html_text(markup: str, name: str) -> str:
    return "\n\n".join(paragraphs(visible_page(markup, name)))


def visible_page(markup: str, name: str) -> Any:
    """The page as an lxml tree, without what is hidden or is not prose."""
    html = library("lxml.html", name)
    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
    # A browser reads on after these end tags, but lxml does not.
    markup = re.sub(r"(?i)</(body|html)\s*>|[\x00-\x08\x0b\x0c\x0e-\x1f]", "", markup)
    page = html.document_fromstring(f"{markup}<p>".encode(), parser)
    if fatal := parser.error_log.filter_from_fatals():
        raise ValueError(fatal[0].message)
    for element in [*filter(is_unread, page.iterfind("*//*")), *page.xpath(NOTE_MARKS)]:
        element.clear(keep_tail=True)
    for element in list(page.iter("img", "math")):
        replace_content(element, stand_in(element))
    for row in page.xpath(DATA_ROWS):
        cells = (" ".join(paragraphs(cell)).replace("\n", " ") for cell in row.xpath("td | th"))
        replace_content(row, " | ".join(cells) + LINE_END)
    return page


def is_unread(element: Any) -> bool:
    names = " ".join(element.get(key, "") for key in ("class", "role", "epub:type")).split()
    hidden = element.get("hidden") not in (None, "until-found")
    if hidden or HIDDEN.search(element.get("style", "")) or NOT_PROSE.fullmatch(element.tag):
        return True
    return any(map(NOT_PROSE_NAMES.fullmatch, names))


def stand_in(element: Any) -> str:
    """The text for a formula, or for an image that stands for a formula or a character."""
    text: str = element.get("alt") or element.get("alttext") or ""
    if element.tag == "math":
        text = text or element.findtext(".//annotation") or element.text_content()
    elif "gaiji" in element.get("class", "") + element.get("src", "")[:200] and len(text) != 1:
        text = "〓"  # the printer's mark for a missing character
    elif len(text) > 1 and not re.search(
        r"\\[a-z]|\b(math|emoji)", text + element.get("class", "")
    ):
        text = ""
    return re.sub(r"^\{\\(?:display|text)style (.*)\}$", r"\1", text)


def replace_content(element: Any, text: str) -> None:
    element.clear(keep_tail=True)
    element.tag, element.text = "span", text


def paragraphs(root: Any) -> list[str]:
    pieces, preformatted = [], 0
    for event, element in library("lxml.etree", "HTML").iterwalk(root, ("start", "end")):
        opens = event == "start"
        if element.tag == "pre":
            preformatted += 1 if opens else -1
        if BLOCKS.fullmatch(element.tag):
            pieces.append(PARAGRAPH_END)
        elif element.tag == "br" and opens:
            pieces.append(LINE_END)
        text = (element.text if opens else element.tail) or ""
        # Control characters keep preformatted spaces and tabs from being collapsed.
        pieces.append(
            text.translate(str.maketrans(" \t\n", "\1\2\u2028")) if preformatted else text
        )
    text = re.sub(rf"(?<={UNSPACED})[ \t]*\n[ \t\n]*(?={UNSPACED})", "", "".join(pieces))
    text = re.sub(" ?([\u2028\u2029]) ?", r"\1", re.sub("[ \t\r\n]+", " ", text)).strip(" ")
    text = without_base64(text.translate(str.maketrans("\1\2\u2028", " \t\n")))
    return [part.strip("\n") for part in text.split(PARAGRAPH_END) if part.strip()]
