"""Read the text and code of a Jupyter notebook's cells, without their outputs."""

import json

from mlxgpt.data.documents.document import Document
from mlxgpt.data.libraries import parsing


def read_notebook(markup: str, name: str) -> list[Document]:
    with parsing(name):
        notebook = json.loads(markup)
        # Before format 4, cells are in worksheets and code is called `input`.
        cells = (cell for part in notebook.get("worksheets", [notebook]) for cell in part["cells"])
        texts = ("".join(cell.get("source", cell.get("input", ""))).strip("\n") for cell in cells)
        return [Document("\n\n".join(filter(str.strip, texts)))]
