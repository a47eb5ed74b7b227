"""Read Rich Text."""

from mlxgpt.data.documents.document import Document, without_base64
from mlxgpt.data.libraries import library, parsing


def read_rtf(markup: str, name: str) -> list[Document]:
    with parsing(name):
        text = library("striprtf.striprtf", name).rtf_to_text(markup)
        # RTF writes a character beyond U+FFFF as two halves.
        return [Document(without_base64(text.encode("utf-16", "surrogatepass").decode("utf-16")))]
