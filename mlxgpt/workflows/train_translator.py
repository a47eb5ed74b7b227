"""Train a translator from scratch: sentence pairs -> a run with checkpoints."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from mlxgpt.config import LARGEST_SIZE, ModelConfig, TrainConfig, require, require_choice
from mlxgpt.corpus import Batch
from mlxgpt.corpus.examples import example_batches, scoring_groups
from mlxgpt.corpus.pairs import (
    SPECIAL_TOKENS,
    Example,
    Pair,
    encode_pairs,
    hold_out,
    learn_tokenizer,
    pair_batch,
    read_pairs,
)
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.held_out import scorer, text_scores
from mlxgpt.model.build import new_model
from mlxgpt.model.gpt import Model
from mlxgpt.model.translator import translation_loss
from mlxgpt.presets import PRESETS
from mlxgpt.recipes import FEWEST_STEPS
from mlxgpt.store.checkpoint import Checkpoint
from mlxgpt.store.files import digest_of
from mlxgpt.store.run import Run, first_whole
from mlxgpt.workflows.events import Report, TrainResult, ignore, notes_to
from mlxgpt.workflows.fit import fit
from mlxgpt.workflows.job import Job, Machine
from mlxgpt.workflows.runs import (
    Settings,
    new_run,
    overlay,
    pick,
    require_same_data,
    resumed_run,
)
from mlxgpt.workflows.text_job import absolute
from tokenizer import Tokenizer

COMMAND = "translate train"
TRANSLATORS = tuple(name for name in PRESETS if PRESETS[name].model.family == "transformer")
READING = {"encoding": "utf-8", "held_out": 0.02}
SCORED_PAIRS = 2000  # at most, at each evaluation
MOST_PASSES = 30  # beyond these, a preset's steps only learn the pairs by heart

Note = Callable[[str], None]


def train_translator(
    *files: str | Path,
    out: str | Path | None = None,
    resume: bool = False,
    memory: float | None = None,
    on_event: Report = ignore,
    **options: Any,
) -> TrainResult:
    """Train on tables with a `source` and a `target` column.

    `options` are those of `mlxgpt translate train`, such as steps=500 or width=256.
    """
    machine, note = Machine(memory), notes_to(on_event)
    options |= {"files": absolute(files) or None}
    if options.get("preset"):
        options["preset"] = options["preset"].lower()
    with ExitStack() as stack:
        if resume:
            run, settings = stack.enter_context(resumed_run(COMMAND, out, options, note))
            pairs = read_pairs(settings["files"], settings["encoding"], note)
            require_same_data(run, settings, digest_of(pairs))
        else:
            settings, pairs = begin(options, machine, note)
            run = stack.enter_context(new_run(COMMAND, settings["preset"], out, settings))
        return fit(job_for(run, pairs, settings, note), run, settings, machine, on_event)


def begin(options: dict[str, Any], machine: Machine, note: Note) -> tuple[Settings, list[Pair]]:
    """A new run's settings and its pairs. What can be refused without them is refused first."""
    name = options.get("preset") or TRANSLATORS[0]
    require_choice("preset", name, TRANSLATORS)
    preset = PRESETS[name]
    defaults = asdict(preset.model) | asdict(preset.training) | READING
    defaults |= {"split": preset.split, "preset": name, "files": None}
    if unknown := sorted(options.keys() - (defaults.keys() - {"family", "classes", "window"})):
        raise MlxgptError(f"There is no option named {unknown[0]}. See `mlxgpt {COMMAND} --help`.")
    if (width := options.get("width")) is not None:
        require("width", width, 1, LARGEST_SIZE * preset.model.width // preset.model.mlp_width)
        defaults["mlp_width"] = width * preset.model.mlp_width // preset.model.width
        defaults["heads"] = max(width // preset.model.head_width, 1)
    settings = overlay(defaults, options)
    require("held_out", settings["held_out"], 0, 0.9, kind=float)
    require("vocab_size", settings["vocab_size"], 256 + len(SPECIAL_TOKENS))
    machine.plan(pick(ModelConfig, settings), pick(TrainConfig, settings))
    if not settings["files"]:
        raise MlxgptError("Name a file of sentence pairs: on each line a source, a tab, a target.")
    pairs = read_pairs(settings["files"], settings["encoding"], note)
    steps = max(MOST_PASSES * len(pairs) // settings["batch_size"], FEWEST_STEPS)
    if (options.get("steps"), options.get("minutes")) == (None, None) and steps < settings["steps"]:
        note(f"So few pairs are learned by heart soon, so the run is cut to {steps} steps.")
        settings["steps"] = steps
    return settings | {"data": digest_of(pairs)}, pairs


def job_for(run: Run, pairs: list[Pair], settings: Settings, note: Note) -> Job:
    context, sides = settings["context"], hold_out(pairs, settings["held_out"])
    if run.checkpoints():
        tokenizer = first_whole(run.checkpoints(), Checkpoint.tokenizer, ignore)
    else:
        note("Learning one vocabulary for both languages.")
        tokenizer = learn_tokenizer(sides[0], settings["vocab_size"], settings["split"])
    train, held_out = (encode_pairs(side, tokenizer, context) for side in sides)
    if not train:
        raise MlxgptError(
            f"No pair to train on fits {context} tokens. Give single sentences, or raise --context."
        )
    if too_long := len(pairs) - len(train) - len(held_out):
        note(f"Pairs left out as longer than {context} tokens: {too_long:,}. See --context.")
    note(f"Pairs     {len(train):,} to train on, {len(held_out):,} held out")
    config = replace(pick(ModelConfig, settings), vocab_size=tokenizer.vocab_size)
    model, held_out = new_model(config, settings["seed"]), held_out[:SCORED_PAIRS]
    score, lengths = pair_scorer(model, tokenizer), [example.length for example in train]

    def batch_of(rows: list[int]) -> Batch:
        return pair_batch([train[row] for row in rows], context)

    def evaluate(rows: int, last: bool) -> dict[str, float]:
        scores = score(held_out, rows) if held_out else {}
        return (
            scores | {"train_loss": score(train[:SCORED_PAIRS], rows)["loss"]} if last else scores
        )

    longest = max(train + held_out, key=lambda example: example.length)
    return Job(
        model,
        tokenizer,
        translation_loss,
        example_batches(lengths, batch_of, settings["batch_size"], settings["seed"]),
        evaluate,
        evaluation_tokens=sum(example.length for example in held_out),
        usual_rate=PRESETS.get(settings["preset"], PRESETS["translator"]).training.learning_rate,
        # A row is a source and a target, and each passes through a stack of its own.
        longest=2 * pair_batch([longest], context)["inputs"].size,
    )


def pair_scorer(
    model: Model, tokenizer: Tokenizer
) -> Callable[[list[Example], int], dict[str, float]]:
    """Scores are taken without label smoothing, so that they mean what they do for a GPT."""
    add_up = scorer(model, partial(translation_loss, smoothing=0))

    def score(examples: list[Example], rows: int) -> dict[str, float]:
        groups = scoring_groups([example.length for example in examples], rows)
        context = model.config.context
        nats, tokens = add_up(pair_batch([examples[row] for row in g], context) for g in groups)
        written = (token for example in examples for token in example.target[1:-1])
        byte_count = sum(len(tokenizer.token_bytes(token)) for token in written)
        return text_scores(nats, tokens, byte_count) | {"tokens": int(tokens)}

    return score
