"""Describe a corpus: where its text comes from, how long its documents are, and their scripts."""

import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np

from mlxgpt.data import files
from mlxgpt.data.corpus import Corpus

SCRIPT_SAMPLE = 1_000_000  # bytes
QUANTILES = {"shortest": 0, "tenth": 0.1, "median": 0.5, "ninth_tenth": 0.9, "longest": 1}
SCRIPT_NAMES = {"CJK": "Han", "IDEOGRAPHIC": "Han", "KATAKANA-HIRAGANA": "Katakana"}


class Part(NamedTuple):
    name: str
    documents: int
    bytes: int


def parts_by_file(corpus: Corpus) -> list[Part]:
    spans = ((file.name, len(file.items), corpus.span(file.items)) for file in corpus.files)
    return [Part(name, count, stop - start) for name, count, (start, stop) in spans]


def parts_by_kind(parts: list[Part]) -> list[Part]:
    """By suffix, the largest first."""
    documents, sizes = Counter[str](), Counter[str]()
    for part in parts:
        kind = files.suffix_of(part.name) or "no suffix"
        documents[kind] += part.documents
        sizes[kind] += part.bytes
    return [Part(kind, documents[kind], size) for kind, size in sizes.most_common()]


def lengths_of(corpus: Corpus) -> dict[str, int]:
    """Of the documents, in bytes."""
    sizes = np.diff(corpus.ends, prepend=0)
    return {name: round(np.quantile(sizes, share)) for name, share in QUANTILES.items()}


def scripts_of(corpus: Corpus) -> dict[str, float]:
    """Each one's share of the characters in a sample, white space aside."""
    scripts = Counter[str]()
    for character, count in Counter("".join(corpus.sample(limit=SCRIPT_SAMPLE))).items():
        if not character.isspace():
            scripts[script_of(character)] += count
    return {name: count / scripts.total() for name, count in scripts.most_common()}


def script_of(character: str) -> str:
    """Python does not know a letter's script, but its Unicode name begins with it."""
    if unicodedata.category(character)[0] not in "LM":
        return "digits" if character.isdigit() else "signs"
    word = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "OTHER").split()[0]
    return SCRIPT_NAMES.get(word, word.title())
