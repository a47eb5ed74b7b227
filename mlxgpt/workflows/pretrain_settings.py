"""Settle a new run's settings from its preset, its options and its text."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mlxgpt.config import LARGEST_SIZE, ModelConfig, TrainConfig, require, require_choice
from mlxgpt.corpus import Corpus, TokenizerPlan, default_text
from mlxgpt.errors import MlxgptError
from mlxgpt.forecast import TEXT_PRESETS
from mlxgpt.presets import PRESETS, Preset
from mlxgpt.recipes import AUTO_MINUTES, automatic_preset, steps_for_text
from mlxgpt.sizes import training_flops_per_token
from mlxgpt.training.team import Team
from mlxgpt.workflows.job import Machine
from mlxgpt.workflows.runs import Settings, overlay, pick
from mlxgpt.workflows.speed import usable_flops
from mlxgpt.workflows.text_job import absolute, bpe_dropout_of, read_text

Files = Sequence[str | Path]
Note = Callable[[str], None]

READING = {"encoding": "utf-8", "text_field": "text", "held_out": 0.1}
HEAD_WIDTH = 64  # the narrowest that Metal has a fused attention kernel for
IN_PYTHON = {
    "dry_run": "Call mlxgpt.dry_run instead.",
    "workers": "Start this script with mlx.launch instead.",
}


def begin(
    files: Files, options: dict[str, Any], machine: Machine, note: Note
) -> tuple[Settings, Corpus]:
    """A new run's settings and its text. What can be refused without the text is refused first."""
    team, name = machine.team, (options.get("preset") or "mini").lower()
    settings = settings_of(first_preset(name, team), options, machine)
    with team.together():
        names = names_of(files or [default_text(note)], team)
        corpus = read_text(names, settings, note)
    team.require_agreement({"text": corpus.digest})
    if name == "auto":
        settings = automatic_settings(corpus.byte_count, options, machine, note)
    elif options.get("steps") is None and options.get("minutes") is None:
        steps = steps_for_text(corpus.byte_count, settings["batch_size"] * settings["context"])
        if steps < settings["steps"]:
            note(f"This little text is learned by heart soon, so the run is cut to {steps} steps.")
            settings["steps"] = steps
    team.require_agreement(settings)
    return settings | {"preset": name, "files": names, "data": corpus.digest}, corpus


def first_preset(name: str, team: Team) -> Preset:
    """The preset of this name. Until the text is known, auto is the smallest that it may choose."""
    with team.together():
        if name in PRESETS and name not in TEXT_PRESETS:
            raise MlxgptError(
                f"{name} is an encoder-decoder, which learns from pairs of sentences. "
                f"Train it with `mlxgpt translate train PAIRS --preset {name}`."
            )
        require_choice("preset", name, ("auto", *TEXT_PRESETS))
    return PRESETS["modern" if name == "auto" else name]


def names_of(files: Files, team: Team) -> list[str]:
    if team.size > 1 and "-" in files:
        raise MlxgptError("Ranks cannot share standard input. Save the text, and name its file.")
    return absolute(files)


def settings_of(preset: Preset, options: dict[str, Any], machine: Machine) -> Settings:
    model = preset.model
    defaults = asdict(model) | asdict(preset.training) | READING
    defaults |= {"split": preset.split, "bpe_dropout": preset.bpe_dropout}
    known = defaults.keys() - {"family", "classes"} | {"preset"}
    with machine.team.together():
        if unknown := sorted(options.keys() - known):
            remedy = IN_PYTHON.get(unknown[0], "See `mlxgpt train --help`.")
            raise MlxgptError(f"There is no option named {unknown[0]}. {remedy}")
        if (width := options.get("width")) is not None:
            require("width", width, 1, LARGEST_SIZE * model.width // model.mlp_width)
            defaults["mlp_width"] = width * model.mlp_width // model.width
            if model.head_width == HEAD_WIDTH:
                defaults["heads"] = max(width // HEAD_WIDTH, 1)
        settings = overlay(defaults, options)
        require("held_out", settings["held_out"], 0, 0.9, kind=float)
        bpe_dropout_of(settings)
        require("vocab_size", settings["vocab_size"], 256 + tokenizer_plan(settings).end_of_text)
        config, training = pick(ModelConfig, settings), pick(TrainConfig, settings)
    machine.plan(config, training)
    return settings


def automatic_settings(
    byte_count: int, options: dict[str, Any], machine: Machine, note: Note
) -> Settings:
    """The speed is only a guess, so it picks the model, and the clock ends the run."""
    minutes = options.get("minutes") or AUTO_MINUTES
    flops = machine.team.size * min(machine.team.gather(usable_flops()))
    preset = automatic_preset(byte_count, minutes, flops)
    settings = settings_of(preset, options, machine)
    note(preset.summary)
    if options.get("steps") is not None:
        note("With --steps, the run may take more or less time than that.")
        return settings
    tokens = (preset.training.steps or 0) * preset.training.batch_size * preset.model.context
    steps = None
    # A recipe that leaves time to spare was cut short for want of text.
    if tokens * training_flops_per_token(preset.model) < 0.95 * 60 * minutes * flops:
        steps = max(tokens // (settings["batch_size"] * settings["context"]), 1)
        note(f"More than {steps:,} steps would only learn it by heart, so the run may end sooner.")
    return settings | {"steps": steps, "minutes": minutes}


def tokenizer_plan(settings: Settings) -> TokenizerPlan:
    split = settings["split"]
    return TokenizerPlan(settings["vocab_size"], split, end_of_text=split != "none")
