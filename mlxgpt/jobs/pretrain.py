"""`mlxgpt train`: a new model and tokenizer on plain text, with the settings of a preset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import mlx.core as mx

from mlxgpt.bounds import require, require_choice
from mlxgpt.data.corpus import Corpus
from mlxgpt.data.dataset import TO_TRAIN, read_corpus
from mlxgpt.data.default import default_text
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.text import text_job
from mlxgpt.messages import Notify, counted, size_in_words
from mlxgpt.model.gpt import GPT
from mlxgpt.model.induction import has_room, require_room
from mlxgpt.model.loss import Arrays, Loss
from mlxgpt.model.start import starting_model
from mlxgpt.model.tap import Tap, no_tap
from mlxgpt.paths import path_of
from mlxgpt.planning.auto import AUTO_MINUTES, automatic_preset, flops_per_token, steps_for_text
from mlxgpt.planning.forecast import TEXT_PRESETS, step_flops
from mlxgpt.planning.speed import usable_flops
from mlxgpt.presets import PRESETS, Preset, scaled_to_width
from mlxgpt.tokens.bpe_dropout import with_bpe_dropout
from mlxgpt.tokens.noise import with_token_noise
from mlxgpt.tokens.prepare import TokenizerPlan
from mlxgpt.tokens.renaming import with_renaming
from mlxgpt.tokens.short_rows import Shapes
from mlxgpt.trainer.job import Job, Recipe, Setup
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.settings import (
    DataConfig,
    Options,
    ScratchSettings,
    given,
    sets_length,
    with_options,
)
from mlxgpt.traits import Trait, names_with
from tokenizer import Tokenizer

TokenLoss = Callable[[mx.array, mx.array], mx.array]  # (B, T, V), (B, T) -> (B, T)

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
        require("short_context", self.short_context, 0, self.model.context - 1)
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


class Pretraining(Recipe[PretrainSettings]):
    command, settings_type = "train", PretrainSettings

    def __init__(self, loss: TokenLoss | None = None) -> None:
        self.loss = loss

    def begin(
        self, files: Sequence[str], options: Options, machine: Machine, note: Notify
    ) -> tuple[PretrainSettings, Corpus]:
        name = given(options).get("preset", "mini")
        if name in PRESETS and name not in TEXT_PRESETS:
            raise MlxgptError(
                f"{name} is an encoder-decoder, which learns from pairs of sentences. "
                f"Train it with `mlxgpt translate train PAIRS --preset {name}`."
            )
        require_choice("preset", name, ("auto", *TEXT_PRESETS))
        options = with_tokenizer(options) if options.get("tokenizer") is not None else options
        settings = settings_of(preset_or_modern(name), {**options, "preset": name}, machine)
        options = {**options, "files": tuple(files) or (str(default_text(note).absolute()),)}
        settings = with_options(settings, {"files": options["files"]})
        corpus, training = self.read(settings, note), settings.training
        if name == "auto" and given(options).keys() >= names_with(Trait.AUTO, PretrainSettings):
            return with_options(settings, options), corpus  # as when a run is repeated
        if name == "auto":
            return automatic_settings(corpus.byte_count, options, machine, note), corpus
        steps = steps_for_text(corpus.byte_count, settings.shapes.mean_tokens)
        if not sets_length(options) and steps < (training.steps or 0):
            note(f"This little text is soon memorised, so the run is cut to {steps} steps.")
            settings = with_options(settings, {"steps": steps})
        return settings, corpus

    def read(self, settings: PretrainSettings, note: Notify) -> Corpus:
        return read_corpus(settings.source.files, settings.source, note, TO_TRAIN)

    def job(self, setup: Setup[PretrainSettings]) -> Job:
        settings = setup.settings
        if settings.loss and not self.loss:
            raise MlxgptError(
                f"This run has its own loss, {settings.loss}. Give it again in Python, as loss=."
            )
        if settings.short_context and (rows := settings.shapes.long[0]) < setup.world.size:
            raise MlxgptError(
                f"With --short-context some steps have {counted(rows, 'row')}, which "
                f"{setup.world.size} ranks cannot share. Use fewer ranks, or start a run with a "
                "larger --batch-size."
            )
        tokens = setup.tokens(tokenizer_for(setup), settings.model.context)
        config = replace(settings.model, vocab_size=tokens.tokenizer.vocab_size)
        ids = tokens.train if settings.word_vectors else None
        network = starting_model(config, settings.training.seed, settings.induction_head, ids)
        model = LanguageModel(network, tokens.tokenizer)
        job, seed = (
            text_job(setup, model, tokens, None, settings.short_context),
            settings.training.seed,
        )
        batch_at = with_renaming(job.batch_at, tokens, settings.renaming, seed)
        batch_at = with_bpe_dropout(batch_at, tokens.tokenizer, settings.bpe_dropout, seed)
        batch_at = with_token_noise(batch_at, tokens.train, settings.token_noise, seed)
        job = replace(job, batch_at=batch_at)
        job = replace(job, loss_fn=with_token_loss(self.loss)) if self.loss else job
        return replace(job, default_lr=preset_or_modern(settings.preset).training.learning_rate)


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


def tokenizer_for(setup: Setup[PretrainSettings]) -> Tokenizer | TokenizerPlan:
    """One that was given, or is a branch's, is not learned again. Its file may be gone by now."""
    settings = setup.settings
    if not (settings.tokenizer or settings.branch_from):
        return settings.tokenizer_plan
    return setup.own_tokenizer() or Tokenizer.load(settings.tokenizer or "")


