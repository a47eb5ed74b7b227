"""Small corpora of awkward text, and the text that their tokens stand for."""

import random

from mlxgpt.data.split import split_dataset
from mlxgpt.tokens.prepare import TokenizerPlan, prepare_tokens
from tokenizer import Tokenizer

PLAN, BYTES = TokenizerPlan(300, "gpt2", True), Tokenizer([])
WORDS = ["the", " cat", "'s", " ", "  ", "\n", "\n\n", "猫", "である。", "😀", "12", "aaaa", "é"]


def prose(seed, words=600):
    return "".join(random.Random(seed).choices(WORDS, k=words))


def texts_of(tokens):
    return [tokens.tokenizer.decode(ids.tolist()) for ids in (tokens.train, tokens.held_out)]


def prepared(corpus, folder, tokenizer, held_out=0.1, **options):
    """Its tokens, with the end held out."""
    split = split_dataset(corpus, held_out, spread=False)
    return prepare_tokens(corpus, folder, tokenizer, split=[split], **options)
