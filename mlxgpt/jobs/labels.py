"""Learn to give a text a label."""

from functools import partial
from typing import Any, cast

import numpy as np

from mlxgpt.data.examples import Row
from mlxgpt.evaluation.labels import Labeller, label_scores
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.model.classifier import Classifier, label_loss
from mlxgpt.tokens.batches import padded_length
from mlxgpt.tokens.labels import EncodedTexts, label_numbers, labels_in_words
from mlxgpt.tokens.windows import Batch
from mlxgpt.trainer.job import Job, Setup


def label_job(
    setup: Setup[Any], model: LanguageModel, train: list[Row], held_out: list[Row]
) -> Job:
    context, names = model.context, model.details.labels or ()
    rows, cut = train + held_out, len(train)
    setup.note(f"Labels    {labels_in_words(rows, names)}")
    texts = EncodedTexts.encode((row["text"] for row in rows), model.tokenizer, context, setup.note)
    labels = np.array(label_numbers(rows, names), np.int32)
    tested, labeller = EncodedTexts(texts.ids[cut:], context), Labeller(cast(Classifier, model.gpt))

    def batch_of(chosen: list[int]) -> Batch:
        return texts.batch_of(chosen) | {"labels": labels[chosen]}

    def evaluate(at_once: int, last: bool, every: int) -> dict[str, float]:
        chosen, right = EncodedTexts(tested.ids[::every], context), labels[cut::every].tolist()
        return label_scores(labeller(chosen, at_once), right, names) if held_out else {}

    return Job(
        model,
        partial(label_loss, lm_weight=setup.settings.lm_weight),
        setup.batches(texts.lengths[:cut], batch_of),
        evaluate,
        evaluation_tokens=sum(tested.lengths),
        longest=min(padded_length(max(texts.lengths)), context),
        epoch_rows=cut,
    )
