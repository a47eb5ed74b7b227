"""`mlxgpt train`: a new model and tokenizer on plain text, with the settings of a preset."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import mlx.core as mx

from mlxgpt.bounds import require_choice
from mlxgpt.data.corpus import Corpus
from mlxgpt.data.dataset import TO_TRAIN, read_corpus
from mlxgpt.data.default import default_text
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.pretrain_settings import (
    PretrainSettings,
    automatic_settings,
    preset_or_modern,
    settings_of,
    with_tokenizer,
)
from mlxgpt.jobs.text import text_job
from mlxgpt.messages import Notify, counted
from mlxgpt.model.base import Arrays, Loss
from mlxgpt.model.gpt import GPT
from mlxgpt.model.start import starting_model
from mlxgpt.model.tap import Tap, no_tap
from mlxgpt.planning.auto import (
    steps_for_text,
)
from mlxgpt.planning.forecast import TEXT_PRESETS
from mlxgpt.presets import PRESETS
from mlxgpt.tokens.bpe_dropout import with_bpe_dropout
from mlxgpt.tokens.noise import with_token_noise
from mlxgpt.tokens.prepare import TokenizerPlan
from mlxgpt.tokens.renaming import with_renaming
from mlxgpt.trainer.job import Job, Recipe, Setup
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.settings import (
    Options,
    given,
    sets_length,
    with_options,
)
from mlxgpt.traits import Trait, names_with
from tokenizer import Tokenizer

TokenLoss = Callable[[mx.array, mx.array], mx.array]  # (B, T, V), (B, T) -> (B, T)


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
        first = {**options, "preset": name} | ({"short_context": 0} if name == "auto" else {})
        settings = settings_of(preset_or_modern(name, machine.world.size), first, machine)
        options = {**options, "files": tuple(files) or (str(default_text(note).absolute()),)}
        settings = with_options(settings, {"files": options["files"]})
        corpus, training = self.read(settings, note), settings.training
        if name == "auto" and given(options).keys() >= names_with(Trait.AUTO, PretrainSettings):
            repeated = settings_of(preset_or_modern(name), options | {"preset": name}, machine)
            return repeated, corpus
        if name == "auto":
            return automatic_settings(corpus, options, machine, note), corpus
        steps = steps_for_text(corpus.byte_count, settings.shapes.mean_tokens)
        if not sets_length(options) and steps < (training.steps or 0):
            note(f"So short a text is soon memorised, so the run is cut to {steps} steps.")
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
                "larger --batch-size or with --short-context 0."
            )
        tokens = setup.tokens(tokenizer_for(setup), settings.model.context)
        config = replace(settings.model, vocab_size=tokens.tokenizer.vocab_size)
        ids = tokens.train if settings.word_vectors else None
        network = starting_model(config, settings.training.seed, settings.induction_head, ids)
        model = LanguageModel(network, tokens.tokenizer)
        job = text_job(setup, model, tokens, short_context=settings.short_context)
        seed = settings.training.seed
        batch_at = with_renaming(job.batch_at, tokens, settings.renaming, seed)
        batch_at = with_bpe_dropout(batch_at, tokens.tokenizer, settings.bpe_dropout, seed)
        batch_at = with_token_noise(batch_at, tokens.train, settings.token_noise, seed)
        job = replace(job, batch_at=batch_at)
        job = replace(job, loss_fn=with_token_loss(self.loss)) if self.loss else job
        return replace(job, default_lr=preset_or_modern(settings.preset).training.learning_rate)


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
