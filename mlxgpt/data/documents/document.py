"""What the readers share."""

from typing import NamedTuple

UNSPACED = "[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]"  # Chinese and Japanese


class Document(NamedTuple):
    text: str
    line: int = 0  # where it starts, in a file that holds several documents
    pages: tuple[int, ...] = ()  # the offset in `text` of each page, empty ones included
    warning: str = ""  # a sentence for the user; it may explain why `text` is empty
