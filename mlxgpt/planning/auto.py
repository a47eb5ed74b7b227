"""Fit a recipe to the amount of text and the time allowed."""

from dataclasses import replace

from mlxgpt.messages import Notify, size_in_words
from mlxgpt.presets import PRESETS, Preset
from mlxgpt.sizes import count_parameters, training_flops_per_token

BYTES_PER_TOKEN = 3  # roughly, in English and in Japanese
MOST_PASSES = 8  # beyond these, a preset's defaults only memorise the text
FEWEST_STEPS = 100
AUTO_MINUTES = 5
LADDER = ("modern", "modern-10m", "modern-30m", "modern-124m")


def steps_for_text(byte_count: int, tokens_per_step: int) -> int:
    """The most steps that are worth taking on this much text."""
    return max(MOST_PASSES * byte_count // BYTES_PER_TOKEN // tokens_per_step, FEWEST_STEPS)


def automatic_preset(byte_count: int, minutes: float, flops: float, note: Notify) -> Preset:
    """The largest model that the text and the time can feed, regularised for its passes.

    `flops` is what this machine keeps up while training.
    """
    text_tokens, seconds = byte_count / BYTES_PER_TOKEN, 60 * minutes

    def affordable(preset: Preset) -> float:
        return seconds * flops / training_flops_per_token(preset.model)

    def fed(preset: Preset) -> bool:
        """Well short of 20 tokens for each parameter, a smaller model does more in the time."""
        parameters = count_parameters(preset.model)
        return affordable(preset) >= 5 * parameters and text_tokens >= parameters / 4

    base = next((PRESETS[name] for name in LADDER[::-1] if fed(PRESETS[name])), PRESETS["modern"])
    model, training = base.model, base.training
    if byte_count < 300_000:  # Rare tokens could not be learned, and windows would be few.
        context = min(max(byte_count // 40, 16), 64)
        model = replace(model, vocab_size=512 if byte_count < 50_000 else 1024, context=context)
        training = replace(training, batch_size=8)
    tokens = min(affordable(base), 20 * text_tokens)
    passes = tokens / text_tokens
    training = replace(
        training,
        steps=max(int(tokens / (training.batch_size * model.context)), FEWEST_STEPS),
        dropout=0.0 if passes < 5 else 0.1,
        weight_decay=0.1 if passes < 2 else 0.3,
    )
    bpe_dropout = 0.0 if passes < 5 else 0.3
    note(
        f"For {size_in_words(byte_count)} of text and {seconds / 60:g} minutes, auto chose "
        f"{count_parameters(model):,} parameters, a vocabulary of {model.vocab_size:,}, about "
        f"{passes:.1f} passes, dropout {training.dropout:g}, BPE dropout {bpe_dropout:g} "
        f"and decay {training.weight_decay:g}."
    )
    return Preset(model, training, bpe_dropout=bpe_dropout)
