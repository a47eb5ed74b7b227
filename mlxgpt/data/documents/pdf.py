"""Read the pages of a PDF, with their line ends."""

import re
from ctypes import addressof
from itertools import accumulate, pairwise
from statistics import median
from typing import IO, Any

from mlxgpt.data.documents.document import UNSPACED, Document
from mlxgpt.data.libraries import UnusableFile, library, parsing


def read_pdf(binary: IO[bytes], name: str) -> list[Document]:
    pdfium = library("pypdfium2", name)
    with parsing(name), pdfium.PdfDocument(binary) as pdf:
        pages, unmapped = zip(*(page_text(pdfium.raw, page) for page in pdf), strict=True)
    if not any(pages) and not any(unmapped):
        raise UnusableFile("wordless document", f"{name} has no text.", "A scan needs OCR first.")
    compounds = set(re.findall(r"\b(?=(\w+-\w+))", "\n".join(pages).lower()))
    texts = [f"{rejoined(page, compounds)}\n" if page else "" for page in pages]
    text = "".join(texts).removesuffix("\n")
    starts = tuple(min(start, len(text)) for start in accumulate(map(len, texts[:-1]), initial=0))
    warning = f"A font in {name} has no Unicode map. Characters left out: {sum(unmapped):,}."
    return [Document(text, 0, starts, warning if any(unmapped) else "")]


def rejoined(text: str, compounds: set[str]) -> str:
    """PDFium writes U+0002 for a hyphen at a line's end. It stays in a compound seen elsewhere."""
    for first, second in re.findall(r"\b(\w+)\x02(?=(\w+))", text):
        if f"{first}-{second}".lower() in compounds:
            text = text.replace(f"{first}\x02{second}", f"{first}-{second}")
    return text.replace("\x02", "")


def page_text(raw: Any, page: Any) -> tuple[str, int]:
    """The text, and how many characters were left out for want of a Unicode map."""
    layer = page.get_textpage()
    count = layer.count_chars()
    mapped = (n for n in range(count) if not raw.FPDFText_HasUnicodeMapError(layer.raw, n))
    letters = {n: chr(raw.FPDFText_GetUnicode(layer.raw, n)) for n in mapped}
    text = "".join(letters.values())
    if re.search(UNSPACED, text):
        text = vertical_text(raw, layer, letters) or text
    page.close()
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    return re.sub(r"[\x00\x01\x03-\x08\x0b-\x1f\ufffe]", "", text).strip(), count - len(letters)


def vertical_text(raw: Any, layer: Any, letters: dict[int, str]) -> str:
    """A line for each column, without furigana, or nothing if the page is horizontal."""
    # PDFium sorts columns from the left, so go back to the order in which they are drawn.
    order = {addressof(item.raw.contents): n for n, item in enumerate(layer.page.get_objects())}
    owners = {n: owner for n in letters if (owner := raw.FPDFText_GetTextObject(layer.raw, n))}
    boxes = {n: layer.get_charbox(n, loose=True) for n in owners}  # left, bottom, right, top
    widths = {n: box[2] - box[0] for n, box in boxes.items() if re.match(UNSPACED, letters[n])}
    size = median(widths.values())
    furigana = {n for n in widths if widths[n] < 0.6 * size and "ぁ" <= letters[n] <= "ー"}
    drawn = [n for n in owners if n not in furigana and not raw.FPDFText_IsGenerated(layer.raw, n)]
    drawn.sort(key=lambda n: order.get(addressof(owners[n].contents), 0))
    steps = [(b[0] - a[0], a[3] - b[3]) for a, b in pairwise(boxes[n] for n in drawn)]
    if 2 * sum(abs(right) < down for right, down in steps) <= len(steps):
        return ""
    text = letters[drawn[0]]
    for n, (right, down) in zip(drawn[1:], steps, strict=True):
        starts_column = right < -0.9 * size or max(right, abs(down)) > 3 * size
        text += "\n" + letters[n] if starts_column else letters[n]
    return text
