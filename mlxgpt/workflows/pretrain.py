"""Train a language model from scratch: text -> tokens -> a run with checkpoints."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlxgpt.config import ModelConfig
from mlxgpt.corpus import Corpus
from mlxgpt.model.build import new_model
from mlxgpt.paths import path_of
from mlxgpt.presets import PRESETS
from mlxgpt.store.run import Run
from mlxgpt.training.team import Team
from mlxgpt.workflows.events import Report, TrainResult, ignore, notes_to
from mlxgpt.workflows.fit import fit
from mlxgpt.workflows.job import Machine
from mlxgpt.workflows.pretrain_settings import Files, begin, names_of, tokenizer_plan
from mlxgpt.workflows.runs import Settings, new_run, overlay, pick, resumed_run
from mlxgpt.workflows.text_job import text_job, text_to_resume, tokens_for, with_verdict


def train(
    *files: str | Path,
    out: str | Path | None = None,
    resume: bool = False,
    memory: float | None = None,
    on_event: Report = ignore,
    **options: Any,
) -> TrainResult:
    """Train on these files and folders, or else on Shakespeare.

    `options` are those of `mlxgpt train`, such as preset="modern", steps=500 or batch_size=8.
    Under `mlx.launch`, only rank 0 gets events, and only its result names a folder that lasts.
    """
    with Team.joined() as team, ExitStack() as stack:
        team.require_agreement(options | {"resume": resume})
        machine, report = Machine.shared(memory, team), on_event if team.leads else ignore
        note = notes_to(report)
        if resume:
            run, settings, corpus = stack.enter_context(resuming(files, out, options, team, note))
        else:
            settings, corpus = begin(files, options, machine, note)
            with team.together():
                folder = out if team.leads else stack.enter_context(tempfile.TemporaryDirectory())
                run = stack.enter_context(new_run("train", settings["preset"], folder, settings))
        with team.together():
            tokens = tokens_for(run, corpus, tokenizer_plan(settings), settings, report)
            config = replace(pick(ModelConfig, settings), vocab_size=tokens.tokenizer.vocab_size)
            job = text_job(new_model(config, settings["seed"]), tokens, settings, team)
        team.require_agreement({"tokens": tokens.digest})
        note(f"Tokens    {len(tokens.train):,} to train on, {len(tokens.held_out):,} held out")
        usual = PRESETS.get(settings["preset"], PRESETS["modern"]).training.learning_rate
        result = fit(replace(job, usual_rate=usual), run, settings, machine, report)
        return with_verdict(result, job, tokens) if team.leads else result


@contextmanager
def resuming(
    files: Files,
    out: str | Path | None,
    options: dict[str, Any],
    team: Team,
    note: Callable[[str], None],
) -> Iterator[tuple[Run, Settings, Corpus | None]]:
    """Only the leader has the run. The others learn its settings, and work in a passing folder."""
    if out is None and len(files) == 1 and Run(path_of(files[0])).exists():
        out, files = files[0], []
    if options.get("preset"):
        options = options | {"preset": options["preset"].lower()}
    with ExitStack() as stack:
        settings: Settings = {}
        with team.together():
            named = {"files": names_of(files, team) or None}
            if team.leads:
                resumed = resumed_run("train", out, options | named, note)
                run, settings = stack.enter_context(resumed)
        settings = overlay(team.gather(settings)[0], named)
        with team.together():
            if not team.leads:
                names_of(settings["files"], team)
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                run = stack.enter_context(new_run("train", "", folder, settings))
            corpus = text_to_resume(run, settings, bool(files) or not team.leads, note)
        yield run, settings, corpus
