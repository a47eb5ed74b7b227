"""Read the pages of a PDF, with their line ends."""

import re
from collections import Counter
from ctypes import addressof
from itertools import accumulate, pairwise
from statistics import median
from typing import IO, Any

from mlxgpt.data.documents.document import Document, without_base64
from mlxgpt.data.documents.markup import UNSPACED
from mlxgpt.data.libraries import UnusableFile, library, parsing


def read_pdf(binary: IO[bytes], name: str) -> list[Document]:
    pdfium = library("pypdfium2", name)
    with parsing(name), pdfium.PdfDocument(binary) as pdf:
        pages, unmapped = zip(*(page_text(pdfium.raw, page) for page in pdf), strict=True)
    warning = ""
    if any(unmapped):
        warning = f"Text in {name} was left out, because its font has no Unicode map."
    elif not any(pages):
        raise UnusableFile("wordless document", f"{name} has no text.", "A scan needs OCR first.")
    words = Counter(re.findall(r"(?=\b(\w+-\w+))", "\n".join(pages).lower()))
    texts = [f"{without_base64(rejoined(page, words))}\n" if page else "" for page in pages]
    text = "".join(texts).removesuffix("\n")
    starts = accumulate(map(len, texts[:-1]), initial=0)
    return [Document(text, 0, tuple(min(start, len(text)) for start in starts), warning)]


def rejoined(text: str, compounds: Counter[str]) -> str:
    """PDFium writes U+0002 for a hyphen at a line's end. It stays in the document's compounds."""

    def join(broken: re.Match[str]) -> str:
        compound = f"{broken[1]}-{broken[2]}"
        return compound if compound.lower() in compounds else broken[1] + broken[2]

    return re.sub(r"\b(\w+)\x02(\w+)", join, text).replace("\x02", "-")


def page_text(raw: Any, page: Any) -> tuple[str, bool]:
    """The text, and whether any was left out for want of a Unicode map."""
    layer = page.get_textpage()
    count = layer.count_chars()
    mapped = (n for n in range(count) if not raw.FPDFText_HasUnicodeMapError(layer.raw, n))
    letters = {n: chr(raw.FPDFText_GetUnicode(layer.raw, n)) for n in mapped}
    text = "".join(letters.values())
    if re.search(UNSPACED, text):
        text = vertical_text(raw, page, layer, letters) or text
    page.close()
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    return re.sub("[\0\1\3-\10\13-\37\ufffe]", "", text).strip(" \n"), len(letters) < count


def vertical_text(raw: Any, page: Any, layer: Any, letters: dict[int, str]) -> str:
    """A line for each column, or nothing if the page is horizontal.

    PDFium takes columns for words in a row and sorts them from the left, so go back to the
    order in which they are drawn.
    """
    order = {addressof(item.raw.contents): n for n, item in enumerate(page.get_objects())}
    drawn = [n for n in letters if not raw.FPDFText_IsGenerated(layer.raw, n)]
    drawn.sort(
        key=lambda n: order.get(addressof(raw.FPDFText_GetTextObject(layer.raw, n).contents), 0)
    )
    boxes = {n: layer.get_charbox(n, loose=True) for n in drawn}  # left, bottom, right, top
    size = median(box[2] - box[0] for n, box in boxes.items() if re.match(UNSPACED, letters[n]))
    steps = [(b[0] - a[0], b[3] - a[3]) for a, b in pairwise(boxes.values())]
    if 2 * sum(abs(right) < -up for right, up in steps) <= len(steps):
        return ""
    text = letters[drawn[0]]
    for n, (right, up) in zip(drawn[1:], steps, strict=True):
        if right < -0.9 * size or max(right, abs(up)) > 3 * size:
            text += "\n"
        text += letters[n]
    return text
