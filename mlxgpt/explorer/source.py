"""The model that the explorer shows: followed while it trains, beside an untrained copy."""

import functools
import math
import uuid
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.errors import MlxgptError, Unanswerable
from mlxgpt.explorer.privacy import PrivateLabels, is_from_hub
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.lens.geometry import Space
from mlxgpt.lens.labels import TokenLabels
from mlxgpt.lens.sources import SourceIndex
from mlxgpt.lens.trace import embedding_table
from mlxgpt.loading import Name, load, run_of, training_tokens
from mlxgpt.messages import Notify
from mlxgpt.model.build import assemble, weights_of
from mlxgpt.model.gpt import GPT
from mlxgpt.model.start import starting_model
from mlxgpt.paths import path_of
from mlxgpt.records import Json
from mlxgpt.store.run import Run, RunRecord
from mlxgpt.tokens.folder import Tokens
from mlxgpt.tokens.foreign import prefix_of
from mlxgpt.tools.provenance import index_of
from mlxgpt.trainer.settings import ScratchSettings, Settings, stored_settings

USUAL_PROMPT = "The cat sat on the"
OPENING_TOKENS = 10
CURVE_POINTS = 500


@dataclass(frozen=True, eq=False)
class Subject:
    """A model as the lens needs it."""

    model: LanguageModel
    labels: TokenLabels
    searches: dict[int, Any] = field(default_factory=dict, init=False)  # for neurons, by layer

    @property
    def network(self) -> GPT:
        return self.model.gpt

    def prompt_ids(self, prompt: str) -> list[int]:
        """A special token's spelling is read as that token, so a chat's format can be typed."""
        tokenizer = self.model.tokenizer
        ids = tokenizer.encode(self.model.framed(prompt), allow_special=True)
        return prefix_of(tokenizer) + ids or [self.model.start]

    @functools.cached_property
    def space(self) -> Space:
        return Space(embedding_table(self.network, self.labels.tokenizer.vocab_size), self.labels)


class Explored:
    """A run's folder is followed, even into a new run. Any other model stays as it is.

    Unless `with_text`, no answer holds training text: no opening, samples or learned words.
    """

    def __init__(
        self,
        name: Name,
        prompt: str | None,
        note: Notify,
        bits: int | None = None,
        with_text: bool = True,
    ) -> None:
        self.open = functools.partial(
            Opened, prompt=prompt, note=note, bits=bits, with_text=with_text
        )
        self.opened = self.open(name)

    def subject(self, trained: bool) -> Subject:
        return self.opened.trained if trained else self.opened.untrained

    def news(self) -> Json:
        news, run = self.opened.news(), self.opened.run
        if news["gone"] and self.opened.follows and run and run.exists():
            with suppress(MlxgptError, OSError):  # until the new run has something to show
                self.opened = self.open(run.folder)
                return self.opened.news()
        return news


class Opened:
    """One model, or one run from checkpoint to checkpoint. Nothing in it comes from another."""

    def __init__(
        self, name: Name, prompt: str | None, note: Notify, bits: int | None, with_text: bool
    ) -> None:
        named = Run.newest() if name is None else Run(path_of(name))
        self.follows, self.note, self.bits = named.exists(), note, bits
        if self.follows and not named.checkpoints() and named.record().command == "train":
            self.run: Run | None = named
            self.model = before_first_checkpoint(named)
        else:
            self.model = load(name, note=note, bits=bits)
            self.run = run_of(self.model)
        if prompt is None:
            prompt = opening(self.model) if with_text else USUAL_PROMPT
        self.prompt, self.with_text = prompt, with_text
        labels = TokenLabels(self.model.tokenizer)
        if not (with_text or is_from_hub(self.model)):
            labels = PrivateLabels(self.model, prompt)
        self.trained = Subject(self.model, labels)
        self.config = self.model.gpt.config  # `gpt` refuses a translator.
        self.tried = self.model.source
        self.replaced = False  # whether a checkpoint of another model has turned up in the run
        self.record = self.run.record() if self.run else None
        self.seed = stored_settings(self.run, Settings).training.seed if self.run else 0
        self.history = self.run.history() if self.run else []
        # The folder's name alone, because a saved page is passed around.
        self.name = (self.run.folder if self.run else named.folder).resolve().name
        self.instance = uuid.uuid4().hex  # With the step, it names the weights in a question.

    @functools.cached_property
    def untrained(self) -> Subject:
        run, precision = None if self.is_gone() else self.run, self.model.network.precision
        network = fresh(self.config, self.seed, self.record, run, precision)
        return replace(self.trained, model=replace(self.model, network=network))

    @functools.cached_property
    def training_text(self) -> SourceIndex:
        if self.run is None or self.is_gone():
            raise Unanswerable("no_text", "What this model was trained on is not known.")
        return index_of(self.run, self.note)

    def start(self) -> Json:
        """How the weights under "Untrained" came about."""
        settings = self.record.settings if self.record else {}
        known = bool(self.record and self.record.command == "train")
        return {"known": known} | {
            name: bool(settings.get(name)) for name in ("induction_head", "word_vectors")
        }

    def is_gone(self) -> bool:
        """Whether the run has been deleted, or another has taken its folder."""
        try:
            other = bool(self.run and self.record and self.run.record().id != self.record.id)
        except MlxgptError:
            return True
        return other or self.replaced

    def news(self) -> Json:
        history = self.run.history() if self.run else []
        if self.run and self.follows and not self.is_gone():
            self.catch_up(self.run)
        gone = self.is_gone()  # asked after reading, so that what was read is this run's
        if not gone:
            self.history = history
        scored = [
            entry | entry["scores"]
            for entry in self.history
            if isinstance(entry.get("scores"), dict)
        ]
        samples = [[entry["step"], str(entry["text"])] for entry in scored if "text" in entry]
        return {
            "name": self.name,
            "instance": self.instance,
            "step": self.model.step,
            "gone": gone,
            "has_run": self.run is not None,
            "start": self.start(),
            "prompt": self.prompt,
            "training": curve(self.history, "train_loss"),
            "held_out": curve(scored, "loss"),
            "samples": samples if self.with_text else [],  # A model may recite what it has read.
        }

    def catch_up(self, run: Run) -> None:
        """If the trainer prunes a checkpoint as it is being read, there is a newer one to try."""
        try:
            best = next(iter(run.best_first()), None)
            if best is None or (self.tried and best.name == self.tried.name):
                return
            self.tried = best  # so that a damaged one is tried, and reported, only once
            model = load(best, bits=self.bits)
            same_shape = model.config.plain() == self.model.config.plain()
            self.replaced = not same_shape or model.tokenizer != self.model.tokenizer
            if not self.is_gone():
                self.model, self.trained = model, replace(self.trained, model=model)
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
    network = fresh(config, settings.training.seed, run.record(), run)
    return LanguageModel(network, tokenizer, run.checkpoint_folder(0), step=0)


def fresh(
    config: ModelConfig,
    seed: int,
    record: RunRecord | None,
    run: Run | None,
    dtype: mx.Dtype = mx.float32,
) -> GPT:
    """With a run and its seed, these are the weights that it began with."""
    plain, counted = replace(config.plain(), bits=config.bits), None
    settings = record.settings if record else {}
    with suppress(MlxgptError):  # Its tokens may have been deleted.
        counted = Tokens.open(run.tokens).train if run and settings.get("word_vectors") else None
    induction_head = bool(settings.get("induction_head"))
    weights = weights_of(starting_model(config.plain(), seed, induction_head, counted))
    return cast(GPT, assemble(plain, weights, dtype=dtype))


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
