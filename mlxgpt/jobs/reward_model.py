"""Learn from preferences to give a reply a reward."""

from typing import Any, cast

from mlxgpt.data.examples import Row
from mlxgpt.evaluation.labels import Labeller
from mlxgpt.evaluation.preferences import reward_scores
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.model.classifier import Classifier
from mlxgpt.model.reward import reward_loss
from mlxgpt.tokens.batches import padded_length
from mlxgpt.tokens.labels import EncodedTexts
from mlxgpt.tokens.rewards import encode_turns, turns_of
from mlxgpt.tokens.windows import Batch
from mlxgpt.trainer.job import Job, Setup


def reward_job(
    setup: Setup[Any], model: LanguageModel, train: list[Row], held_out: list[Row]
) -> Job:
    context, cut = model.context, len(train)
    texts = encode_turns(turns_of(train + held_out), model.tokenizer, context, setup.note)
    lengths = list(map(max, texts.lengths[::2], texts.lengths[1::2]))
    labeller = Labeller(cast(Classifier, model.gpt))

    def batch_of(pairs: list[int]) -> Batch:
        """A row has both replies end to end, so that no cut of the batch can part them."""
        batch = texts.batch_of([2 * pair + side for pair in pairs for side in (0, 1)])
        return {name: array.reshape(len(pairs), -1) for name, array in batch.items()}

    def evaluate(at_once: int, last: bool, every: int) -> dict[str, float]:
        if not held_out:
            return {}
        ids = [texts.ids[2 * n + side] for n in range(cut, len(lengths), every) for side in (0, 1)]
        rewards = labeller.logits(EncodedTexts(ids, context), 2 * at_once)
        return reward_scores(rewards.reshape(-1, 2), held_out[::every])

    return Job(
        model,
        reward_loss,
        setup.batches(lengths[:cut], batch_of),
        evaluate,
        evaluation_tokens=2 * sum(lengths[cut:]),
        longest=2 * min(padded_length(max(lengths)), context),
        epoch_rows=cut,
    )
