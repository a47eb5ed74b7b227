"""Encode text, here or as a process that serves `workers.py` until its input closes.

As a script it imports only the standard library and the tokenizer, and so starts small and fast.
"""

import os
import pickle
import sys
from array import array
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizer import Tokenizer

# Pieces of text, each with the ids that follow it.
Chunk = list[tuple[str, list[int]]]


def encode_chunk(tokenizer: "Tokenizer", chunk: Chunk) -> "array[int]":
    ids = array("I")
    for text, separator in chunk:
        ids.extend(tokenizer.encode(text))
        ids.extend(separator)
    return ids


def serve() -> None:
    # Answers get a descriptor of their own, out of the way of anything that prints.
    requests, answers = sys.stdin.buffer, os.fdopen(int(sys.argv[1]), "wb")
    try:
        sys.path[:] = pickle.load(requests)
        tokenizer = pickle.load(requests)
        while True:
            pickle.dump(encode_chunk(tokenizer, pickle.load(requests)), answers)
            answers.flush()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)  # The parent is gone. A normal exit would try the broken pipe again, loudly.


if __name__ == "__main__":
    serve()