def with_token_loss(token_loss: TokenLoss) -> Loss:
    def loss_fn(model: GPT, batch: Arrays, tap: Tap = no_tap) -> tuple[mx.array, mx.array]:
        targets, weights = batch["targets"], batch["weights"]
        losses = token_loss(model(batch["inputs"], tap=tap).astype(mx.float32), targets)
        if not isinstance(losses, mx.array) or losses.shape != targets.shape:
            raise MlxgptError(
                f"loss must return an MLX array of the targets' shape, {targets.shape}, with each "
                "token's loss. Do not take their mean."
            )
        return (losses * weights).sum(), weights.sum()

    return loss_fn


def preset_or_modern(name: str) -> Preset:
    """Until the text is known, `modern` stands for `auto`."""
    return PRESETS.get(name, PRESETS["modern"])


def settings_of(preset: Preset, options: Options, machine: Machine) -> PretrainSettings:
    defaults = PretrainSettings(preset.training, DataConfig(), preset.model, "", preset.split)
    defaults = replace(defaults, bpe_dropout=preset.bpe_dropout, renaming=preset.renaming)
    defaults = replace(defaults, token_noise=preset.token_noise, word_vectors=preset.word_vectors)
    settings = with_options(defaults, scaled_to_width(preset, options))
    if options.get("induction_head") is None:  # Sizes that were given may leave no room for it.
        wanted = preset.induction_head and has_room(settings.model)
        settings = replace(settings, induction_head=wanted)
    if options.get("short_context") is None and 2 * preset.short_context <= settings.model.context:
        settings = replace(settings, short_context=preset.short_context)
    if settings.short_context and settings.model.parts.positions == "rotary":
        settings = replace(settings, model=replace(settings.model, rope_base=SLOW_ROTARY_BASE))
    machine.plan(settings.model, settings.training)
    return settings


def fitting_preset(byte_count: int, minutes: float, flops: float, machine: Machine) -> Preset:
    preset = automatic_preset(byte_count, minutes, flops, machine.budget)
    rows = max(preset.training.batch_size, machine.world.size * (1 + bool(preset.short_context)))
    steps = (preset.training.steps or 0) * preset.training.batch_size // rows
    return replace(preset, training=replace(preset.training, batch_size=rows, steps=steps))


def automatic_settings(
    byte_count: int, options: Options, machine: Machine, note: Notify
) -> PretrainSettings:
    """The speed picks the recipe, and the clock ends the run."""
    machine.world.require_agreement({"text": byte_count})
    minutes = options.get("minutes") or AUTO_MINUTES
    # A matrix product gives a first choice, whose steps are then timed unless they are long.
    flops = machine.world.size * min(machine.world.all_gather(usable_flops()))
    first = settings_of(fitting_preset(byte_count, minutes, flops, machine), options, machine)
    model, training = replace(first.model, context=first.shapes.short[1]), first.training
    if step_flops(model, training, training.batch_size, recompute=False) < TIMED_SECONDS * flops:
        flops = machine.measure_flops(model, training, min(minutes / 2, TIMED_SECONDS))
    preset = fitting_preset(byte_count, minutes, flops, machine)
    settings = settings_of(preset, options, machine)
    note(
        f"For {size_in_words(byte_count)} of text, {minutes:g} minutes and {flops / 1e9:,.0f} "
        f"GFLOP/s, auto chose the model below, dropout {settings.training.dropout:g}, BPE dropout "
        f"{settings.bpe_dropout:g}, renaming {settings.renaming:g}, token noise "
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
