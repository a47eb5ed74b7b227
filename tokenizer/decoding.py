"""Turning tokens' bytes into text that can be read, when a token may hold part of a character."""

import codecs
from collections.abc import Callable

# A byte that is not a whole character is decoded to the surrogate this far above it.
STRAY_BYTE = 0xDC00
SPACE_SIGN = "␣"


class Decoder:
    """Decodes ids as they arrive, holding back a character until its last byte has come."""

    def __init__(self, token_bytes: Callable[[int], bytes]) -> None:
        self._token_bytes = token_bytes
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def feed(self, id: int) -> str:
        """The characters that this token completes, which may be none."""
        return self._utf8.decode(self._token_bytes(id))

    def finish(self) -> str:
        """End the text: U+FFFD if it stops within a character. The decoder can be used again."""
        return self._utf8.decode(b"", final=True)


def readable(token: bytes) -> str:
    r"""One line in which all is visible: ␣ for a space, \n for a line end, \xe3 for a lone byte."""
    return "".join(map(visible, token.decode(errors="surrogateescape")))


def visible(character: str) -> str:
    """The character itself if it shows and cannot be taken for another, or else its escape."""
    code = ord(character)
    if character == " ":
        return SPACE_SIGN
    if STRAY_BYTE <= code < STRAY_BYTE + 256:
        return f"\\x{code - STRAY_BYTE:02x}"
    if character.isprintable() and character not in ("\\", SPACE_SIGN):
        return character
    return f"\\u{code:04x}" if 0x80 <= code <= 0xFF else ascii(character)[1:-1]
