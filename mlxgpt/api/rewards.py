"""Score replies with a reward model."""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from mlxgpt.arguments import checked
from mlxgpt.data.collector import Wanted
from mlxgpt.data.dataset import read_table
from mlxgpt.data.examples import Kind, Row
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.labels import Labeller
from mlxgpt.evaluation.outcomes import Evaluation, Outcome
from mlxgpt.evaluation.preferences import TIE, reward_scores
from mlxgpt.generation.language_model import LanguageModel, listed
from mlxgpt.loading import Name, loaded
from mlxgpt.messages import Notify, ignore
from mlxgpt.model.classifier import Classifier
from mlxgpt.tokens.rewards import Exchange, encode_turns, turns_of


@checked
def rewards(
    model: LanguageModel | Name,
    replies: str | Iterable[str],
    *,
    prompts: str | Iterable[str] | None = None,
    note: Notify = ignore,
) -> list[float]:
    """Each reply's reward, after its own prompt or after one for all. Only differences matter."""
    replies, asked = listed(replies), listed(prompts or "")
    if len(asked := asked * len(replies) if len(asked) == 1 else asked) != len(replies):
        raise MlxgptError("Give one prompt for all the replies, or one for each.")
    model = loaded(model, note, made_by="finetune")
    return list(map(float, rewards_of(model, turns_after(asked, replies), note)))


def turns_after(prompts: Sequence[str], replies: Sequence[str]) -> list[Exchange]:
    said = ([{"role": "user", "content": prompt}] if prompt else [] for prompt in prompts)
    return list(zip(said, replies, strict=True))


def read_replies(
    path: str, prompt: str | None, encoding: str, columns: str, note: Notify
) -> list[Exchange]:
    """Prompts with their completions, conversations, or texts that all reply to `prompt`."""
    wanted = Wanted((Kind.CONVERSATION, Kind.COMPLETION, Kind.TEXT), Kind.COMPLETION, lines=True)
    table = read_table([path], Reading(encoding, columns=columns), wanted, note)
    if table.kind is Kind.TEXT:
        return turns_after([prompt or ""] * len(table), [row["text"] for row in table.rows])
    if prompt is not None:
        raise MlxgptError("These rows have prompts of their own. Leave out --prompt.")
    return [(row.messages[:-1], row.messages[-1]["content"]) for row in table.rows]


def rewards_of(model: LanguageModel, turns: Sequence[Exchange], note: Notify) -> np.ndarray:
    if not model.is_reward_model:
        raise MlxgptError(
            f"{model.name} is not a reward model. "
            "Make one: mlxgpt finetune PREFERENCES --reward-model"
        )
    texts = encode_turns(turns, model.tokenizer, model.context, note)
    return Labeller(cast(Classifier, model.gpt)).logits(texts)[:, 0]


def rank_pairs(model: LanguageModel, rows: Sequence[Row], note: Notify) -> Evaluation:
    """An example is right if its chosen reply has the higher reward."""
    found, outcomes = rewards_of(model, turns_of(rows), note).reshape(-1, 2), []
    for row, (chosen, rejected) in zip(rows, found.tolist(), strict=True):
        got = row["chosen"] if (right := chosen - rejected >= TIE) else row["rejected"]
        outcomes.append(Outcome(row, row.messages[-1]["content"], row["chosen"], got, right))
    return Evaluation(reward_scores(found, rows), outcomes)
