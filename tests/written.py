"""Write files for a test, and read them back as training would."""

from mlxgpt.text.documents import scan
from mlxgpt.text.options import Reading


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_all(folder, contents):
    for name, content in contents.items():
        write(folder / name, content)
    return folder


def read(*paths, **options):
    """The documents, and the notes as one text."""
    corpus = scan(paths, Reading.of(**options), (notes := []).append)
    return ["".join(corpus.blocks(n)) for n in range(len(corpus))], "\n".join(notes)


def documents(*paths, **options):
    return read(*paths, **options)[0]
