"""Read the body of a Word document, with tracked changes accepted. It is a zip of XML."""

from typing import IO
from xml.etree.ElementTree import Element, fromstring

from mlxgpt.data.archives import open_zip
from mlxgpt.data.documents.document import Document, without_base64
from mlxgpt.data.libraries import parsing

# Deleted and moved text, furigana, text boxes, a second form of the same content, and tab stops.
UNREAD = {"del", "moveFrom", "rt", "txbxContent", "Fallback", "pPr"}
CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# The sign before each part of an equation, when it is written on one line.
SIGNS = {"num": "", "den": "/", "sup": "^", "sub": "_", "rad": "√"}


def read_docx(binary: IO[bytes], name: str) -> list[Document]:
    archive = open_zip(binary, name)
    with parsing(name):
        parts = [relation.attrib for relation in fromstring(archive.read("_rels/.rels"))]
        path = next(part["Target"] for part in parts if part["Type"].endswith("/officeDocument"))
        text = text_of(fromstring(archive.read(path.lstrip("/"))))
    return [Document(without_base64(text).strip("\n"))]


def text_of(element: Element) -> str:
    tag = element.tag.rpartition("}")[2]  # Strict documents differ only in their namespaces.
    if tag in UNREAD or setting(element, "{*}rPr/{*}vanish", "0") not in ("0", "false"):
        return ""
    if tag == "t":
        return element.text or ""
    parts = [text_of(child) for child in element]
    text = "".join(parts)
    if tag == "p" and setting(element, "{*}pPr/{*}framePr", "", "dropCap") in ("drop", "margin"):
        return text
    if tag in ("p", "tbl"):
        return text.rstrip("\n") + "\n\n" if text.strip() else ""
    if tag == "tc":
        return text + "\0"
    if tag == "tr":
        cells = text.split("\0")[:-1]
        if len(cells) > 1:
            cells = [" ".join(filter(None, cell.split("\n"))) for cell in cells]
        return " | ".join(cells) + "\n" if "".join(cells) else ""
    if tag in SIGNS and text:
        return SIGNS[tag] + (text if text.isalnum() else f"({text})")
    if tag == "d":
        text = setting(element, "{*}dPr/{*}sepChr", "|").join(filter(None, parts))
        return setting(element, "*/{*}begChr", "(") + text + setting(element, "*/{*}endChr", ")")
    if tag == "nary":
        return setting(element, "*/{*}chr", "∫") + "".join(parts[:-1]) + " " + parts[-1]
    return CHARACTERS.get(tag, "") + text


def setting(element: Element, path: str, default: str, attribute: str = "val") -> str:
    if (found := element.find(path)) is None:
        return default
    return next((value for key, value in found.items() if key.endswith("}" + attribute)), "")
