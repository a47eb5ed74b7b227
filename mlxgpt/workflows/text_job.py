"""The job of predicting plain text, whether from scratch or from a trained model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from mlxgpt.config import require
from mlxgpt.corpus import (
    Corpus,
    TokenizerPlan,
    Tokens,
    prepare_tokens,
    scan,
    window_batches,
    xz_bits_per_byte,
)
from mlxgpt.corpus.bpe_dropout import with_bpe_dropout
from mlxgpt.corpus.files import shown
from mlxgpt.corpus.prepare import clear
from mlxgpt.errors import MlxgptError
from mlxgpt.model.gpt import Model
from mlxgpt.model.loss import next_token_loss
from mlxgpt.paths import path_of
from mlxgpt.store.run import RUNS, Run
from mlxgpt.training.team import Team
from mlxgpt.workflows.events import Encoding, Report, TrainResult, notes_to
from mlxgpt.workflows.job import Job
from mlxgpt.workflows.language_model import LanguageModel
from mlxgpt.workflows.runs import Settings, require_same_data
from mlxgpt.workflows.scoring import TextScorer
from tokenizer import Tokenizer

# While training, a longer text is scored on evenly spread windows. `mlxgpt eval` scores it all.
HELD_OUT_LIMIT = 65_536
TRAIN_LIMIT = 16_384


def read_text(files: Sequence[str], settings: Settings, note: Callable[[str], None]) -> Corpus:
    corpus = scan(files, encoding=settings["encoding"], text_field=settings["text_field"])
    for line in corpus.notes:
        note(line)
    return corpus


def absolute(files: Sequence[str | Path]) -> list[str]:
    """Names that still hold when the run is resumed from another folder."""
    return [str(name) if name == "-" else str(path_of(name).absolute()) for name in files]


def files_are_gone(settings: Settings, note: Callable[[str], None]) -> bool:
    """Whether a run has to go on with its own copy of the data."""
    gone = [name for name in settings["files"] if not Path(name).exists()]
    if gone:
        note(f"The run goes on with its own copy of the data, as {shown(gone[0])} is gone.")
    return bool(gone)


def text_to_resume(
    run: Run, settings: Settings, named: bool, note: Callable[[str], None]
) -> Corpus | None:
    """The run's text, checked. None if it is gone, so that the run's own tokens have to do."""
    if not named and files_are_gone(settings, note):
        return None
    corpus = read_text(settings["files"], settings, note)
    require_same_data(run, settings, corpus.digest)
    return corpus


def tokens_for(
    run: Run,
    corpus: Corpus | None,
    plan: Tokenizer | TokenizerPlan,
    settings: Settings,
    report: Report,
) -> Tokens:
    if corpus is None:
        return Tokens.open(run.tokens)
    tokens = prepare_tokens(
        corpus,
        run.tokens,
        plan,
        held_out=settings["held_out"],
        overwrite=not run.checkpoints(),
        reuse=sorted({*run.folder.parent.glob("*/tokens"), *RUNS.glob("*/tokens")} - {run.tokens}),
        note=notes_to(report),
        progress=lambda done, total: report(Encoding(done / total)),
    )
    if len(tokens.train) <= settings["context"]:
        clear(run.tokens)  # Too few to be worth keeping.
        raise too_little_text(len(tokens.train), settings)
    return tokens


def too_little_text(tokens: int, settings: Settings) -> MlxgptError:
    context, share = settings["context"], settings["held_out"]
    held, option = (f" once {100 * share:g}% is held out", " or --held-out") if share else ("", "")
    return MlxgptError(
        f"The text has {tokens:,} tokens to train on{held}, and a context of {context:,} needs at "
        f"least {context + 1:,}. Give more text, or lower --context{option}."
    )


def bpe_dropout_of(settings: Settings) -> float:
    """Only `train` has this setting."""
    share: float = settings.get("bpe_dropout", 0.0)
    require("bpe_dropout", share, 0, 0.9, kind=float)
    return share


def text_job(model: Model, tokens: Tokens, settings: Settings, team: Team) -> Job:
    """Rows are `settings["context"]` tokens long, which may be less than the model could take."""
    tokenizer, context = tokens.tokenizer, min(settings["context"], model.config.context)
    batch_at = window_batches(tokens.train, context, settings["batch_size"], settings["seed"])
    batch_at = with_bpe_dropout(batch_at, tokenizer, bpe_dropout_of(settings), settings["seed"])
    # A text that is one long document has taught the model nothing about the end-of-text token.
    documents = np.any(tokens.train[:1_000_000] == tokenizer.end_of_text)
    start = (documents and tokenizer.end_of_text) or tokenizer.encode("\n")[0]
    writer = LanguageModel(model, tokenizer, details={"start": start})
    score = TextScorer(model, tokenizer, start, team, context)

    def evaluate(rows: int, last: bool) -> dict[str, float]:
        scores = score(tokens.held_out, rows, HELD_OUT_LIMIT) if len(tokens.held_out) else {}
        if last:
            scores["train_loss"] = score(tokens.train, rows, TRAIN_LIMIT)["loss"]
        return scores

    return Job(
        model,
        tokenizer,
        next_token_loss,
        batch_at,
        evaluate,
        evaluation_tokens=min(len(tokens.held_out), HELD_OUT_LIMIT),
        sample=lambda: writer.generate(max_tokens=40, seed=0),
        details=writer.details,
        longest=context,
    )


def with_verdict(result: TrainResult, job: Job, tokens: Tokens) -> TrainResult:
    """Add a sample, and the score of a compressor that the model ought to beat."""
    if not result.finished:
        return result
    baseline = {}
    with suppress(ImportError):  # Python can be built without lzma.
        baseline = {"xz_bits_per_byte": xz_bits_per_byte(tokens)} if len(tokens.held_out) else {}
    writer = LanguageModel(job.model, job.tokenizer, details=job.details)
    text = writer.generate(max_tokens=80, seed=0)
    return replace(result, scores=result.scores | baseline, text=text)
