"""What there is to know of runs without opening their weights, and how they differ."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields
from datetime import datetime
from pathlib import Path

from mlxgpt.config import TrainConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.jobs.finetune_settings import FinetuneSettings
from mlxgpt.jobs.pretrain_settings import PretrainSettings
from mlxgpt.messages import first_few
from mlxgpt.records import Json, from_json, read_record
from mlxgpt.store.checkpoint import CheckpointManifest, merit
from mlxgpt.store.run import RECORD, Run
from mlxgpt.trainer.settings import DataConfig, current_settings
from mlxgpt.traits import Trait, names_with

# For the settings that are newer than a run.
DEFAULTS = {
    f.name: f.default
    for kind in (TrainConfig, DataConfig)
    for f in fields(kind)
    if f.default not in (MISSING, ())
}
INCIDENTAL, SPLIT, TOKENIZER = (
    names_with(trait, PretrainSettings, FinetuneSettings)
    for trait in (Trait.INCIDENTAL, Trait.SPLIT, Trait.TOKENIZER)
)
SCORES = ("bits_per_byte", "loss", "accuracy", "reward")


@dataclass(frozen=True)
class RunSummary:
    """`step` is the newest checkpoint's. The scores are the best one's, on held-out data."""

    run: Path
    state: str  # finished, training, stopped or damaged
    date: str | None = None
    command: str | None = None
    data: tuple[str, ...] = ()
    step: int | None = None
    best_step: int | None = None
    bits_per_byte: float | None = None
    loss: float | None = None
    accuracy: float | None = None
    tokens_seen: int | None = None
    seconds: float | None = None
    settings: Json = field(default_factory=dict)
    problem: str | None = None  # what is damaged
    reward: float | None = None


def summary_of(folder: Path) -> RunSummary:
    """A fault in one checkpoint marks the run, and leaves the rest of it to be seen."""
    run = Run(folder)
    try:
        record = run.record()
        files = from_json(tuple[str, ...], record.settings.get("files", []), "files")
        date = record.started or datetime.fromtimestamp(
            (folder / RECORD).stat().st_mtime
        ).isoformat(" ", "seconds")
    except (MlxgptError, OSError, TypeError) as error:
        return RunSummary(folder, "damaged", problem=problem_of(error, folder))
    found, problem = [], None
    for checkpoint in run.checkpoints():
        try:
            found.append(figures_of(checkpoint))
        except (MlxgptError, OSError, TypeError, KeyError, AttributeError) as error:
            problem = problem or (problem_of(error, checkpoint) if checkpoint.exists() else None)
    finished, progress, _ = found[0] if found else (False, {}, {})
    scored = (scores for *_, scores in found if merit(scores) is not None)
    best = max(scored, key=lambda scores: merit(scores) or 0, default={})
    state = (
        "damaged"
        if problem
        else "finished"
        if finished
        else "training"
        if run.is_locked()
        else "stopped"
    )
    settings = DEFAULTS | current_settings(record)
    return RunSummary(
        folder,
        state,
        date,
        record.command,
        files,
        **progress,
        **best,
        settings=settings,
        problem=problem,
    )


def figures_of(checkpoint: Path) -> tuple[bool, Json, Json]:
    """Whether it ended its run, its progress, and its scores. Its files' sizes are checked."""
    manifest = read_record(checkpoint / CheckpointManifest.FILE, Json)
    for name in ("model.safetensors", "tokenizer.json"):
        if (checkpoint / name).stat().st_size != manifest["files"][name]["bytes"]:
            raise MlxgptError(f"{checkpoint / name} is damaged.")
    step, progress = from_json(int, manifest["step"]), manifest["progress"]
    sofar = {name: from_json(float, progress[name]) for name in ("tokens_seen", "seconds")}
    scores = {name: from_json(float | None, manifest["scores"].get(name)) for name in SCORES}
    return progress["finished"], {"step": step, **sofar}, {"best_step": step, **scores}


def problem_of(error: Exception, folder: Path) -> str:
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}."
    return str(error.args[0]) if isinstance(error, MlxgptError) else f"{folder} is damaged."


def differing(runs: Sequence[RunSummary]) -> list[str]:
    """The settings that have more than one value among runs of one command."""
    by_command = defaultdict(list)
    for run in runs:
        by_command[run.command].append(run.settings)
    names = dict.fromkeys(name for run in runs for name in run.settings if name not in INCIDENTAL)
    return [
        name
        for name in names
        if any(len({value_of(each, name) for each in alike}) > 1 for alike in by_command.values())
    ]


def value_of(settings: Json, name: str) -> str:
    """Comparable. One that is absent is off, as 0 and an empty list are."""
    value = settings.get(name) or None
    return repr(float(value) if type(value) is int else value)


@dataclass(frozen=True)
class SeedGroup:
    """Runs that differ only by seed. Each score is a mean, and its spread a standard deviation."""

    runs: list[Path]
    seeds: list[int]
    settings: Json  # those that tell it from the other groups
    means: dict[str, float]
    spreads: dict[str, float]


def seed_groups(runs: Sequence[RunSummary]) -> list[SeedGroup]:
    """A run that repeats a seed, or is unfinished, would bias a mean, and so stands apart."""
    names, groups = [name for name in differing(runs) if name != "seed"], defaultdict(list)
    seen: Counter[object] = Counter()
    several_texts = len({run.settings.get("data") for run in runs}) > 1
    for run in runs:
        key = (run.command, *(value_of(run.settings, name) for name in [*names, "data"]))
        seen[seed := (key, run.settings.get("seed"), run.state)] += 1
        groups[key, seen[seed], run.state == "finished" or run.run].append(run)
    return [group_of(alike, names, several_texts) for alike in groups.values()]


def group_of(runs: list[RunSummary], names: list[str], several_texts: bool) -> SeedGroup:
    columns = {name: [getattr(run, name) for run in runs] for name in SCORES}
    columns = {name: column for name, column in columns.items() if None not in column}
    settings = {name: runs[0].settings.get(name) for name in names}
    return SeedGroup(
        [run.run for run in runs],
        [run.settings.get("seed", 0) for run in runs],
        settings | ({"data": data_in_words(runs[0])} if several_texts else {}),
        {name: statistics.fmean(column) for name, column in columns.items()},
        {name: statistics.stdev(column) for name, column in columns.items() if len(runs) > 1},
    )


def warnings_on(runs: Sequence[RunSummary]) -> list[str]:
    """Why their scores may not compare."""
    by_text = defaultdict(list)
    for run in runs:
        by_text[tuple(value_of(run.settings, name) for name in sorted(SPLIT))].append(str(run.run))
    lines = [
        f"{run.run} is {run.state}. {run.problem or ''}".strip()
        for run in runs
        if run.state != "finished"
    ]
    if len(by_text) > 1:
        sides = (
            first_few([first_few(names, 2) for names in by_text.values()], 4)
            if len(by_text) > 2
            else " against ".join(first_few(names) for names in by_text.values())
        )
        lines.append(
            f"These were scored on different text, so their scores do not compare: {sides}."
        )
    if TOKENIZER & {*differing(runs)}:
        lines.append("Their tokenizers may differ. Then bits per byte compare, and losses do not.")
    return lines


def data_in_words(run: RunSummary) -> str:
    return first_few([Path(name).name for name in run.data], 2)
