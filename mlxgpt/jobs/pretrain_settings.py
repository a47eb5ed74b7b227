"""The settings of `mlxgpt train`: a preset's or those that `auto` chooses, with the options."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

from mlxgpt.bounds import require
from mlxgpt.data.corpus import Corpus
from mlxgpt.data.split import size_of
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, size_in_words
from mlxgpt.model.induction import has_room, require_room
from mlxgpt.paths import path_of
from mlxgpt.planning.auto import (
    AUTO_MINUTES,
    SHORT_CONTEXT,
    automatic_preset,
    bytes_per_token,
    flops_per_token,
    power_of_two,
)
from mlxgpt.planning.forecast import step_flops
from mlxgpt.planning.speed import usable_flops
from mlxgpt.presets import PRESETS, Preset, scaled_to_width
from mlxgpt.tokens.prepare import TokenizerPlan
from mlxgpt.tokens.short_rows import Shapes
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.settings import (
    DataConfig,
    Options,
    ScratchSettings,
    given,
    with_options,
)
from mlxgpt.traits import Trait
from tokenizer import Tokenizer

TIMED_SECONDS = 2.0
# With slower rotations, what is learned on short rows holds at the distances of long ones.
SLOW_ROTARY_BASE = 100_000.0


@dataclass(frozen=True)
class PretrainSettings(ScratchSettings):
    bpe_dropout: Annotated[float, Trait.AUTO] = 0.0
    renaming: Annotated[float, Trait.AUTO] = 0.0
    token_noise: Annotated[float, Trait.AUTO] = 0.0
    induction_head: Annotated[bool, Trait.MODEL, Trait.AUTO] = False
    word_vectors: Annotated[bool, Trait.MODEL, Trait.AUTO] = False
    short_context: Annotated[int, Trait.AUTO] = 0  # the tokens in a row, in most steps
    # A file, in place of one that is learned.
    tokenizer: Annotated[str | None, Trait.MODEL, Trait.TOKENIZER, Trait.PATH] = None
    loss: str | None = None  # the name of the user's own function

    def __post_init__(self) -> None:
        require("bpe_dropout", self.bpe_dropout, 0, 0.9, kind=float)
        require("renaming", self.renaming, 0, 1, kind=float)
        require("token_noise", self.token_noise, 0, 0.9, kind=float)
        require("short_context", self.short_context, 0)
        if self.short_context >= self.model.context:
            raise MlxgptError(
                f"short-context is {self.short_context:,}, and must be below the context of "
                f"{self.model.context:,}. Give a smaller one, or --short-context 0 for none."
            )
        if self.induction_head:
            require_room(self.model)
        require(
            "vocab_size", self.model.vocab_size, 256 + (self.split != "none" and not self.tokenizer)
        )

    @property
    def shapes(self) -> Shapes:
        return Shapes.of(self.training.batch_size, self.model.context, self.short_context)

    @property
    def tokenizer_plan(self) -> TokenizerPlan:
        return TokenizerPlan(self.model.vocab_size, self.split, end_of_text=self.split != "none")


def with_tokenizer(options: Options) -> Options:
    """With the sizes of the file that `tokenizer` names."""
    if options.get("vocab_size") is not None or options.get("split") is not None:
        raise MlxgptError("--tokenizer has a vocabulary of its own. Leave out --vocab-size.")
    tokenizer = Tokenizer.load(path := path_of(options["tokenizer"]).absolute())
    return {
        **options,
        "tokenizer": str(path),
        "vocab_size": tokenizer.vocab_size,
        "split": tokenizer.split,
    }


def preset_or_modern(name: str, ranks: int = 1) -> Preset:
    """Until the text is known, `modern` stands for `auto`, with a row for each rank."""
    modern = PRESETS["modern"]
    training = replace(modern.training, batch_size=max(modern.training.batch_size, ranks))
    return PRESETS.get(name, replace(modern, training=training))


def settings_of(preset: Preset, options: Options, machine: Machine) -> PretrainSettings:
    defaults = PretrainSettings(preset.training, DataConfig(), preset.model, "", preset.split)
    defaults = replace(defaults, bpe_dropout=preset.bpe_dropout, renaming=preset.renaming)
    defaults = replace(defaults, token_noise=preset.token_noise, word_vectors=preset.word_vectors)
    settings = with_options(defaults, scaled_to_width(preset, options))
    if options.get("induction_head") is None:  # Sizes that were given may leave no room for it.
        wanted = preset.induction_head and has_room(settings.model)
        settings = replace(settings, induction_head=wanted)
    if options.get("short_context") is None:  # Likewise, or too few rows for the ranks.
        pays = 2 * preset.short_context <= settings.model.context
        shared = settings.training.batch_size >= 2 * machine.world.size - 1
        settings = replace(settings, short_context=preset.short_context if pays and shared else 0)
    if settings.short_context and settings.model.parts.positions == "rotary":
        settings = replace(settings, model=replace(settings.model, rope_base=SLOW_ROTARY_BASE))
    machine.plan(settings.model, settings.training)
    return settings


def fitting_preset(
    corpus: Corpus, text: float, options: Options, flops: float, machine: Machine
) -> Preset:
    """`text` is the length of the corpus in tokens."""
    minutes, size = options.get("minutes") or AUTO_MINUTES, corpus.byte_count
    most_tokens = min(
        (options.get("epochs") or math.inf) * text,
        (options.get("steps") or math.inf) * (options.get("batch_size") or 4) * SHORT_CONTEXT,
    )
    preset = automatic_preset(size, text, minutes, flops, machine.budget, most_tokens)
    if options.get("mix"):  # Every source has to fill a window.
        smallest = min(size_of([corpus.span(documents)]) for _, documents in corpus.sources)
        context = min(preset.model.context, max(power_of_two(smallest // 8), 16))
        preset = replace(preset, model=replace(preset.model, context=context))
    rows = max(preset.training.batch_size, machine.world.size * (1 + bool(preset.short_context)))
    steps = (preset.training.steps or 0) * preset.training.batch_size // rows
    return replace(preset, training=replace(preset.training, batch_size=rows, steps=steps))


def automatic_settings(
    corpus: Corpus, options: Options, machine: Machine, note: Notify
) -> PretrainSettings:
    """The speed picks the recipe, and the clock ends the run."""
    machine.world.require_agreement({"text": (byte_count := corpus.byte_count)})
    minutes = options.get("minutes") or AUTO_MINUTES
    text = byte_count / bytes_per_token(corpus)
    # A matrix product gives a first choice, whose steps are then timed unless they are long.
    flops = machine.world.size * min(machine.world.all_gather(usable_flops()))
    first = settings_of(fitting_preset(corpus, text, options, flops, machine), options, machine)
    model, training = replace(first.model, context=first.shapes.short[1]), first.training
    if step_flops(model, training, training.batch_size, recompute=False) < TIMED_SECONDS * flops:
        flops = machine.measure_flops(model, training, min(minutes / 2, TIMED_SECONDS))
    preset = fitting_preset(corpus, text, options, flops, machine)
    settings = settings_of(preset, options, machine)
    length = "1 minute" if minutes == 1 else f"{minutes:g} minutes"
    note(
        f"For {size_in_words(byte_count)} of text, {length} and "
        f"{flops / 1e9:,.0f} GFLOP/s, auto chose the model below, "
        f"dropout {settings.training.dropout:g}, BPE dropout {settings.bpe_dropout:g}, "
        f"renaming {settings.renaming:g}, token noise "
        f"{settings.token_noise:g} and weight decay {settings.training.weight_decay:g}."
    )
    if given(options).keys() & {"steps", "epochs"}:
        note("With --steps or --epochs, the run may take more or less time than that.")
        return settings
    shapes = Shapes.of(preset.training.batch_size, preset.model.context, preset.short_context)
    tokens, steps = (preset.training.steps or 0) * shapes.mean_tokens, None
    # A recipe that leaves time to spare was limited by the amount of text.
    if tokens * flops_per_token(preset.model) < 0.95 * 60 * minutes * flops:
        steps = max(tokens // settings.shapes.mean_tokens, 1)
        note(f"More than {steps:,} steps would only memorise it, so the run may end sooner.")
    return with_options(settings, {"steps": steps, "minutes": minutes})
