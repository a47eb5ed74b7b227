"""Write files for a test, and read them back as training would."""

from mlxgpt.data.collector import Wanted
from mlxgpt.data.dataset import read_corpus, read_table
from mlxgpt.data.options import Reading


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
    corpus = read_corpus(paths, Reading.of(**options), (notes := []).append)
    return ["".join(corpus.blocks(n)) for n in range(len(corpus))], "\n".join(notes)


def documents(*paths, **options):
    return read(*paths, **options)[0]


def table_of(path, *kinds, headerless=None, note=print, **options):
    return read_table([path], Reading.of(**options), Wanted(kinds, headerless), note)
