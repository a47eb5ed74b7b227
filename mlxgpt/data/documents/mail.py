"""Read the bodies of mail, decoded, without headers or attachments."""

import codecs
import email
import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import IO, Any

from mlxgpt.data.documents.document import Document
from mlxgpt.data.documents.markup import html_text
from mlxgpt.data.libraries import parsing

MAIL_START = re.compile(rb"From (.* (Mon|Tue|Wed|Thu|Fri|Sat|Sun),? .*\d:\d\d|[- ]*$)")
# Mail programs use these names for the encodings that extend them.
EXTENDED = {"ascii": "utf-8", "iso8859-1": "cp1252", "shift_jis": "cp932", "gb2312": "gbk"}


def read_mbox(binary: IO[bytes], name: str) -> Iterator[Document]:
    """Python's `mailbox` needs a path, which a compressed file's content does not have."""
    start, lines = 1, list[bytes]()
    for number, line in enumerate((line for read in binary for line in read.splitlines()), 1):
        if MAIL_START.match(line) and any(map(bytes.strip, lines)):
            yield from read_eml(BytesIO(b"\n".join(lines)), name, start)
            start, lines = number, []
        lines.append(re.sub(rb"^>(>*From )", rb"\1", line))
    yield from read_eml(BytesIO(b"\n".join(lines)), name, start)


def read_eml(binary: IO[bytes], name: str, line: int = 0) -> list[Document]:
    with parsing(name):
        lines = binary.read().removeprefix(codecs.BOM_UTF8).strip().splitlines()
        mail = email.message_from_bytes(b"\n".join(map(bytes.rstrip, lines)))
        if lines and not mail.keys():
            raise ValueError("it does not start with mail headers")
        with suppress(LookupError, UnicodeError):
            return [Document(body(mail, name), line)]
    return [Document("", line, (), f"Mail in {name} was left out: its stated encoding is wrong.")]


def body(part: Any, name: str) -> str:
    kind = part.get_content_type()
    if kind.startswith("multipart/") and part.is_multipart():
        texts = filter(str.strip, (body(child, name) for child in part.get_payload()))
        return next(texts, "") if kind == "multipart/alternative" else "\n\n".join(texts)
    attached = part.get_content_disposition() == "attachment" or part.get_filename()
    if attached or kind not in ("text/plain", "text/html"):
        return ""
    codec = codecs.lookup(part.get_content_charset() or "utf-8").name
    text = re.sub("\r\n?", "\n", part.get_payload(decode=True).decode(EXTENDED.get(codec, codec)))
    return html_text(text, name) if kind == "text/html" else text.strip("\n")
