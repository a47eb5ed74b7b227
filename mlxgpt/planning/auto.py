"""Fit a recipe to the amount of text and the time allowed."""

import math
from dataclasses import replace

from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.data.corpus import Corpus
from mlxgpt.planning.forecast import least_memory
from mlxgpt.presets import PRESETS, Preset
from mlxgpt.sizes import count_parameters, training_flops_per_token
from mlxgpt.tokens.short_rows import Shapes
from tokenizer import Tokenizer

BYTES_PER_TOKEN = 3  # roughly, in English
MEASURED_BYTES = 150_000
MOST_PASSES = 8  # beyond these, a preset's defaults only memorise the text
AUTO_PASSES = 40  # the same, for the regularisation that `auto` adds
SHORT_TEXT = 150_000  # tokens
FEWEST_STEPS = 100
AUTO_MINUTES = 5
SHORT_CONTEXT, LONG_CONTEXT = 256, 1024
# From the smallest, as (width, layers). Heads are 64 wide.
SHAPES = [(128, 2), (128, 3), (192, 3), (256, 3), (256, 4), (320, 4), (384, 5), (512, 8), (768, 14)]
LARGE = {384: "modern-10m", 512: "modern-30m", 768: "modern-124m"}  # presets of those widths


def steps_for_text(byte_count: int, tokens_per_step: int) -> int:
    """The most steps that are worth taking on this much text."""
    return max(MOST_PASSES * byte_count // BYTES_PER_TOKEN // tokens_per_step, FEWEST_STEPS)


def model_for(width: int, layers: int, byte_count: int) -> ModelConfig:
    model = ModelConfig("modern", 2048, LONG_CONTEXT, width, layers, width // 64, 3 * width)
    if width in LARGE:
        model = replace(PRESETS[LARGE[width]].model, context=LONG_CONTEXT)
    # A longer context would leave too few windows.
    context = min(max(power_of_two(byte_count // 100), 16), LONG_CONTEXT)
    vocab_size = min(model.vocab_size, largest_vocabulary(byte_count))
    return replace(model, context=context, vocab_size=vocab_size)


def largest_vocabulary(byte_count: int) -> int:
    """A token that is rare cannot be learned."""
    for_short_text = max(power_of_two(byte_count // 40), 512)
    return min(for_short_text, max(power_of_two(byte_count // 2000), 2048))


def bytes_per_token(corpus: Corpus) -> float:
    """Measured with a trial vocabulary on a sample, because it differs by script."""
    sample = list(corpus.sample(limit=MEASURED_BYTES))
    trial = Tokenizer.train(sample, min(largest_vocabulary(corpus.byte_count), 2048), split="qwen2")
    return sum(len(text.encode()) for text in sample) / sum(map(len, map(trial.encode, sample)))


def power_of_two(limit: int) -> int:
    """The largest that is not above the limit."""
    return 1 << max(limit, 1).bit_length() - 1


def usual_context(model: ModelConfig) -> int:
    """The length of the rows in most steps."""
    return min(model.context, SHORT_CONTEXT)


def flops_per_token(model: ModelConfig) -> int:
    return training_flops_per_token(replace(model, context=usual_context(model)))


def ramp(passes: float, start: int) -> float:
    """From 0 at `start` to 1, twenty passes later. Below a tenth, it is not worth its time."""
    return min((passes - start) / 20, 1) if passes >= start + 2 else 0.0


def automatic_preset(
    byte_count: int,
    text: float,
    minutes: float,
    flops: float,
    memory: float,
    most_tokens: float = math.inf,
) -> Preset:
    """The largest model that the text, the time and the memory allow, regularised for its passes.

    `text` is the text's length in tokens. `flops` is what this machine keeps up while training.
    """

    def tokens_for(model: ModelConfig) -> float:
        return min(60 * minutes * flops / flops_per_token(model), AUTO_PASSES * text, most_tokens)

    def fed(model: ModelConfig) -> bool:
        # New text is best spent at several tokens a parameter. Repeated text is worth less, so
        # after a few passes the time is better spent on size.
        tokens, parameters = tokens_for(model), count_parameters(model)
        return tokens >= 5 * parameters or tokens >= max(1.75 * parameters, 3.5 * text)

    models = [model_for(width, layers, byte_count) for width, layers in SHAPES]
    fitting = [model for model in models if least_memory(model, TrainConfig()) <= memory]
    model = next(filter(fed, reversed(fitting)), models[0])
    tokens, length = tokens_for(model), usual_context(model)
    short_context = length if length < model.context else 0
    # Beyond 2M tokens, the batch and the number of steps grow alike. Two lanes want an even
    # batch, also in the steps that have half as many rows.
    batch_tokens = 1024 * math.sqrt(max(tokens / 2e6, 1))
    rows = min(4 * max(round(batch_tokens / length / 4), 1), 8 if length <= 64 else 128)
    step_tokens = Shapes.of(rows, model.context, short_context).mean_tokens
    steps, passes = max(int(tokens / step_tokens), FEWEST_STEPS), tokens / text
    peak = PRESETS[LARGE[model.width]].training.learning_rate if model.width in LARGE else 0.0055
    learning_rate = round(peak * min(max(3000 / steps, 1) ** 0.3, 2), 4)
    # Weight decay forgets an update in 1 / (rate * decay) steps, and about one pass is best.
    # Muon's rate is 2.5 times the learning rate.
    decay = passes / (2.5 * learning_rate * steps)
    if text < SHORT_TEXT:  # A pass has too few steps for decay to do the work.
        decay, noise, excess = min(decay, 0.5), 0.12 * ramp(passes, 10), ramp(passes, 10)
    else:
        decay, noise = min(decay, 0.8), min(0.12 * ramp(passes, 14), 0.08)
        excess = min(ramp(passes, 24), 0.3)
    resplit = 0.0 if passes < 3 else 0.1 if passes < 7 else 0.2 if passes < 12 else 0.3
    training = TrainConfig(
        steps=steps,
        batch_size=rows,
        optimizer="normuon",
        schedule="linear",
        learning_rate=learning_rate,
        dropout=round(0.2 * excess, 2),
        weight_decay=round(max(decay, 0.1), 2),
    )
    return Preset(
        model,
        training,
        split="qwen2",
        bpe_dropout=round(resplit + 0.2 * excess, 2),
        renaming=0.0 if passes < 1 else 0.3 if passes < 3 else 0.6 if excess < 0.25 else 0.8,
        token_noise=round(noise, 2),
        induction_head=True,
        word_vectors=True,
        short_context=short_context,
    )
