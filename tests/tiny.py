"""Tiny models and texts for tests."""

import random

import numpy as np

from mlxgpt.config import ModelConfig
from mlxgpt.mixing import Mixing, repeating

# Options for a run that takes a moment.
OPTIONS = dict(vocab_size=280, context=12, width=16, layers=1, heads=2, batch_size=4)
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
MIXINGS = {
    "gemma3": dict(window=4, window_rope_base=7.0, rope_factor=3.0),
    "lfm2": dict(kernel=3),
    "qwen3_5": dict(rotary_dim=4, kernel=4, key_heads=2, value_heads=6, key_dim=5, value_dim=7),
    "smollm3": {},
}


def config(family, **changes):
    """Sizes all differ, so that a swapped axis cannot go unnoticed."""
    sizes = dict(vocab_size=31, context=11, width=24, layers=2, heads=3, mlp_width=20)
    sizes |= changes
    if family in MIXINGS:
        kinds = repeating(family, 2, sizes["layers"])
        sizes = {"mixing": Mixing(kinds, **MIXINGS[family])} | sizes
    return ModelConfig(family, **sizes)


def random_model(config, seed=0, spread=0.3):
    """A model and its weights as float64 arrays, all drawn at random.

    Fresh weights hide mistakes: biases are 0, gains are 1 and attention is nearly uniform.
    """
    import mlx.core as mx

    from mlxgpt.model.build import model_from, new_model, weights_of

    rng = np.random.default_rng(seed)
    shapes = {name: weight.shape for name, weight in weights_of(new_model(config)).items()}
    weights = {
        name: rng.normal(name.endswith(("norm.weight", "after.weight")), spread, shape).astype(
            np.float32
        )
        for name, shape in shapes.items()
    }
    model = model_from(config, {name: mx.array(weight) for name, weight in weights.items()})
    return model, {name: weight.astype(np.float64) for name, weight in weights.items()}


def text(sentences=600, seed=0):
    """Sentences with enough pattern to learn, and enough chance to differ."""
    rng = random.Random(seed)
    who = ["the king", "a queen", "my cat", "the old man", "her dog", "猫"]
    does = ["sees", "likes", "follows", "forgets", "paints"]
    return "".join(
        f"{rng.choice(who)} {rng.choice(does)} {rng.choice(who)} on day {rng.randrange(99)}.\n"
        for _ in range(sentences)
    )
