"""Read a book's chapters in order. An EPUB is a zip of XHTML, with a list of its files."""

import posixpath
from typing import IO
from urllib.parse import unquote
from xml.etree import ElementTree

from mlxgpt.data.archives import open_zip
from mlxgpt.data.documents.document import Document
from mlxgpt.data.documents.markup import html_text
from mlxgpt.data.libraries import parsing


def read_epub(binary: IO[bytes], name: str) -> list[Document]:
    with parsing(name), open_zip(binary, name) as archive:
        container = ElementTree.fromstring(archive.read("META-INF/container.xml"))
        path = container.findall(".//{*}rootfile")[0].attrib["full-path"]
        package = ElementTree.fromstring(archive.read(path))
        items = {item.attrib["id"]: item.attrib["href"] for item in package.findall(".//{*}item")}
        links = (items[chapter.attrib["idref"]] for chapter in package.findall(".//{*}itemref"))
        members = (posixpath.normpath(posixpath.join(path, "..", unquote(link))) for link in links)
        pages = (archive.read(member).decode("utf-8-sig") for member in dict.fromkeys(members))
        return [Document("\n\n".join(filter(None, (html_text(page, name) for page in pages))))]
