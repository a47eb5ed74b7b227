"""What the readers share."""

import re
from typing import NamedTuple

UNSPACED = "[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]"  # Chinese and Japanese
# A data: URI, or a long run or block that mixes small letters, capitals and digits.
BASE64 = re.compile(
    r"(?am)data:[\w/+.;=-]{0,80};base64,[A-Za-z0-9+/=]*"
    r"|(?<![\w+/])(?=[\w+/]{0,60}[a-z])(?=[\w+/]{0,60}[A-Z])(?=[\w+/]{0,60}\d)"
    r"(?:[A-Za-z0-9+/]{200,}=*|(?:[A-Za-z0-9+/]{60,}\n){2,}(?:[A-Za-z0-9+/]+=*$)?)"
)


class Document(NamedTuple):
    text: str
    line: int = 0  # where it starts, in a file that holds several documents
    pages: tuple[int, ...] = ()  # the offset in `text` of each page, empty ones included
    warning: str = ""  # a sentence for the user; it may explain why `text` is empty


def without_base64(text: str) -> str:
    return BASE64.sub("", text)
