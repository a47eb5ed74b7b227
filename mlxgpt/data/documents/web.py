"""Read the article in a web page. trafilatura only finds it, as its own output alters the text."""

import re
import unicodedata
from typing import Any

from mlxgpt.data.documents.document import Document
from mlxgpt.data.documents.markup import html_text, paragraphs, visible_page
from mlxgpt.data.libraries import library, parsing

SHORTEST_ARTICLE, SHORTEST_SENTENCE = 250, 40  # in letters


def read_page(markup: str, name: str) -> list[Document]:
    with parsing(name):
        page = visible_page(markup, name)
        for menu in filter(is_menu, list(page.iter("div", "ol", "p", "ul"))):
            menu.clear(keep_tail=True)
        main = page.xpath("(//main | //*[@role='main'])[normalize-space()]")
        shown = paragraphs(main[0] if len(main) == 1 else page)
        titles = [title for heading in page.iter("h1") for title in paragraphs(heading)]
        article = library("trafilatura", name).extract(page, include_comments=False) or ""
        text = "\n\n".join(in_article(shown, article, titles)) or html_text(markup, name)
    if 2 * len(text) < sum(map(len, shown)):
        return [Document(text, warning=f"Over half of {name} is outside its article, and unread.")]
    return [Document(text)]


def is_menu(element: Any) -> bool:
    """Three or more links, with no words between them but a label."""
    others = element.xpath(".//text()[not(ancestor::a[@href] | ancestor::label)]")
    return len(element.findall(".//a[@href]")) >= 3 and not letters("".join(others))


def in_article(shown: list[str], article: str, titles: list[str]) -> list[str]:
    """The titles, and all from the article's start to its end. Without an article, everything."""
    whole, lines = letters(article), set(map(letters, [*article.split("\n"), *titles]))
    keys = [letters(paragraph) for paragraph in shown]
    found = [n for n, key in enumerate(keys) if len(key) >= SHORTEST_SENTENCE and key in whole]
    if len(whole) < SHORTEST_ARTICLE or not found:
        return shown
    return [text for n, text in enumerate(shown) if found[0] <= n <= found[-1] or keys[n] in lines]


def letters(text: str) -> str:
    return re.sub(r"\W", "", unicodedata.normalize("NFC", text))
