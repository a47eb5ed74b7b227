"""`mlxgpt finetune`: a trained model on new data, whose columns decide the kind of job."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from mlxgpt.config import ModelConfig, TrainConfig, require, require_choice
from mlxgpt.errors import MlxgptError
from mlxgpt.examples.batches import hold_out
from mlxgpt.examples.columns import LABELS
from mlxgpt.examples.labels import label_names
from mlxgpt.examples.reading import read_data
from mlxgpt.examples.tables import Row, Table
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.adapt import with_end_of_text, with_labels
from mlxgpt.jobs.completions import completion_job
from mlxgpt.jobs.labels import label_job
from mlxgpt.jobs.text import text_job
from mlxgpt.loading import Name, load, loaded
from mlxgpt.messages import Notify, ignore
from mlxgpt.model.build import new_model
from mlxgpt.paths import model_name, path_of
from mlxgpt.planning.auto import BYTES_PER_TOKEN, FEWEST_STEPS
from mlxgpt.text.duplicates import note_near_duplicates
from mlxgpt.trainer.job import Data, Job, Recipe, Setup
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.settings import DataConfig, Options, Settings, given, sets_length, with_options

KINDS = {"text": "plain text", "pairs": "prompts and completions", "labels": "labelled texts"}
EXAMPLE_JOBS = {"pairs": completion_job, "labels": label_job}
DEFAULTS = TrainConfig(optimizer="adamw", weight_decay=0.01, dropout=0.1)
LR_TIMES_WIDTH = 0.0768  # 0.0001 for GPT-2 small. A wider model needs smaller steps.
PASSES, MOST_STEPS = 3, 5000
TEXT_CONTEXT = 256


@dataclass(frozen=True)
class FinetuneSettings(Settings):
    model: str  # where it began: an absolute path, or a hub name
    kind: str
    context: int
    labels: tuple[str, ...] = ()
    lm_weight: float = 0.0
    from_scratch: bool = False

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, tuple(KINDS))
        require("context", self.context, 2)
        require("lm_weight", self.lm_weight, 0, kind=float)
        if self.lm_weight and self.kind != "labels":
            kind = KINDS[self.kind]
            raise MlxgptError(f"--lm-weight is for labelled texts, not {kind}. Leave it out.")

    @property
    def run_name(self) -> str:
        return "finetuned"


class Finetuning(Recipe[FinetuneSettings]):
    command, settings_type, not_options = "finetune", FinetuneSettings, ("model", "kind", "labels")

    def __init__(self, model: LanguageModel | Name = None) -> None:
        self.model = model
        self.base: LanguageModel | None = None  # from `begin` until `job` takes it

    def begin(
        self, files: Sequence[str], options: Options, machine: Machine, note: Notify
    ) -> tuple[FinetuneSettings, Data]:
        if not files:
            raise MlxgptError("Name the files to learn from, or give --resume to go on with a run.")
        unsettled = FinetuneSettings(
            DEFAULTS, DataConfig(files=tuple(files)), "", "labels", context=2
        )
        settings = with_options(unsettled, options)
        data, kind, labels = self.read(settings, note), "text", []
        if isinstance(data, Table):
            kind = "labels" if data.columns == LABELS else "pairs"
            labels = label_names(data.rows) if kind == "labels" else []
        else:
            note_near_duplicates(data, note)
        settings = replace(settings, kind=kind, labels=tuple(labels))
        self.base = loaded(self.model, note)  # last, as it may be a long download
        config, name = self.base.gpt.config, lasting_name(self.model or self.base)
        defaults = {
            "model": name,
            "context": min(TEXT_CONTEXT, config.context) if kind == "text" else config.context,
            "batch_size": 32 if kind == "labels" else 8,
            "learning_rate": default_lr(config),
        }
        settings = with_options(settings, defaults | given(options))
        require("context", settings.context, 2, config.context)
        if not sets_length(options):
            settings = with_options(settings, {"steps": default_steps(data, settings)})
        how = "a model with the shape and tokenizer of " * bool(settings.from_scratch)
        note(f"Training {how}{self.base.name} on {KINDS[kind]}.")
        return settings, data

    def read(self, settings: FinetuneSettings, note: Notify) -> Data:
        return read_data(settings.source.files, settings.source, note)

    def job(self, setup: Setup[FinetuneSettings]) -> Job:
        settings, base = setup.settings, self.base or self.base_to_resume(setup)
        self.base = None  # Otherwise its weights would stay in memory beside the trained ones.
        model = with_labels(base, settings.labels)
        model = with_end_of_text(model) if settings.kind == "pairs" else model
        if settings.from_scratch:
            model = replace(model, network=new_model(model.config, settings.training.seed))
        context = min(settings.context, model.config.context)
        if isinstance(setup.data, Table):
            train, held_out = split_examples(setup.data, settings)
            setup.note(f"Examples  {len(train):,} to train on, {len(held_out):,} held out")
            model = replace(model, details=replace(model.details, context=context))
            job = EXAMPLE_JOBS[settings.kind](setup, model, train, held_out)
        else:
            job = text_job(setup, model.network, setup.tokens(model.tokenizer, context), context)
        return replace(job, default_lr=default_lr(model.config), pretrained=True)

    def base_to_resume(self, setup: Setup[FinetuneSettings]) -> LanguageModel:
        """A checkpoint has all that is needed, so the model that the run began with may be gone."""
        model, run, began_with = self.model, setup.run, setup.settings.model
        name = began_with if model is None else lasting_name(model)
        if began_with not in (name, str(path_of(name).absolute())) and not setup.world.rank:
            raise MlxgptError(
                f"{run.folder} was started from {model_name(Path(began_with))}, and cannot go on "
                f"from {model_name(Path(name))}. Leave out --model, or start a new run."
            )
        if run.checkpoints():
            return load(run.folder, note=ignore)  # Restoring will report any damage.
        return loaded(model or began_with, setup.note)


def split_examples(table: Table, settings: Settings) -> tuple[list[Row], list[Row]]:
    if last := settings.source.held_out_rows:
        return table.rows[:-last], table.rows[-last:]
    return hold_out(table, lambda texts: int(texts * Fraction(str(settings.source.held_out))))


def default_lr(config: ModelConfig) -> float:
    return float(f"{LR_TIMES_WIDTH / max(config.width, 64):.2g}")


def default_steps(data: Data, settings: FinetuneSettings) -> int:
    """About three passes, as GPT-1 took."""
    if isinstance(data, Table):
        rows = len(data.rows)
    else:
        rows = data.byte_count // BYTES_PER_TOKEN // settings.context
    steps = int(PASSES * rows * (1 - settings.source.held_out) / settings.training.batch_size)
    return min(max(steps, FEWEST_STEPS), MOST_STEPS)


def lasting_name(model: LanguageModel | Name) -> str:
    """A hub name, or a path that still holds when the run is resumed from another folder."""
    name = str(model.source if isinstance(model, LanguageModel) else model)
    return str(path_of(name).absolute()) if path_of(name).exists() else name
