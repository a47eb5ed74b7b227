"""Read the body of a Word or RTF document. A .docx is a zip of XML."""

import re
from typing import IO
from xml.etree.ElementTree import Element, fromstring

from mlxgpt.data.archives import open_zip
from mlxgpt.data.documents.document import Document
from mlxgpt.data.libraries import library, parsing

# Deleted and moved text, furigana, text boxes, a second form of the same content, and tab stops.
UNREAD = {"del", "moveFrom", "rt", "txbxContent", "Fallback", "pPr"}
CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
SIGNS = {"num": "", "den": "/", "sup": "^", "sub": "_", "rad": "√"}  # before parts of an equation


def read_rtf(markup: str, name: str) -> list[Document]:
    with parsing(name):
        text = library("striprtf.striprtf", name).rtf_to_text(markup)
        # RTF writes a character beyond U+FFFF as two halves.
        return [Document(text.encode("utf-16", "surrogatepass").decode("utf-16"))]


def read_docx(binary: IO[bytes], name: str) -> list[Document]:
    with parsing(name), open_zip(binary, name) as archive:
        parts = [relation.attrib for relation in fromstring(archive.read("_rels/.rels"))]
        path = next(part["Target"] for part in parts if part["Type"].endswith("/officeDocument"))
        text = text_of(fromstring(archive.read(path.lstrip("/"))))
    return [Document(text.strip("\n"))]


def text_of(element: Element) -> str:
    tag = element.tag.rpartition("}")[2]  # Strict documents differ only in their namespaces.
    if tag in UNREAD or setting(element, "{*}rPr/{*}vanish", "0") not in ("0", "false"):
        return ""
    if tag == "tr":
        cells = [text_of(cell).strip() for cell in element if cell.tag.endswith(("}tc", "}sdt"))]
        row = re.sub("\n+", " ", " | ".join(cells)) if len(cells) > 1 else "".join(cells)
        return row + "\n" if any(cells) else ""
    parts = [text_of(child) for child in element]
    text = (element.text or "") if tag == "t" else "".join(parts)
    is_drop_cap = setting(element, "{*}pPr/{*}framePr", "", "dropCap") in ("drop", "margin")
    if tag in ("p", "tbl") and not is_drop_cap:
        return text.rstrip("\n") + "\n\n" if text.strip() else ""
    if tag in SIGNS and text:
        return SIGNS[tag] + (text if text.isalnum() else f"({text})")
    if tag == "d":  # brackets
        text = setting(element, "*/{*}sepChr", "|").join(filter(None, parts))
        return setting(element, "*/{*}begChr", "(") + text + setting(element, "*/{*}endChr", ")")
    if tag == "nary":  # a sum or an integral
        return setting(element, "*/{*}chr", "∫") + "".join(parts[:-1]) + " " + parts[-1]
    return CHARACTERS.get(tag, text)


def setting(element: Element, path: str, default: str, attribute: str = "val") -> str:
    if (found := element.find(path)) is None:
        return default
    return next((value for key, value in found.items() if key.endswith("}" + attribute)), "")
