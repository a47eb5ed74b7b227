"""`mlxgpt finetune`: a trained model on new data, whose columns decide the kind of job."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import mlx.core as mx

from mlxgpt.bounds import require
from mlxgpt.config import REWARD_LABEL
from mlxgpt.data.dataset import TO_FINETUNE, Dataset, read
from mlxgpt.data.examples import Kind, Table
from mlxgpt.data.notes import QUESTIONS, for_questions
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.adapt import adapted
from mlxgpt.jobs.chat import chat_job, ready_to_chat, tokens_to_learn
from mlxgpt.jobs.completions import completion_job
from mlxgpt.jobs.finetune_settings import (
    KINDS,
    FinetuneSettings,
    default_lr,
    default_sizes,
    default_steps,
)
from mlxgpt.jobs.fitting import longest_row, require_fit
from mlxgpt.jobs.labels import label_job
from mlxgpt.jobs.preferences import DPO_BETA, DPO_LM_WEIGHT, preference_job
from mlxgpt.jobs.reader import reader_job, with_passages
from mlxgpt.jobs.rehearsal import own_conversations, with_rehearsal
from mlxgpt.jobs.reward_model import reward_job
from mlxgpt.jobs.text import text_job
from mlxgpt.jobs.tuning import TuningRecipe, dated, is_checkpoint, lasting_name
from mlxgpt.loading import loaded, with_bits
from mlxgpt.messages import Notify
from mlxgpt.model.build import new_model
from mlxgpt.paths import model_name
from mlxgpt.presets import FINETUNING
from mlxgpt.store.run import Run
from mlxgpt.tokens.foreign import ForeignTokenizer
from mlxgpt.tokens.labels import label_names
from mlxgpt.trainer.job import Job, Setup
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.settings import DataConfig, Options, given, sets_length, with_options
from tokenizer import END_OF_TEXT

KIND_OF = {
    Kind.LABEL: "labels",
    Kind.COMPLETION: "pairs",
    Kind.CONVERSATION: "chat",
    Kind.PREFERENCE: "preferences",
    Kind.QUESTION: "reader",
}
EXAMPLE_JOBS = {
    "pairs": completion_job,
    "labels": label_job,
    "chat": chat_job,
    "preferences": preference_job,
    "reader": reader_job,
    "reward": reward_job,
}


class Finetuning(TuningRecipe[FinetuneSettings]):
    command, settings_type = "finetune", FinetuneSettings

    def begin(
        self, files: Sequence[str], options: Options, machine: Machine, note: Notify
    ) -> tuple[FinetuneSettings, Dataset]:
        if not files:
            raise MlxgptError("Name the files to learn from, or give --resume to continue a run.")
        unsettled = FinetuneSettings(
            FINETUNING, DataConfig(files=tuple(files)), "", "preferences", context=2
        )
        settings = with_options(unsettled, options)
        data, kind, labels = read_files(settings, note), "text", []
        if isinstance(data, Table):
            kind = KIND_OF[data.kind]
            labels = label_names(data.rows) if kind == "labels" else []
        if settings.reward_model and kind == "preferences":
            kind, labels = "reward", [REWARD_LABEL]
        settings = replace(settings, kind=kind, labels=tuple(labels))
        self.model = newest_pretrained() if self.model is None else self.model
        config, tokenizer = self.outline()
        foreign = isinstance(tokenizer, ForeignTokenizer)
        defaults = {
            **default_sizes(data, kind, config.context, options.get("context")),
            "learning_rate": default_lr(replace(config, lora=settings.lora), kind),
            "beta": DPO_BETA if kind == "preferences" else None,
            "lm_weight": DPO_LM_WEIGHT if kind == "preferences" else None,
            # Today's open models were trained without dropout, and DPO's reference has none.
            "dropout": 0.0 if settings.lora or foreign or kind == "preferences" else None,
        }
        settings = with_options(settings, defaults | given(options))
        require("context", settings.context, 2, config.context)
        data = with_passages(data, settings, self.model, note)
        name = self.model.source if isinstance(self.model, LanguageModel) else self.model
        require_fit(
            self.command,
            settings,
            config,
            longest_row(data, tokenizer),
            {"model": name, **options},
            machine,
        )
        self.base = loaded(
            self.model, note, bits=settings.bits
        )  # last, as it may be a long download
        if kind == "pairs" and self.base.details.chat_template is not None:
            note("This model has a chat template, so each row becomes a conversation of one turn.")
            settings = replace(settings, kind=(kind := "chat"))
        if kind == "text" and self.base.details.chat_template and not settings.from_scratch:
            note("Plain text teaches a style. For answers from it, use `mlxgpt chat --notes`.")
            note("Asking the model for replies to rehearse, so that it can still chat.")
            settings = replace(settings, rehearsal=own_conversations(self.base, settings.context))
        half = settings.lora and self.base.gpt.precision != mx.float32
        found = {
            "model": lasting_name(self.base if is_checkpoint(self.base) else self.model),
            "date": date.today().isoformat(),
            "precision": "bfloat16" if half else None,
        }
        settings = with_options(settings, found | self.repeated | given(options))
        if not sets_length(options):
            settings = with_options(settings, {"steps": default_steps(data, settings)})
        how = "a model with the shape and tokenizer of " if settings.from_scratch else ""
        note(f"Training {how}{self.base.name} on {KINDS[kind]}.")
        return settings, data

    def fitting(self, settings: FinetuneSettings, data: Dataset) -> None:
        kind = KIND_OF[data.kind] if isinstance(data, Table) else "text"
        super().fitting(settings, data)
        kind = "reader" if settings.source.notes else kind
        kind = "reward" if settings.reward_model and kind == "preferences" else kind
        if kind != settings.kind and (kind, settings.kind) != ("pairs", "chat"):
            raise MlxgptError(
                f"That run learned {KINDS[settings.kind]}, and these are {KINDS[kind]}. "
                "Name its checkpoint with --model, not --from."
            )

    def read(self, settings: FinetuneSettings, note: Notify) -> Dataset:
        model = self.model or settings.branch_from or settings.model
        return with_passages(read_files(settings, note), settings, model, note)

    def job(self, setup: Setup[FinetuneSettings]) -> Job:
        settings, base = setup.settings, self.base or self.base_to_resume(setup)
        self.base = None  # Otherwise its weights would stay in memory beside the trained ones.
        # A model that completes prompts keeps to that form when it learns preferences.
        prompt_end = base.details.prompt_end if settings.kind == "preferences" else None
        chats = settings.kind in ("chat", "preferences", "reader") and prompt_end is None
        lacks_end = settings.kind == "pairs" and base.tokenizer.end_of_text is None
        ends = [END_OF_TEXT] if lacks_end else []
        ends += tokens_to_learn(base) if chats else []
        bits, training = with_bits(base.config, settings.bits).bits, settings.training
        dtype = getattr(mx, training.precision)
        model = adapted(base, settings.labels, ends, settings.lora, bits, dtype, training.seed)
        start = base.source if is_checkpoint(base) and not setup.run.checkpoints() else None
        del base
        model = ready_to_chat(model) if chats else model
        if settings.from_scratch:
            model = replace(model, network=new_model(model.config, settings.training.seed))
        context = min(settings.context, model.config.context)
        if isinstance(setup.data, Table):
            train, held_out = setup.examples()
            setup.note(f"Examples  {len(train):,} to train on, {len(held_out):,} held out")
            model = replace(
                model, details=replace(model.details, context=context, prompt_end=prompt_end)
            )
            job = EXAMPLE_JOBS[settings.kind](setup, dated(model, settings), train, held_out)
        else:
            job = text_job(setup, model, setup.tokens(model.tokenizer, context), context)
            if settings.rehearsal:
                job = with_rehearsal(job, dated(model, settings), settings.rehearsal, training.seed)
        rate = default_lr(model.config, settings.kind)
        return replace(job, default_lr=rate, pretrained=True, start=start)


def read_files(settings: FinetuneSettings, note: Notify) -> Dataset:
    source = settings.source
    if source.notes:
        return read(source.files, for_questions(source), replace(QUESTIONS, own_split=True), note)
    return read(source.files, source, TO_FINETUNE, note)


def newest_pretrained() -> Path:
    """The newest run or, if that is fine-tuned, the one it came from.

    So the same command given twice does the same twice.
    """
    newest = Run.newest(trained=True)
    if (record := newest.record()).command not in ("finetune", "reinforce"):
        return newest.folder
    began_with = Path(record.settings["model"])
    parent = Run(began_with.parents[1] if began_with.parent.name == "checkpoints" else began_with)
    if parent.exists() and parent.record().command == "train":
        return parent.folder
    raise MlxgptError(
        f"The newest run is itself fine-tuned. Give --model {shlex.quote(str(newest.folder))} to "
        f"tune it further, or --model {shlex.quote(model_name(began_with))} to start where it did."
    )
