"""Take the prose out of web pages, word processors' files, books, PDF and subtitles."""

import codecs
import html
import posixpath
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from typing import IO, Any
from urllib.parse import unquote
from xml.etree import ElementTree

from mlxgpt.text import archives
from mlxgpt.text.skipping import extra_module, parsing

BLOCKS = re.compile(
    "address|article|blockquote|body|caption|center|d[dt]|div|figcaption|h[1-6]|header|li|main"
    r"|p|pre|section|summary|t[dh]|\[document\]"
)
NOT_PROSE = ["aside", "button", "footer", "nav", "noscript", "select", "svg", "title"]
# Browsers take these names to mean the encodings of Windows that extend them.
WEB_ENCODINGS = {"shift_jis": "cp932", "iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gbk"}
# Not furigana, the old place of moved text, or a text box, which a file holds twice.
WORD_RUNS = ".//w:r[not(ancestor::w:rt | ancestor::w:moveFrom | ancestor::w:txbxContent)]"


def html_prose(markup: str, name: str) -> str:
    """A page's paragraphs, without its scripts, menus and furigana."""
    bs4 = extra_module("bs4", name)
    with parsing(name), warnings.catch_warnings(action="ignore"):  # that XHTML is XML
        page = bs4.BeautifulSoup(markup, "html.parser")
    for tag in page.find_all(NOT_PROSE):
        tag.clear()

    def block_of(node: Any) -> tuple[int, str]:
        block = next(tag for tag in node.parents if BLOCKS.fullmatch(tag.name))
        return id(block), block.name

    # Scripts, styles, comments and furigana are strings of other types.
    nodes = (page.find("main") or page).descendants
    shown = (node for node in nodes if type(node) is bs4.NavigableString or node.name == "br")
    paragraphs = []
    for (_, block), parts in groupby(shown, block_of):
        text = "".join("\0" if part.name else part for part in parts)
        if block != "pre":
            text = re.sub(" ?\0 ?", "\0", re.sub("[ \t\r\n]+", " ", text)).strip(" ")
        paragraphs.append(text.replace("\0", "\n").strip("\n"))
    return "\n\n".join(filter(str.strip, paragraphs))


def declared_encoding(head: bytes, name: str) -> str | None:
    """The encoding that a page names for itself. A BOM overrules that, as in a browser."""
    found = extra_module("bs4.dammit", name).EncodingDetector.find_declared_encoding(head, True)
    with suppress(LookupError, ValueError):
        if found and not head.startswith(codecs.BOM_UTF8) and not found.startswith("utf"):
            return WEB_ENCODINGS.get(codec := codecs.lookup(found).name, codec)
    return None


def rtf_prose(markup: str, name: str) -> str:
    convert = extra_module("striprtf.striprtf", name).rtf_to_text
    with parsing(name):
        # RTF writes a character beyond U+FFFF as two halves.
        return str(convert(markup)).encode("utf-16", "surrogatepass").decode("utf-16")


def subtitle_prose(markup: str, name: str) -> str:
    subtitles = extra_module("pysubs2", name)
    with parsing(name):
        events = subtitles.SSAFile.from_string(markup).get_text_events()
        lines = (line.strip() for event in events for line in event.plaintext.split("\n"))
        return "\n".join(filter(None, lines))


def webvtt_prose(markup: str, name: str) -> str:
    """Automatic captions show each line again in the next cue, so repeats are left out."""
    webvtt = extra_module("webvtt", name)
    with parsing(name):
        # They also hold lines of one space, which would end a cue too soon.
        cues = webvtt.from_string(re.sub(r"(?<=\n)[ \t]+\n", "", markup))
        lines = (line.strip() for cue in cues for line in html.unescape(cue.text).split("\n"))
        return "\n".join(line for line, _ in groupby(filter(None, lines)))


def docx_prose(binary: IO[bytes], name: str) -> str:
    """The body and its tables, with tracked changes accepted."""
    docx = extra_module("docx", name)
    archives.open_zip(binary, name)  # to check its size
    with parsing(name):
        paragraphs = docx.Document(binary).element.body.xpath(".//w:p")
        texts = ("".join(run.text for run in p.xpath(WORD_RUNS)) for p in paragraphs)
        return "\n\n".join(filter(str.strip, texts))


def epub_prose(binary: IO[bytes], name: str) -> str:
    """The chapters in reading order. An EPUB is a zip of XHTML, with a list of its files."""
    archive = archives.open_zip(binary, name)
    with parsing(name):
        container = ElementTree.fromstring(archive.read("META-INF/container.xml"))
        path = container.findall(".//{*}rootfile")[0].attrib["full-path"]
        package = ElementTree.fromstring(archive.read(path))
        items = {item.attrib["id"]: item.attrib["href"] for item in package.findall(".//{*}item")}
        links = (items[chapter.attrib["idref"]] for chapter in package.findall(".//{*}itemref"))
        members = (posixpath.normpath(posixpath.join(path, "..", unquote(link))) for link in links)
        pages = (archive.read(member).decode("utf-8-sig") for member in dict.fromkeys(members))
        return "\n\n".join(filter(None, (html_prose(page, name) for page in pages)))


def pdf_prose(binary: IO[bytes], name: str) -> str:
    """The pages' text with its line ends. A word that was hyphenated at one is joined again."""
    pdfium = extra_module("pypdfium2", name)
    with parsing(name), pdfium.PdfDocument(binary) as pdf:
        pages = []
        for page in pdf:
            pages.append(page.get_textpage().get_text_range().strip())
            page.close()
        return re.sub("[\x02\ufffe\r]", "", "\n".join(filter(None, pages)))


HTML_SUFFIXES = (".html", ".htm", ".xhtml")
FROM_TEXT: dict[str, Callable[[str, str], str]] = {
    **dict.fromkeys(HTML_SUFFIXES, html_prose),
    **dict.fromkeys((".srt", ".ass", ".ssa"), subtitle_prose),
    ".vtt": webvtt_prose,
    ".rtf": rtf_prose,
}
FROM_BYTES = {".docx": docx_prose, ".epub": epub_prose, ".pdf": pdf_prose}
