"""A file -> its text. The suffix chooses the reader, which takes the content and the name."""

from collections.abc import Callable, Iterable
from typing import IO

from mlxgpt.data.documents import epub, mail, notebook, pdf, subtitles, web, word
from mlxgpt.data.documents.document import Document

__all__ = ["FROM_BYTES", "FROM_TEXT", "Document"]

FROM_TEXT: dict[str, Callable[[str, str], Iterable[Document]]] = {
    **dict.fromkeys((".html", ".htm", ".xhtml"), web.read_page),
    **dict.fromkeys((".srt", ".ass", ".ssa"), subtitles.read_subtitles),
    ".vtt": subtitles.read_webvtt,
    ".rtf": word.read_rtf,
    ".ipynb": notebook.read_notebook,
}
FROM_BYTES: dict[str, Callable[[IO[bytes], str], Iterable[Document]]] = {
    ".pdf": pdf.read_pdf,
    ".docx": word.read_docx,
    ".epub": epub.read_epub,
    ".mbox": mail.read_mbox,
    ".eml": mail.read_eml,
}
