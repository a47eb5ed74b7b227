"""Learn to predict plain text, whether from scratch or from a trained model."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mlxgpt.data.files import shown
from mlxgpt.evaluation.baseline import xz_bits_per_byte
from mlxgpt.evaluation.held_out import by_source, text_scores
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.model.pieces import text_loss
from mlxgpt.tokens.folder import Tokens
from mlxgpt.tokens.foreign import ForeignTokenizer, prefix_of
from mlxgpt.tokens.mixture import mixed_batches
from mlxgpt.tokens.short_rows import Shapes, with_short_rows
from mlxgpt.tokens.windows import opened_by, scoring_batches, window_batches
from mlxgpt.trainer.events import TrainResult
from mlxgpt.trainer.job import Job, Setup
from mlxgpt.trainer.parallel import scorer

# While training, a longer text is scored on evenly spread windows. `mlxgpt eval` scores it all.
HELD_OUT_LIMIT = 65_536
TRAIN_LIMIT = 16_384


def line_end(tokens: Tokens) -> int:
    """The token after which a line usually begins. Qwen2's split joins it to the sign before."""
    tokenizer = tokens.tokenizer
    if tokenizer.split == "qwen2":
        for token, _ in Counter(tokens.train[:100_000].tolist()).most_common():
            if tokenizer.token_bytes(token).endswith((b".\n", b"\n\n", "。\n".encode())):
                return int(token)
    return tokenizer.encode("\n")[0]


def text_job(
    setup: Setup[Any],
    model: LanguageModel,
    tokens: Tokens,
    context: int | None = None,
    short_context: int = 0,
) -> Job:
    """With a `context`, rows are that long instead of as long as the model could take."""
    training, tokenizer = setup.settings.training, tokens.tokenizer
    start = model.details.start
    if not isinstance(tokenizer, ForeignTokenizer):
        # A text that is one long document teaches the model nothing about the end-of-text token.
        documents = np.any(tokens.train[:1_000_000] == tokenizer.end_of_text)
        start = (documents and tokenizer.end_of_text) or line_end(tokens)
    model = replace(model, details=replace(model.details, start=start, context=context))
    source = setup.settings.source
    shapes = Shapes.of(training.batch_size, model.context, short_context)
    if source.mix:
        sources = [train for train, _ in tokens.sources]
        batches = partial(mixed_batches, sources, source.mix, seed=training.seed)
    else:
        batches = partial(window_batches, tokens.train, seed=training.seed)
    batch_at = with_short_rows(batches, shapes)
    limit_each = HELD_OUT_LIMIT // max(len(tokens.sources), 1)
    score = scorer(model.network, text_loss, setup.world)

    def evaluate(rows: int, last: bool, every: int) -> dict[str, float]:
        def scores_on(ids: np.ndarray, limit: int) -> dict[str, float]:
            batches = partial(scoring_batches, ids, model.context, rows, model.start, limit)
            return text_scores(score, batches, tokenizer) if len(ids) else {}

        scores = scores_on(tokens.held_out, -(-min(len(tokens.held_out), HELD_OUT_LIMIT) // every))
        if every == 1:
            scores |= by_source(scores_on(held_out, limit_each) for _, held_out in tokens.sources)
        if last:
            scores["train_loss"] = scores_on(tokens.train, TRAIN_LIMIT)["loss"]
        return scores

    def passes(total: float) -> list[str]:
        shares = [weight / sum(source.mix) for weight in source.mix]
        return [
            f"Source {n + 1:<2} {share:.1%} of the rows, {total * share / len(train):,.2f} passes "
            f"over {len(train):,} tokens: {shown(source.files[n])}"
            for n, (share, (train, _)) in enumerate(zip(shares, tokens.sources, strict=True))
        ]

    def finish(result: TrainResult) -> TrainResult:
        """Add a sample, and the score of a compressor as a baseline."""
        scores = dict(result.scores)
        if len(tokens.held_out):
            with suppress(ImportError):  # Python can be built without lzma.
                scores["xz_bits_per_byte"] = xz_bits_per_byte(tokens)
        return replace(result, scores=scores, text=model.generate(max_tokens=80, seed=0))

    return Job(
        model,
        text_loss,
        lambda step: opened_by(prefix_of(tokenizer), batch_at(step)),
        evaluate,
        evaluation_tokens=min(len(tokens.held_out), HELD_OUT_LIMIT) * (2 if source.mix else 1),
        longest=model.context,
        epoch_rows=max(setup.train_tokens * training.batch_size // shapes.mean_tokens - 1, 1),
        shapes=shapes,
        sample=lambda: model.generate(max_tokens=40, seed=0),
        finish=finish,
        passes=passes,
        closing_tokens=min(len(tokens.train), TRAIN_LIMIT),
    )
