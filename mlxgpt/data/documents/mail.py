"""Read the bodies of mail, decoded, without headers or attachments."""

import codecs
import email
import re
from collections.abc import Iterator
from typing import IO, Any

from mlxgpt.data.documents.document import Document, without_base64
from mlxgpt.data.documents.markup import html_text
from mlxgpt.data.libraries import parsing

MAIL_START = re.compile(rb"From \S+ .*\d\d:\d\d")
# Mail programs use these names for the encodings that extend them.
EXTENDED = {"ascii": "utf-8", "iso8859-1": "cp1252", "shift_jis": "cp932", "gb2312": "gbk"}


def read_mbox(binary: IO[bytes], name: str) -> Iterator[Document]:
    """Python's `mailbox` needs a path, which a compressed file's content does not have."""
    start, lines = 1, list[bytes]()
    for number, line in enumerate(binary, 1):
        if MAIL_START.match(line) and any(map(bytes.strip, lines)):
            yield read_mail(b"".join(lines), name, start)
            start, lines = number, []
        lines.append(re.sub(rb"^>(>*From )", rb"\1", line))
    yield read_mail(b"".join(lines), name, start)


def read_eml(binary: IO[bytes], name: str) -> list[Document]:
    return [read_mail(binary.read(), name, 0)]


def read_mail(content: bytes, name: str, line: int) -> Document:
    with parsing(name):
        mail = email.message_from_bytes(content.removeprefix(codecs.BOM_UTF8).lstrip())
        if content.strip() and not mail.keys():
            raise ValueError("it does not start with mail headers")
        try:
            return Document(without_base64(body(mail, name)), line)
        except (LookupError, UnicodeError):
            warning = f"Mail in {name} that is not in the encoding it declares was left out."
            return Document("", line, warning=warning)


def body(part: Any, name: str) -> str:
    kind = part.get_content_type()
    if part.get_content_disposition() == "attachment" or part.get_filename():
        return ""
    if kind.startswith("multipart/") and part.is_multipart():
        texts = filter(None, (body(child, name) for child in part.get_payload()))
        return next(texts, "") if kind == "multipart/alternative" else "\n\n".join(texts)
    if kind not in ("text/plain", "text/html"):
        return ""
    codec = codecs.lookup(part.get_content_charset() or "utf-8").name
    text: str = part.get_payload(decode=True).decode(EXTENDED.get(codec, codec))
    text = re.sub("\r\n?", "\n", text)
    return html_text(text, name) if kind == "text/html" else text.strip("\n")
