"""Give a trained model the parts that its new job needs, and leave the original as it is."""

from collections.abc import Sequence
from dataclasses import replace

import mlx.core as mx

from mlxgpt.config import ModelDetails
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.model.build import model_from, new_model, weights_of
from tokenizer import END_OF_TEXT, Tokenizer

BY_TOKEN = ("tokens.", "head.")  # weights that have a row for each token
LABEL_HEAD = "label_head."


def with_labels(base: LanguageModel, labels: Sequence[str] = ()) -> LanguageModel:
    """A copy with a head for just these labels. One that knows them already is kept."""
    config = replace(base.config, classes=len(labels))
    weights = weights_of(base.gpt)
    if tuple(labels) != base.details.labels:
        fresh = weights_of(new_model(config))
        weights = {name: (fresh if LABEL_HEAD in name else weights)[name] for name in fresh}
    details = ModelDetails(base.start, labels=tuple(labels) or None)
    return LanguageModel(model_from(config, weights), base.tokenizer, details=details)


def with_end_of_text(base: LanguageModel) -> LanguageModel:
    """A model that has a token with which to stop. A new one starts out as a line end."""
    old = base.tokenizer
    if old.end_of_text is not None:
        return base
    byte_order = b"".join(map(old.token_bytes, range(256)))
    tokenizer = Tokenizer(old.merges, old.split, [*old.special_tokens, END_OF_TEXT], byte_order)

    def grown(table: mx.array) -> mx.array:
        # A published table may have spare rows after its tokens.
        return table[mx.array([*range(old.vocab_size), *old.encode("\n")])]

    weights = {
        name: grown(weight) if name.startswith(BY_TOKEN) else weight
        for name, weight in weights_of(base.gpt).items()
    }
    network = model_from(replace(base.config, vocab_size=tokenizer.vocab_size), weights)
    return replace(base, network=network, tokenizer=tokenizer)
