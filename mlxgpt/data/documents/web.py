"""Read the article in a web page. trafilatura only finds it, as its own output alters the text."""

import re
import unicodedata
import warnings

from mlxgpt.data.documents.document import Document
from mlxgpt.data.documents.markup import html_text, paragraphs, visible_page
from mlxgpt.data.libraries import library, parsing

SHORTEST_ARTICLE, SENTENCE = 250, 40  # in letters
LISTS_OF_LINKS = "//*[self::div or self::ol or self::p or self::ul][count(.//a[@href]) > 2]"


def read_page(markup: str, name: str) -> list[Document]:
    with parsing(name), warnings.catch_warnings(action="ignore"):  # about proxies, on import
        trafilatura = library("trafilatura", name)
        page = visible_page(markup, name)
        for menu in page.xpath(LISTS_OF_LINKS):
            if not any(map(letters, menu.xpath(".//text()[not(ancestor::*[@href|self::label])]"))):
                menu.clear(keep_tail=True)
        main = page.xpath("(//main | //*[@role='main'])[normalize-space()]")
        shown = paragraphs(main[0] if len(main) == 1 else page)
        titles = [title for heading in page.iter("h1") for title in paragraphs(heading)]
        article = trafilatura.extract(page, include_comments=False, favor_recall=True) or ""
        text = "\n\n".join(in_article(shown, article, titles)) or html_text(markup, name)
    warning = f"Over half of {name} was left out, because it does not look like its article."
    return [Document(text, warning=warning if 2 * len(text) < sum(map(len, shown)) else "")]


def in_article(shown: list[str], article: str, titles: list[str]) -> list[str]:
    """The titles, and all from the article's start to its end. Without an article, everything."""
    whole, lines = letters(article), set(map(letters, [*article.split("\n"), *titles]))
    long = [(n, key[:SENTENCE]) for n, key in enumerate(map(letters, shown)) if key[SENTENCE:]]
    first = next((n for n, start in long if start in whole), None)
    if first is None or len(whole) < SHORTEST_ARTICLE:
        return shown
    last = next(n for n, start in reversed(long) if start in whole)
    named = (letters(text.partition("\n")[0]) in lines for text in shown)
    return [shown[n] for n, is_named in enumerate(named) if is_named or first <= n <= last]


def letters(text: str) -> str:
    return re.sub(r"\W", "", unicodedata.normalize("NFC", text))
