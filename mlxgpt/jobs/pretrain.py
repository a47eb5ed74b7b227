"""`mlxgpt train`: a new model and tokenizer on plain text, with the settings of a preset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlxgpt.config import require, require_choice
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.text import text_job
from mlxgpt.messages import Notify, size_in_words
from mlxgpt.model.build import new_model
from mlxgpt.model.induction import has_room, require_room, with_induction_head
from mlxgpt.planning.auto import AUTO_MINUTES, automatic_preset, steps_for_text
from mlxgpt.planning.forecast import TEXT_PRESETS, step_flops
from mlxgpt.planning.speed import usable_flops
from mlxgpt.presets import PRESETS, Preset
from mlxgpt.sizes import training_flops_per_token
from mlxgpt.text.corpus import Corpus
from mlxgpt.text.default import default_text
from mlxgpt.text.documents import scan
from mlxgpt.text.duplicates import note_near_duplicates
from mlxgpt.tokens.prepare import TokenizerPlan
from mlxgpt.trainer.job import Job, Recipe, Setup
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.settings import (
    NOT_FROM_SCRATCH,
    DataConfig,
    Options,
    ScratchSettings,
    scaled_to_width,
    sets_length,
    with_options,
)

TIMED_SECONDS = 2.0


@dataclass(frozen=True)
class PretrainSettings(ScratchSettings):
    bpe_dropout: float = 0.0
    renaming: float = 0.0
    induction_head: bool = False

    def __post_init__(self) -> None:
        require("bpe_dropout", self.bpe_dropout, 0, 0.9, kind=float)
        require("renaming", self.renaming, 0, 1, kind=float)
        if self.induction_head:
            require_room(self.model)
        require("vocab_size", self.model.vocab_size, 256 + self.tokenizer.end_of_text)

    @property
    def tokenizer(self) -> TokenizerPlan:
        return TokenizerPlan(self.model.vocab_size, self.split, end_of_text=self.split != "none")


class Pretraining(Recipe[PretrainSettings]):
    command, settings_type = "train", PretrainSettings
    not_options = (*NOT_FROM_SCRATCH, "columns", "label_folders")

    def begin(
        self, files: Sequence[str], options: Options, machine: Machine, note: Notify
    ) -> tuple[PretrainSettings, Corpus]:
        name = options.get("preset") or "mini"
        if name in PRESETS and name not in TEXT_PRESETS:
            raise MlxgptError(
                f"{name} is an encoder-decoder, which learns from pairs of sentences. "
                f"Train it with `mlxgpt translate train PAIRS --preset {name}`."
            )
        require_choice("preset", name, ("auto", *TEXT_PRESETS))
        settings = settings_of(preset_or_modern(name), {**options, "preset": name}, machine)
        options = {**options, "files": tuple(files) or (str(default_text(note).absolute()),)}
        settings = with_options(settings, {"files": options["files"]})
        corpus, training = self.read(settings, note), settings.training
        note_near_duplicates(corpus, note)
        if name == "auto":
            return automatic_settings(corpus.byte_count, options, machine, note), corpus
        steps = steps_for_text(corpus.byte_count, training.batch_size * settings.model.context)
        if not sets_length(options) and steps < (training.steps or 0):
            note(f"This little text is soon memorised, so the run is cut to {steps} steps.")
            settings = with_options(settings, {"steps": steps})
        return settings, corpus

    def read(self, settings: PretrainSettings, note: Notify) -> Corpus:
        return scan(settings.source.files, settings.source, note, to_train=True)

    def job(self, setup: Setup[PretrainSettings]) -> Job:
        settings = setup.settings
        tokens = setup.tokens(settings.tokenizer, settings.model.context)
        config = replace(settings.model, vocab_size=tokens.tokenizer.vocab_size)
        network = new_model(config, settings.training.seed)
        network = with_induction_head(network) if settings.induction_head else network
        model = LanguageModel(network, tokens.tokenizer)
        job = text_job(setup, model, tokens, None, settings.bpe_dropout, settings.renaming)
        return replace(job, default_lr=preset_or_modern(settings.preset).training.learning_rate)


def preset_or_modern(name: str) -> Preset:
    """Until the text is known, `modern` stands for `auto`."""
    return PRESETS.get(name, PRESETS["modern"])


def settings_of(preset: Preset, options: Options, machine: Machine) -> PretrainSettings:
    defaults = PretrainSettings(preset.training, DataConfig(), preset.model, "", preset.split)
    defaults = replace(defaults, bpe_dropout=preset.bpe_dropout, renaming=preset.renaming)
    settings = with_options(defaults, scaled_to_width(preset, options))
    if options.get("induction_head") is None:  # Sizes that were given may leave no room for it.
        wanted = preset.induction_head and has_room(settings.model)
        settings = replace(settings, induction_head=wanted)
    machine.plan(settings.model, settings.training)
    return settings


def fitting_preset(byte_count: int, minutes: float, flops: float, machine: Machine) -> Preset:
    preset = automatic_preset(byte_count, minutes, flops, machine.budget)
    rows = max(preset.training.batch_size, machine.world.size)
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
    model, training = first.model, first.training
    if step_flops(model, training, training.batch_size, recompute=False) < TIMED_SECONDS * flops:
        flops = machine.measure_flops(model, training, min(minutes / 2, TIMED_SECONDS))
    preset = fitting_preset(byte_count, minutes, flops, machine)
    settings = settings_of(preset, options, machine)
    note(
        f"For {size_in_words(byte_count)} of text, {minutes:g} minutes and {flops / 1e9:,.0f} "
        f"GFLOP/s, auto chose the model below, dropout {settings.training.dropout:g}, BPE dropout "
        f"{settings.bpe_dropout:g}, renaming {settings.renaming:g} and weight decay "
        f"{settings.training.weight_decay:g}."
    )
    if options.get("steps") is not None:
        note("With --steps, the run may take more or less time than that.")
        return settings
    tokens = (preset.training.steps or 0) * preset.training.batch_size * preset.model.context
    steps = None
    # A recipe that leaves time to spare was limited by the amount of text.
    if tokens * training_flops_per_token(preset.model) < 0.95 * 60 * minutes * flops:
        steps = max(tokens // (settings.training.batch_size * settings.model.context), 1)
        note(f"More than {steps:,} steps would only memorise it, so the run may end sooner.")
    return with_options(settings, {"steps": steps, "minutes": minutes})
