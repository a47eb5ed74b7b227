"""`mlxgpt translate train`: a new encoder-decoder on pairs of sentences."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mlxgpt.bounds import require, require_choice
from mlxgpt.data.collector import Wanted
from mlxgpt.data.dataset import read_table
from mlxgpt.data.examples import Kind, Table
from mlxgpt.data.hashing import scramble
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.held_out import loss_scores
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.messages import Caution, Notify
from mlxgpt.model.build import new_model
from mlxgpt.model.translator import translation_loss
from mlxgpt.planning.auto import FEWEST_STEPS
from mlxgpt.presets import PRESETS, scaled_to_width
from mlxgpt.tokens.batches import padded_length, scoring_groups
from mlxgpt.tokens.translations import (
    SPECIAL_TOKENS,
    EncodedPair,
    encode_pairs,
    learn_shared_tokenizer,
    pair_batch,
)
from mlxgpt.tokens.windows import Batch
from mlxgpt.trainer.job import Job, Recipe, Setup
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.parallel import scorer
from mlxgpt.trainer.settings import (
    DataConfig,
    Options,
    ScratchSettings,
    given,
    sets_length,
    with_options,
)

TRANSLATORS = tuple(name for name in PRESETS if PRESETS[name].model.family == "transformer")
TRANSLATIONS = Wanted((Kind.TRANSLATION,), Kind.TRANSLATION, own_split=True)
SCORED_PAIRS = 2000  # at most, at each evaluation
MOST_PASSES = 30  # beyond these, a preset's steps only memorise the pairs


class Translating(Recipe[ScratchSettings]):
    command, settings_type = "translate train", ScratchSettings

    def begin(
        self, files: Sequence[str], options: Options, machine: Machine, note: Notify
    ) -> tuple[ScratchSettings, Table]:
        name = given(options).get("preset", TRANSLATORS[0])
        require_choice("preset", name, TRANSLATORS)
        preset, source = PRESETS[name], DataConfig(files=tuple(files), held_out=0.02)
        settings = ScratchSettings(preset.training, source, preset.model, name, preset.split)
        settings = with_options(settings, scaled_to_width(preset, {**options, "preset": name}))
        require("vocab_size", settings.model.vocab_size, 256 + len(SPECIAL_TOKENS))
        machine.plan(settings.model, training := settings.training)
        if not files:
            raise MlxgptError("Name a file of sentence pairs: a source, a tab and a target a line.")
        table = self.read(settings, note)
        steps = max(MOST_PASSES * len(table.rows) // training.batch_size, FEWEST_STEPS)
        if not sets_length(options) and steps < (training.steps or 0):
            note(f"So few pairs are soon memorised, so the run is cut to {steps} steps.")
            settings = with_options(settings, {"steps": steps})
        return settings, table

    def read(self, settings: ScratchSettings, note: Notify) -> Table:
        return read_table(settings.source.files, settings.source, TRANSLATIONS, note)

    def job(self, setup: Setup[ScratchSettings]) -> Job:
        settings, note, context = setup.settings, setup.note, setup.settings.model.context
        # Shuffled, since the tokenizer and the scores take the first pairs only.
        sides = [sorted(side, key=lambda row: scramble(row["source"])) for side in setup.examples()]
        if (tokenizer := setup.own_tokenizer()) is None:
            note("Learning one vocabulary for both languages.")
            tokenizer = learn_shared_tokenizer(sides[0], settings.model.vocab_size, settings.split)
        train, held_out = (encode_pairs(side, tokenizer, context) for side in sides)
        if not train:
            raise MlxgptError(
                f"No pair to train on fits {context} tokens. "
                "Give single sentences, or raise --context."
            )
        if too_long := sum(map(len, sides)) - len(train) - len(held_out):
            note(
                Caution(
                    f"Pairs left out as longer than {context} tokens: {too_long:,}. See --context."
                )
            )
        note(f"Pairs     {len(train):,} to train on, {len(held_out):,} held out")
        config = replace(settings.model, vocab_size=tokenizer.vocab_size)
        model = LanguageModel(new_model(config, settings.training.seed), tokenizer)
        job = translation_job(setup, model, train, held_out[:SCORED_PAIRS])
        preset = PRESETS.get(settings.preset, PRESETS[TRANSLATORS[0]])
        return replace(job, default_lr=preset.training.learning_rate)


def translation_job(
    setup: Setup[Any], model: LanguageModel, train: list[EncodedPair], held_out: list[EncodedPair]
) -> Job:
    lengths = [pair.length for pair in train]
    # Without label smoothing, so that the scores mean what they do for a GPT.
    score = scorer(model.network, partial(translation_loss, smoothing=0), setup.world)

    def batch_of(rows: list[int], pairs: list[EncodedPair] = train) -> Batch:
        return pair_batch([pairs[row] for row in rows], model.context)

    def scores_on(pairs: list[EncodedPair], rows: int) -> dict[str, float]:
        groups = scoring_groups([pair.length for pair in pairs], rows)
        written = (token for pair in pairs for token in pair.target[1:-1])
        byte_count = sum(map(len, map(model.tokenizer.token_bytes, written)))
        return loss_scores(*score(batch_of(group, pairs) for group in groups), byte_count)

    def evaluate(rows: int, last: bool, every: int) -> dict[str, float]:
        scores = scores_on(held_out[::every], rows) if held_out else {}
        if last:
            scores["train_loss"] = scores_on(train[:SCORED_PAIRS], rows)["loss"]
        return scores

    longest = max(pair.length for pair in train + held_out)
    return Job(
        model,
        translation_loss,
        setup.batches(lengths, batch_of),
        evaluate,
        evaluation_tokens=sum(pair.length for pair in held_out),
        # A row is a source and a target, and each passes through a stack of its own.
        longest=2 * min(padded_length(longest), model.context),
        epoch_rows=len(train),
    )
