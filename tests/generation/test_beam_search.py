"""Beam search against plain searches on the NumPy reference."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
import tiny
from mlx.utils import tree_map

from mlxgpt import reference
from mlxgpt.generation.beam_search import beam_search
from mlxgpt.tokens.translations import EncodedPair, pair_batch

START, END = 0, 1


def search(model, sources, beam):
    batch = pair_batch(
        [EncodedPair(source, [START, END]) for source in sources], model.config.context
    )
    batch = tree_map(mx.array, batch)
    return beam_search(model, batch["source"], batch["present"], START, END, beam)


def plain_search(weights, config, source, beam):
    """One sentence, no cache, and every beam scored afresh. With no beam, nothing is dropped."""

    def rank(candidate):
        total, ids = candidate
        return total / ((5 + len(ids)) / 6) ** 0.6

    def longer(total, ids):
        if END in ids:
            return [(total, ids)]
        found = reference.translator_activations(weights, config, source, [START, *ids])
        probs = reference.softmax(found["logits"][-1])
        allowed = range(END if ids else END + 1, config.vocab_size)
        return [(total + np.log(probs[token]), [*ids, token]) for token in allowed]

    beams = [(0.0, [])]
    for _ in range(config.context):
        beams = sorted((new for old in beams for new in longer(*old)), key=rank)[::-1][:beam]
    return [token for token in beams[0][1] if token != END]


def searching_model(seed, **sizes):
    config = tiny.config("transformer", width=12, layers=1, **sizes)
    return *tiny.random_model(config, seed, spread=0.5), config


def test_batched_and_cached_search_finds_what_a_plain_one_does():
    sources, found = [[2, 5, 3, 3, 4], [4], [5, 2], [3, 3, 2]], {}
    for seed, beam in itertools.product(range(8), (1, 2, 3)):
        model, weights, config = searching_model(seed, vocab_size=6, context=7)
        found[seed, beam] = search(model, sources, beam)
        assert found[seed, beam] == [plain_search(weights, config, s, beam) for s in sources]
    # The cases are worth having: beams matter, and sentences of a batch end at different steps.
    assert any(found[seed, 1] != found[seed, 3] for seed in range(8))
    assert any(len(set(map(len, batch))) > 1 for batch in found.values())


@pytest.mark.parametrize("seed", range(4))
def test_a_beam_wider_than_the_choice_finds_the_best_of_all_translations(seed):
    model, weights, config = searching_model(seed, vocab_size=5, context=3)
    sources = [[2, 4, 3], [3]]

    assert search(model, sources, 60) == [plain_search(weights, config, s, None) for s in sources]
