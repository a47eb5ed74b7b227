"""Score a text as a compressor does: predict a stretch of it, and only then learn from it.

This is also called dynamic evaluation (Krause et al., 2018). The model itself does not change.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import mlx.core as mx
import numpy as np

from mlxgpt.config import TrainConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.held_out import text_scores
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.model.base import Arrays
from mlxgpt.model.build import float_weights, model_from
from mlxgpt.model.pieces import text_loss
from mlxgpt.planning.forecast import MemoryPlan
from mlxgpt.sizes import weight_bytes
from mlxgpt.tokens.windows import Batch, scoring_batches
from mlxgpt.trainer.machine import Machine

STRETCH = 128  # tokens
LEARNING = TrainConfig(batch_size=1, optimizer="adamw", weight_decay=0.0)
LAYERS = ("blocks.", "hidden.")
BETAS = [0.0, 0.999]  # Momentum would delay what a stretch teaches about the next one.


def learning_rate(weights: Arrays, width: int) -> float:
    """A step should be small beside the blocks' matrices, which weight decay may have shrunk.

    It is also limited by the width, because a wider model is changed more by the same step.
    """
    matrices = [w for name, w in weights.items() if w.ndim == 2 and name.startswith(LAYERS)]
    squares = sum(float(mx.square(w.astype(mx.float32)).sum()) for w in matrices)
    typical = math.sqrt(squares / sum(w.size for w in matrices))
    return min(0.005 * typical, 6.5 / width**2, 5e-4)


def adaptive_scores(
    model: LanguageModel, ids: np.ndarray, stride: int | None, progress: Callable[[float], None]
) -> dict[str, float]:
    """Each stretch has `stride` tokens, and is read after as many earlier ones as fit."""
    stride = stride or min(STRETCH, max(model.context // 2, 1))
    batches, steps = partial(stretches, ids, model.context, model.start, stride), len(ids) / stride

    def score(batches: Iterable[Batch]) -> tuple[float, float]:
        totals = np.zeros(2)
        for step, sums in enumerate(losses_while_learning(model, batches), 1):
            totals += sums
            progress(min(step / steps, 1))
        if not np.isfinite(totals[0]):
            raise MlxgptError("This model diverged while it adapted. Leave out --adapt.")
        return float(totals[0]), float(totals[1])

    scores = text_scores(score, batches, model.tokenizer)
    named = {f"adaptive_{name}": scores[name] for name in scores if name != "tokens"}
    return named | {"adaptive_stride": stride}


def stretches(ids: np.ndarray, context: int, start: int, stride: int) -> Iterator[Batch]:
    """Windows that each score one stretch. The first window holds several, so it is repeated."""
    for batch in scoring_batches(ids, context, 1, start, stride=stride):
        scored = np.flatnonzero(batch["weights"][0])
        for first in range(0, len(scored), stride):
            within = np.isin(np.arange(context), scored[first : first + stride])
            yield batch | {"weights": batch["weights"] * within}


def plan_for(model: LanguageModel, machine: Machine) -> MemoryPlan:
    """For training a copy, beside the model itself."""
    spare = replace(machine, budget=machine.budget - weight_bytes(model.config))
    try:
        return spare.plan(replace(model.config.plain(), context=model.context), LEARNING)
    except MlxgptError as error:
        raise MlxgptError(
            "--adapt trains a float32 copy of the model, which does not fit in memory. "
            "Give a smaller --context, or leave out --adapt."
        ) from error


def losses_while_learning(
    model: LanguageModel, batches: Iterable[Batch]
) -> Iterator[tuple[float, float]]:
    """Each batch's summed loss and its count. A step's loss is from before its update."""
    config, machine = model.config.plain(), Machine()
    plan = plan_for(model, machine)
    weights = float_weights(model.gpt)
    rate = learning_rate(weights, config.width)
    update = machine.step_for(model_from(config, weights), text_loss, LEARNING, plan)
    del weights  # The step replaces them, and they may be a large copy.
    for _, adam in update.optimizer.groups:
        adam.betas = BETAS
    with machine.reserved(plan):
        for batch in batches:
            mean, _ = update(batch, rate)
            count = float(batch["weights"].sum())
            yield float(mean) * count, count
        mx.eval(update.state)
