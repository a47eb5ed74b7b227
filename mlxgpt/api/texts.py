"""Score a model, and perhaps a baseline, on plain text: as a whole, or line by line."""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mlxgpt.api.adaptive import adaptive_scores
from mlxgpt.data.corpus import Corpus, Span
from mlxgpt.data.examples import Row
from mlxgpt.data.markers import Excerpt
from mlxgpt.data.split import Split, merged
from mlxgpt.distributed.world import World
from mlxgpt.evaluation.held_out import by_source, loss_scores, text_scores
from mlxgpt.evaluation.outcomes import Report
from mlxgpt.generation.language_model import LanguageModel, Score
from mlxgpt.messages import ignore
from mlxgpt.model.pieces import text_loss
from mlxgpt.tokens.folder import Tokens, decode_bytes, token_table
from mlxgpt.tokens.prepare import prepare_tokens
from mlxgpt.tokens.windows import scoring_batches
from mlxgpt.trainer.parallel import scorer

BATCH_TOKENS = 2048


@dataclass(frozen=True)
class Extras:
    """The scores that are wanted besides the frozen one, whose windows do not overlap."""

    stride: int | None = None
    adapt: bool = False
    progress: Callable[[float], None] = ignore  # of adapting


def score_ids(
    model: LanguageModel, ids: np.ndarray, extras: Extras, sources: Sequence[np.ndarray] = ()
) -> dict[str, float]:
    score, context, stride = scorer(model.gpt, text_loss, World()), model.context, extras.stride

    def scores_on(ids: np.ndarray, stride: int | None = None) -> dict[str, float]:
        rows = max(BATCH_TOKENS // context, 1)
        batches = partial(scoring_batches, ids, context, rows, model.start, stride=stride)
        return text_scores(score, batches, model.tokenizer) if len(ids) else {}

    # This comes first, because it may be refused for lack of memory.
    adaptive = adaptive_scores(model, ids, stride, extras.progress) if extras.adapt else {}
    scores = scores_on(ids) | by_source(map(scores_on, sources))
    if stride:
        sliding = scores_on(ids, stride)
        scores |= {f"sliding_{name}": sliding[name] for name in sliding if name != "tokens"}
        scores["stride"] = stride
    return scores | adaptive


def score_corpus(
    model: LanguageModel, corpus: Corpus, spans: Sequence[Span], extras: Extras
) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        split = [Split(merged(spans), [])]
        tokens = prepare_tokens(corpus, Path(folder), model.tokenizer, split=split)
        return score_ids(model, tokens.train, extras)


def score_held_out(model: LanguageModel, tokens: Tokens, extras: Extras) -> dict[str, float]:
    """A model with another tokenizer is given the same text in tokens of its own."""
    if model.tokenizer == tokens.tokenizer:
        return score_ids(model, tokens.held_out, extras, [ids for _, ids in tokens.sources])
    corpus = Corpus()
    for document in decode_bytes(tokens.held_out, token_table(tokens.tokenizer)).split(b"\xff"):
        corpus.add([Excerpt(document.decode(errors="replace"))], seen=set())
    return score_corpus(model, corpus, [(0, corpus.byte_count)], extras)


def line_report(
    model: LanguageModel, baseline: LanguageModel | None, rows: Sequence[Row]
) -> Report:
    """Each row's text is scored by itself, and the totals are over those scores."""
    texts = [row["text"] for row in rows]
    found = model.score(texts)
    lines = [
        {"file": row.file, "line": row.line, "text": score.text} | line_scores(score)
        for row, score in zip(rows, found, strict=True)
    ]
    report: Report = {**total_scores(found), "texts": lines}
    if baseline:
        report["baseline"] = total_scores(before := baseline.score(texts))
        for line, score in zip(lines, before, strict=True):
            line |= {f"baseline_{name}": value for name, value in line_scores(score).items()}
    return report


def line_scores(score: Score) -> dict[str, float]:
    bits_per_byte = -score.log_prob / math.log(2) / len(score.text.encode())
    return {"log_prob": score.log_prob, "tokens": len(score.ids), "bits_per_byte": bits_per_byte}


def total_scores(found: Sequence[Score]) -> dict[str, float]:
    nats, tokens = -sum(s.log_prob for s in found), sum(len(s.ids) for s in found)
    return loss_scores(nats, tokens, sum(len(s.text.encode()) for s in found))
