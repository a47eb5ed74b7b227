"""Go on training a model: on plain text, on prompts with completions, or on labelled texts."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mlxgpt.config import TrainConfig, require
from mlxgpt.corpus import Corpus
from mlxgpt.corpus.example_files import LABELS, hold_out, read_material
from mlxgpt.corpus.labels import label_names
from mlxgpt.corpus.tables import Table
from mlxgpt.errors import MlxgptError
from mlxgpt.model.build import new_model
from mlxgpt.paths import model_name, path_of
from mlxgpt.recipes import BYTES_PER_TOKEN, FEWEST_STEPS
from mlxgpt.store.run import Run
from mlxgpt.workflows.adapt import with_end_of_text, with_labels
from mlxgpt.workflows.events import Report, TrainResult, ignore, notes_to
from mlxgpt.workflows.example_jobs import completion_job, label_job
from mlxgpt.workflows.fit import fit
from mlxgpt.workflows.job import Machine
from mlxgpt.workflows.kept_examples import digest_of_examples, keep_examples, kept_examples
from mlxgpt.workflows.language_model import LanguageModel
from mlxgpt.workflows.loading import Name, load, loaded
from mlxgpt.workflows.runs import Settings, new_run, overlay, pick, require_same_data, resumed_run
from mlxgpt.workflows.text_job import absolute, files_are_gone, text_job, tokens_for, with_verdict

Note = Callable[[str], None]
Material = Table | Corpus

DEFAULTS = asdict(TrainConfig(optimizer="adamw", weight_decay=0.01, dropout=0.1)) | {
    "context": None,
    "encoding": "utf-8",
    "from_scratch": False,
    "held_out": 0.1,
    "lm_weight": 0.0,
    "text_field": "text",
}
KINDS = {"text": "plain text", "pairs": "prompts and completions", "labels": "labelled texts"}
RATE_TIMES_WIDTH = 0.0768  # 0.0001 for GPT-2 small. A wider model needs smaller steps.
PASSES, MOST_STEPS = 3, 5000
TEXT_CONTEXT = 256


def finetune(
    model: LanguageModel | Name = None,
    *files: str | Path,
    out: str | Path | None = None,
    resume: bool = False,
    memory: float | None = None,
    on_event: Report = ignore,
    **options: Any,
) -> TrainResult:
    """Train a copy of a model, or of whatever `load` finds by that name, on these files.

    `options` are those of `mlxgpt finetune`, such as steps=500 or lm_weight=0.5.
    """
    machine, note, names = Machine(memory), notes_to(on_event), absolute(files)
    if unknown := sorted(options.keys() - DEFAULTS.keys()):
        raise MlxgptError(f"There is no option named {unknown[0]}. See `mlxgpt finetune --help`.")
    with ExitStack() as stack:
        material: Material | None
        if resume:
            if out is None and len(names) == 1 and Run(Path(names[0])).exists():
                names, out = [], files[0]
            options |= {"files": names or None}
            run, settings = stack.enter_context(resumed_run("finetune", out, options, note))
            material = material_to_resume(run, settings, bool(names), note)
            start = model_to_resume(model, run, settings, note)
        else:
            settings, material, start = begin(model, names, options, note)
            run = stack.enter_context(new_run("finetune", "finetuned", out, settings))
            if isinstance(material, Table):
                keep_examples(run, material)
        start = adapted(start, settings)
        rate = usual_rate(start.config.width)
        if isinstance(material, Table):
            train, held_out = hold_out(material, settings["held_out"])
            note(f"Examples  {len(train):,} to train on, {len(held_out):,} held out")
            make_job = label_job if settings["kind"] == "labels" else completion_job
            job = replace(make_job(start, train, held_out, settings, note), usual_rate=rate)
            result = fit(job, run, settings, machine, on_event)
            return replace(result, text=job.sample()) if job.sample and result.finished else result
        tokens = tokens_for(run, material, start.tokenizer, settings, on_event)
        note(f"Tokens    {len(tokens.train):,} to train on, {len(tokens.held_out):,} held out")
        job = text_job(start.network, tokens, settings, machine.team)
        job = replace(job, usual_rate=rate, details=job.details | {"context": settings["context"]})
        return with_verdict(fit(job, run, settings, machine, on_event), job, tokens)


def begin(
    model: LanguageModel | Name, files: Sequence[str], options: dict[str, Any], note: Note
) -> tuple[Settings, Material, LanguageModel]:
    """A new run's settings, data and model. The model comes last, as it may be a long download."""
    if not files:
        raise MlxgptError("Name the files to learn from, or give --resume to go on with a run.")
    given = overlay(DEFAULTS, options)
    pick(TrainConfig, given)
    require("held_out", given["held_out"], 0, 0.9, kind=float)
    require("lm_weight", given["lm_weight"], 0, kind=float)
    material = read_material(files, given["encoding"], given["text_field"], note)
    facts = facts_of(material)
    if given["lm_weight"] and facts["kind"] != "labels":
        kind = KINDS[facts["kind"]]
        raise MlxgptError(f"--lm-weight is for labelled texts, not {kind}. Leave it out.")
    base = loaded(model, note)
    config = base.gpt.config
    usual = min(TEXT_CONTEXT, config.context) if facts["kind"] == "text" else config.context
    defaults = {
        "context": usual,
        "batch_size": 32 if facts["kind"] == "labels" else 8,
        "learning_rate": usual_rate(config.width),
    }
    settings = overlay(DEFAULTS | defaults, options)
    require("context", settings["context"], 2, config.context)
    if options.get("steps") is None and options.get("minutes") is None:
        settings["steps"] = usual_steps(material, settings)
    name = model if isinstance(model, str | Path) else base.source
    how = "a model with the shape and tokenizer of " * settings["from_scratch"]
    note(f"Training {how}{model_name(Path(str(name)))} on {KINDS[facts['kind']]}.")
    return settings | facts | {"model": lasting_name(name), "files": list(files)}, material, base


