"""A model's loss or accuracy on data that it is not trained on."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import compress

import numpy as np

from mlxgpt.tokens.batches import scoring_groups
from mlxgpt.tokens.completions import Completions
from mlxgpt.tokens.foreign import prefix_of
from mlxgpt.tokens.windows import Batch, opened_by
from tokenizer import Tokenizer

# From batches to their summed loss and its count, under the model's current weights.
Scorer = Callable[[Iterable[Batch]], tuple[float, float]]


def loss_scores(nats: float, tokens: float, byte_count: float | None = None) -> dict[str, float]:
    """Bits per byte compares models whose tokenizers differ. Loss and perplexity do not."""
    loss = nats / tokens
    scores = {"loss": loss, "perplexity": math.exp(min(loss, 700))}  # A float overflows past that.
    if byte_count is not None:
        scores["bits_per_byte"] = nats / math.log(2) / max(byte_count, 1)
    return scores | {"tokens": int(tokens)}


def text_scores(
    score: Scorer, batches: Callable[[], Iterable[Batch]], tokenizer: Tokenizer
) -> dict[str, float]:
    """Of the windows that `scoring_batches` cuts. A special token counts as no bytes."""
    sizes = np.array([len(tokenizer.token_bytes(id)) for id in range(tokenizer.vocab_size)])
    sizes[list(tokenizer.special_tokens.values())] = 0
    byte_count = sum(int(sizes[b["targets"][b["weights"] > 0]].sum()) for b in batches())
    return loss_scores(*score(opened_by(prefix_of(tokenizer), b) for b in batches()), byte_count)


def by_source(found: Iterable[dict[str, float]]) -> dict[str, float]:
    """The scores of a mixture's sources, under names that count from 1: `bits_per_byte_2`."""
    numbered = [(number, scores) for number, scores in enumerate(found, 1) if scores]
    return {f"{name}_{n}": s[name] for n, s in numbered for name in ("loss", "bits_per_byte")}


def completion_scores(score: Scorer, examples: Completions, rows: int) -> dict[str, float]:
    """Of the completions' tokens alone, taken so many rows at a time."""
    return loss_scores(*score(map(examples.batch_of, scoring_groups(examples.lengths, rows))))


def accuracy_scores(right: Sequence[bool]) -> dict[str, float]:
    """The standard error is that of a sample's mean: other rows would give another accuracy."""
    rows, correct = len(right), sum(map(bool, right))
    accuracy = correct / rows
    error = math.sqrt(accuracy * (1 - accuracy) / max(rows - 1, 1))
    return {"accuracy": accuracy, "standard_error": error, "correct": correct, "rows": rows}


def choice_scores(
    predicted: Sequence[int], labels: Sequence[int], names: Sequence[str]
) -> dict[str, float]:
    """Accuracy, what always giving the commonest label would earn, and each label's own scores.

    A label that is never given has no precision, and one that never occurs has no recall.
    """
    right = [guess == label for guess, label in zip(predicted, labels, strict=True)]
    given, occurs, hits = Counter(predicted), Counter(labels), Counter(compress(labels, right))
    scores = accuracy_scores(right) | {"commonest_share": max(occurs.values()) / len(labels)}
    for label, name in enumerate(names):
        totals = {"precision": given[label], "recall": occurs[label]}
        scores |= {f"{kind}:{name}": hits[label] / total for kind, total in totals.items() if total}
    return scores
