"""Fit a recipe to the amount of text and the time allowed."""

import math
from dataclasses import replace

from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.planning.forecast import least_memory
from mlxgpt.presets import PRESETS, Preset
from mlxgpt.sizes import count_parameters, training_flops_per_token

BYTES_PER_TOKEN = 3  # roughly, in English and in Japanese
MOST_PASSES = 8  # beyond these, a preset's defaults only memorise the text
AUTO_PASSES = 15  # the same, for the regularisation that `auto` adds
FEWEST_STEPS = 100
AUTO_MINUTES = 5
# From the smallest, as (width, layers). Heads are 64 wide.
SHAPES = [(128, 2), (128, 3), (192, 3), (256, 3), (256, 4), (320, 4), (384, 5), (512, 8), (768, 14)]
LARGE = {384: "modern-10m", 512: "modern-30m", 768: "modern-124m"}  # presets of those widths


def steps_for_text(byte_count: int, tokens_per_step: int) -> int:
    """The most steps that are worth taking on this much text."""
    return max(MOST_PASSES * byte_count // BYTES_PER_TOKEN // tokens_per_step, FEWEST_STEPS)


def model_for(width: int, layers: int, byte_count: int) -> ModelConfig:
    model = ModelConfig(
        "modern", 2048, 256 if width == 128 else 512, width, layers, width // 64, 3 * width
    )
    if width in LARGE:
        large = PRESETS[LARGE[width]].model
        model = replace(large, context=max(large.context, model.context))
    if byte_count < 300_000:  # Windows would be few.
        model = replace(model, context=min(max(byte_count // 40, 16), 64))
    # A token that occurs only a few times cannot be learned.
    most = (
        512
        if byte_count < 50_000
        else 1024
        if byte_count < 300_000
        else max(byte_count // 2000, 2048)
    )
    return replace(model, vocab_size=min(model.vocab_size, 1 << most.bit_length() - 1))


def automatic_preset(byte_count: int, minutes: float, flops: float, memory: float) -> Preset:
    """The largest model that the text, the time and the memory allow, regularised for its passes.

    `flops` is what this machine keeps up while training.
    """
    text = max(byte_count / BYTES_PER_TOKEN, 1)

    def tokens_for(model: ModelConfig) -> float:
        return min(60 * minutes * flops / training_flops_per_token(model), AUTO_PASSES * text)

    def fed(model: ModelConfig) -> bool:
        # New text is best spent at several tokens a parameter. Repeated text is worth less, so
        # after a few passes the time is better spent on size.
        tokens, parameters = tokens_for(model), count_parameters(model)
        return tokens >= 5 * parameters or tokens >= max(parameters, 3.5 * text)

    models = [model_for(width, layers, byte_count) for width, layers in SHAPES]
    fitting = [model for model in models if least_memory(model, TrainConfig()) <= memory]
    model = next(filter(fed, reversed(fitting)), models[0])
    tokens = tokens_for(model)
    # Beyond 2M tokens, the batch and the number of steps grow alike. Lanes want an even batch.
    batch_tokens = 1024 * math.sqrt(max(tokens / 2e6, 1))
    rows = min(
        2 * max(round(batch_tokens / model.context / 2), 1), 8 if model.context <= 64 else 64
    )
    steps, passes = max(int(tokens / (rows * model.context)), FEWEST_STEPS), tokens / text
    peak = PRESETS[LARGE[model.width]].training.learning_rate if model.width in LARGE else 0.004
    training = TrainConfig(
        steps=steps,
        batch_size=rows,
        learning_rate=round(peak * min(max(1000 / steps, 1) ** 0.7, 2.5), 4),
        dropout=0.0 if passes < 12 else 0.1,
        weight_decay=0.1 if passes < 2 else 0.3 if passes < 12 else 0.5,
    )
    return Preset(
        model,
        training,
        bpe_dropout=0.0 if passes < 3 else 0.1 if passes < 10 else 0.3,
        renaming=0.0 if passes < 1 else 0.3 if passes < 3 else 0.6,
        induction_head=True,
    )
