"""The model that the explorer shows: followed while it trains, beside an untrained copy."""

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.lens.geometry import Space
from mlxgpt.lens.labels import TokenLabels
from mlxgpt.lens.trace import embedding_table
from mlxgpt.loading import Name, load, run_of, training_tokens
from mlxgpt.messages import Notify
from mlxgpt.model.build import assemble, new_model, weights_of
from mlxgpt.model.gpt import GPT
from mlxgpt.paths import path_of
from mlxgpt.store.run import Run
from mlxgpt.tokens.folder import Tokens
from mlxgpt.trainer.settings import ScratchSettings, Settings, stored_settings
from tokenizer import Tokenizer

USUAL_PROMPT = "The cat sat on the"
OPENING_TOKENS = 10
CURVE_POINTS = 500


@dataclass(frozen=True, eq=False)
class Subject:
    """A model as the lens needs it."""

    network: GPT
    labels: TokenLabels
    prompt_ids: Callable[[str], list[int]]  # a prompt as the model reads it

    @functools.cached_property
    def space(self) -> Space:
        return Space(embedding_table(self.network, self.labels.tokenizer.vocab_size), self.labels)


class Explored:
    """A run is followed from checkpoint to checkpoint. Any other model stays as it is."""

    def __init__(
        self, name: Name, prompt: str | None, note: Notify, bits: int | None = None
    ) -> None:
        named = Run.newest() if name is None else Run(path_of(name))
        self.follows, self.note, self.bits = named.exists(), note, bits
        if self.follows and not named.checkpoints() and named.record().command == "train":
            self.run: Run | None = named
            self.model = before_first_checkpoint(named)
        else:
            self.model = load(name, note=note, bits=bits)
            self.run = run_of(self.model)
        labels = TokenLabels(self.model.tokenizer)
        self.trained = Subject(self.model.gpt, labels, self.model.prompt_ids)
        self.tried = self.model.source
        self.seed = stored_settings(self.run, Settings).training.seed if self.run else 0
        self.prompt = opening(self.model) if prompt is None else prompt
        # The folder's name alone, because a saved page is passed around.
        self.name = (self.run.folder if self.run else named.folder).resolve().name

    def subject(self, trained: bool) -> Subject:
        return self.trained if trained else self.untrained

    @functools.cached_property
    def untrained(self) -> Subject:
        untrained = fresh(
            self.model.config, self.seed, self.model.tokenizer, self.model.network.precision
        )
        return replace(self.trained, network=untrained.gpt)

    def news(self) -> dict[str, Any]:
        history = self.run.history() if self.run else []
        if self.run and self.follows:
            self.catch_up(self.run)
        scored = [
            entry | entry["scores"] for entry in history if isinstance(entry.get("scores"), dict)
        ]
        return {
            "name": self.name,
            "step": self.model.step,
            "prompt": self.prompt,
            "training": curve(history, "train_loss"),
            "held_out": curve(scored, "loss"),
            "samples": [[entry["step"], str(entry["text"])] for entry in scored if "text" in entry],
        }

    def catch_up(self, run: Run) -> None:
        """If the trainer prunes a checkpoint as it is being read, there is a newer one to try."""
        try:
            best = next(iter(run.best_first()), None)
            if best is None or (self.tried and best.name == self.tried.name):
                return
            self.tried = best  # so that a damaged one is tried, and reported, only once
            model = load(best, bits=self.bits)
            if (model.config, model.tokenizer) != (self.model.config, self.model.tokenizer):
                raise MlxgptError(f"{run.folder} is now another run. Start the explorer again.")
            self.model, self.trained = model, replace(self.trained, network=model.gpt)
        except (MlxgptError, OSError) as error:
            self.note(f"Staying at step {self.model.step}. {error}")


def before_first_checkpoint(run: Run) -> LanguageModel:
    try:
        tokenizer = Tokens.open(run.tokens).tokenizer
    except MlxgptError:
        raise MlxgptError(
            f"{run.folder} has not made its tokens yet. Try again when its first step is done."
        ) from None
    settings = stored_settings(run, ScratchSettings)
    config = replace(settings.model, vocab_size=tokenizer.vocab_size)
    model = fresh(config, settings.training.seed, tokenizer)
    return replace(model, source=run.checkpoint_folder(0))


def fresh(
    config: ModelConfig, seed: int, tokenizer: Tokenizer, dtype: mx.Dtype = mx.float32
) -> LanguageModel:
    """With a run's seed, these are the weights that it began with."""
    plain = replace(config.plain(), bits=config.bits)
    network = assemble(plain, weights_of(new_model(plain, seed)), dtype=dtype)
    return LanguageModel(network, tokenizer, step=0)


def opening(model: LanguageModel) -> str:
    """The first words of the training text, so that the first prompt is in the model's language."""
    with suppress(MlxgptError):
        ids = training_tokens(model).train[:OPENING_TOKENS].tolist()
        text = model.tokenizer.decode(id for id in ids if id != model.tokenizer.end_of_text)
        return text.lstrip().rstrip("\ufffd")
    return USUAL_PROMPT


def curve(entries: list[dict[str, Any]], name: str) -> list[list[float]]:
    """[step, value] pairs, thinned evenly if there are more than a chart can show."""
    values = ((entry["step"], entry.get(name)) for entry in entries)
    points = [[step, value] for step, value in values if type(value) is float and 0 <= value < 1e9]
    return points[:-1][:: math.ceil(len(points) / CURVE_POINTS) or 1] + points[-1:]
