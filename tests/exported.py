"""Tiny models with tokenizers, to export and import."""

import functools
import json

import tiny

from mlxgpt.details import ModelDetails
from mlxgpt.generation.language_model import LanguageModel
from tokenizer import END_OF_TEXT, Tokenizer

TEXTS = [
    "the king sees my cat on day 12.\n",
    " a queen's dog isn't 猫 🙂👩‍👩‍👧\r\n\t two  spaces\u3000and a tail  ",
    "吾輩は猫である。名前はまだ無い。",
]


@functools.cache
def tokenizer(split):
    specials = [END_OF_TEXT] * (split != "none")
    return Tokenizer.train(tiny.text(100), 300, split=split, special_tokens=specials)


def model(family, details=None, vocabulary=None, **changes):
    """Its MLP has the one width that every other tool can take, unless `changes` say otherwise."""
    vocabulary = vocabulary or tokenizer("none" if family == "mini" else "gpt2")
    sizes = dict(vocab_size=vocabulary.vocab_size, context=80, mlp_width=96) | changes
    network, _ = tiny.random_model(tiny.config(family, **sizes))
    return LanguageModel(network, vocabulary, details=ModelDetails(**details or {}))


def edit(path, change):
    """Rewrite a JSON file. `change` is a function that alters it, or entries to set."""
    content = json.loads(path.read_bytes())
    change(content) if callable(change) else content.update(change)
    path.write_text(json.dumps(content))