def usual_rate(width: int) -> float:
    return float(f"{RATE_TIMES_WIDTH / max(width, 64):.2g}")


def facts_of(material: Material) -> Settings:
    if isinstance(material, Corpus):
        return {"kind": "text", "data": material.digest}
    if material.layout != LABELS:
        return {"kind": "pairs", "data": digest_of_examples(material)}
    labels = label_names(material.rows)
    return {"kind": "labels", "data": digest_of_examples(material), "labels": labels}


def usual_steps(material: Material, settings: Settings) -> int:
    """About three passes, as GPT-1 took."""
    if isinstance(material, Table):
        rows = len(material.rows)
    else:
        rows = material.byte_count // BYTES_PER_TOKEN // settings["context"]
    steps = int(PASSES * rows * (1 - settings["held_out"]) / settings["batch_size"])
    return min(max(steps, FEWEST_STEPS), MOST_STEPS)


def lasting_name(model: LanguageModel | Name) -> str:
    """A hub name, or a path that still holds when the run is resumed from another folder."""
    name = str(model.source if isinstance(model, LanguageModel) else model)
    return absolute([name])[0] if path_of(name).exists() else name


def adapted(base: LanguageModel, settings: Settings) -> LanguageModel:
    model = with_labels(base, settings.get("labels", ()))
    model = with_end_of_text(model) if settings["kind"] == "pairs" else model
    if settings["from_scratch"]:
        return replace(model, network=new_model(model.config, settings["seed"]))
    return model


def material_to_resume(run: Run, settings: Settings, named: bool, note: Note) -> Material | None:
    """The run's data, checked. Once the files are gone, its own examples or tokens have to do."""
    if not named and files_are_gone(settings, note):
        return None if settings["kind"] == "text" else kept_examples(run, settings)
    material = read_material(settings["files"], settings["encoding"], settings["text_field"], note)
    require_same_data(run, settings, facts_of(material)["data"])
    return material


def model_to_resume(
    model: LanguageModel | Name, run: Run, settings: Settings, note: Note
) -> LanguageModel:
    """A checkpoint has all that is needed, so the model that the run began with may be gone."""
    began_with = settings["model"]
    if model is not None and began_with not in (name := lasting_name(model), *absolute([name])):
        raise MlxgptError(
            f"{run.folder} was started from {began_with}, and cannot go on from {name}. "
            "Leave out --model, or start a new run."
        )
    if run.checkpoints():
        return load(run.folder, note=ignore)  # Restoring will speak of any damage.
    return model if isinstance(model, LanguageModel) else load(began_with, note=note)
