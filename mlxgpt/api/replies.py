"""Score a model's replies: to prompts, in conversations, and between two that are ranked."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlxgpt.config import SampleConfig
from mlxgpt.data.cells import as_json
from mlxgpt.data.conversations import replies_in
from mlxgpt.data.examples import Kind, Row
from mlxgpt.distributed.world import World
from mlxgpt.evaluation.held_out import accuracy_scores, completion_scores
from mlxgpt.evaluation.outcomes import Evaluation, Outcome
from mlxgpt.evaluation.preferences import TIE, ranking_scores, score_pairs, share_ahead
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.messages import Notify, ignore
from mlxgpt.model.completion import completion_loss, exact_matches
from mlxgpt.tokens.batches import scoring_groups
from mlxgpt.tokens.completions import Completions, ScoredIds
from mlxgpt.tokens.conversations import encode_conversations
from mlxgpt.tokens.preferences import Preferences, reply_rows
from mlxgpt.trainer.parallel import scorer

BATCH_TOKENS = 2048
SPARE_TOKENS = 16  # that a model may write beyond the length of the right answer
UNTUNED = (
    "This model has not learned to reply. It continues each prompt after a line end, "
    "and as many lines are read as the right reply has."
)


def chats(model: LanguageModel) -> bool:
    return model.details.chat_template is not None and model.details.prompt_end is None


def is_untuned(model: LanguageModel) -> bool:
    return model.details.chat_template is None and model.details.prompt_end is None


def single_replies(rows: Sequence[Row]) -> list[Row]:
    """A row for each reply that is scored, with the turns before it as context only."""

    def ending_at(row: Row, at: int) -> Row:
        *before, reply = row.messages[: at + 1]
        before = [m | {"weight": 0} if m["role"] == "assistant" else m for m in before]
        return replace(row, cells=row.cells | {"messages": as_json([*before, reply])})

    if rows[0].kind is Kind.PREFERENCE:
        return reply_rows(rows)
    if rows[0].kind is Kind.COMPLETION:
        return list(rows)
    return [ending_at(row, at) for row in rows for at in replies_in(row.messages)]


def encode_replies(model: LanguageModel, rows: Sequence[Row], note: Notify) -> Completions:
    """In the form that this model knows. Unless it chats, each row has a single reply."""
    if chats(model):
        return encode_conversations(rows, model.template, model.context, note)
    for row in rows:
        if "tool_calls" in row.messages[-1]:
            raise row.error("this reply calls a tool, and the model has no chat template for that.")
    found = Completions.encode(map(Row.as_completion, rows), model.tokenizer, model.context, note)
    if not is_untuned(model) or model.tokenizer.end_of_text is None:
        return found
    # It was never taught that an end-of-text token follows a reply, so that is not scored.
    open_ended = [ScoredIds(ids[:-1], scored[:-1], origin) for ids, scored, origin in found.rows]
    return replace(found, rows=open_ended)


def rows_that_fit(model: LanguageModel, rows: Sequence[Row]) -> set[int]:
    """The numbers of the rows that would lose no reply to the model's context."""
    if model.is_reward_model:
        return set(range(len(rows)))
    numbered = single_replies([replace(row, line=number) for number, row in enumerate(rows)])
    encoded = encode_replies(model, numbered, ignore).rows
    lost = Counter(row.line for row in numbered) - Counter(numbered[r.origin].line for r in encoded)
    return set(range(len(rows))) - lost.keys()


def score_replies(
    model: LanguageModel, rows: Sequence[Row], write: bool, note: Notify
) -> Evaluation:
    """With `write`, the model also writes each reply, after the right replies before it."""
    singles = single_replies(rows) if write or not chats(model) else []
    examples = encode_replies(model, rows if chats(model) else singles, note)
    at_once = max(BATCH_TOKENS // max(examples.lengths), 1)
    scores = completion_scores(scorer(model.gpt, completion_loss, World()), examples, at_once)
    if is_untuned(model):
        note(UNTUNED)
    else:
        batches = map(examples.batch_of, scoring_groups(examples.lengths, at_once))
        exact, count = scorer(model.gpt, exact_matches, World())(batches)
        scores["exact_match"] = exact / count
    if not write:
        return Evaluation(scores)
    outcomes = written_replies(model, singles)
    byte_count = max(sum(len(outcome.expected.encode()) for outcome in outcomes), 1)
    scores["bits_per_byte"] = scores["loss"] * scores["tokens"] / math.log(2) / byte_count
    return Evaluation(scores | accuracy_scores([outcome.right for outcome in outcomes]), outcomes)


def written_replies(model: LanguageModel, singles: Sequence[Row]) -> list[Outcome]:
    encoded = encode_replies(model, singles, ignore).rows
    requests = [(ids[: scored[0]], ids[scored[0] :]) for ids, scored, _ in encoded]
    ends, outcomes = {model.tokenizer.end_of_text, *ends_of(model)}, []
    for reply, (_, answer), text in zip(encoded, requests, greedy(model, requests), strict=True):
        pieces = (model.tokenizer.token_bytes(id) for id in answer if id not in ends)
        expected, got = b"".join(pieces).decode(errors="replace").strip(), text.strip()
        if is_untuned(model):
            got = "\n".join(got.split("\n")[: expected.count("\n") + 1]).strip()
        row = singles[reply.origin]
        outcomes.append(Outcome(row, row.messages[-2]["content"], expected, got, got == expected))
    return outcomes


def ends_of(model: LanguageModel) -> Sequence[int]:
    return model.reply_ends if chats(model) else model.details.stop or ()


def greedy(
    model: LanguageModel, requests: Sequence[tuple[Sequence[int], Sequence[int]]]
) -> list[str]:
    """What follows each prompt, until the model stops or is well past the answer's length."""
    replies = []
    for prompt, answer in requests:
        config = SampleConfig(len(answer) + SPARE_TOKENS, temperature=0)
        replies.append(TextRequest(prompt, model.tokenizer, config, ends_of(model)))
    model.engine().finish(replies)
    return [reply.text for reply in replies]


def score_preferences(model: LanguageModel, rows: Sequence[Row], note: Notify) -> Evaluation:
    """An example is right if its chosen reply is the likelier."""
    if is_untuned(model):
        note("This model has not learned to reply. Each reply follows its prompt on a new line.")
    replies = Preferences.of(encode_replies(model, reply_rows(rows), note))
    found = score_pairs(model.engine(), replies)
    rows, outcomes = [rows[number] for number in replies.origins], []
    for row, (chosen, rejected) in zip(rows, found.tolist(), strict=True):
        right = chosen - rejected >= TIE
        got = row["chosen"] if right else row["rejected"]
        outcomes.append(Outcome(row, row.messages[-1]["content"], row["chosen"], got, right))
    lengths = np.array([(len(row["chosen"]), len(row["rejected"])) for row in rows])
    # Scaled back to nats for a whole reply, which is the unit in which a tie is told.
    normalised = share_ahead(found / lengths * lengths.mean(axis=1, keepdims=True))
    return Evaluation(ranking_scores(found) | {"ranked_right_norm": normalised}, outcomes)
