"""Which parts of a model chose one word over another: `inspect heads` and `inspect patch`."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple, cast

import mlx.core as mx
import numpy as np

from mlxgpt.errors import MlxgptError, Unanswerable
from mlxgpt.lens.heads import direct_effects, induction_scores, without_each_head
from mlxgpt.lens.interventions import Choice, Recording, patched_differences
from mlxgpt.lens.trace import attending, highest, to_numpy
from mlxgpt.messages import Caution
from mlxgpt.records import Json
from mlxgpt.tokens.foreign import continuing, prefix_of
from mlxgpt.tools.inspection import Inspection, TextOrIds
from tokenizer.decoding import SPACE_SIGN

# The work grows with the tokens for heads, and with their square for patching.
MOST_TOKENS = {"heads": 256, "patch": 64}
LEAST_GAP = 1e-3  # between two prompts' logit differences, for shares of it to mean anything


class Words(NamedTuple):
    expect: str | None
    rather_than: str | None
    exact: bool  # No space is put before them.


def heads_report(ask: Inspection, prompt: TextOrIds, words: Words) -> Json:
    report, recording = recorded(ask, prompt, "heads")
    choice = choice_after(ask, report["ids"], words, [recording.logits] * 2)
    network, difference = recording.network, float(choice.difference(recording.logits))
    direct, tokenizer = direct_effects(recording, choice), ask.model.tokenizer
    ordinary = sorted({*range(ask.vocab_size)} - {*tokenizer.special_tokens.values()})
    # Many single bytes never occur in a text, so the model knows nothing of them.
    tokens = ordinary[256:] if len(ordinary) > 280 else ordinary
    induction = induction_scores(network, tokens, prefix_of(tokenizer))
    heads: list[Json] = [
        {
            "layer": layer,
            "head": head + 1,
            "direct": float(direct.heads[layer][head]) if direct else None,
            "ablated": float(without) - difference,
            "induction": float(induction[layer][head]),
        }
        for layer in attending(network.config)
        for head, without in enumerate(without_each_head(recording, choice, layer))
    ]
    heads.sort(key=lambda head: -head["direct"] if direct else head["ablated"])
    rest = (
        {name: value for name, value in vars(direct).items() if name != "heads"} if direct else None
    )
    report |= named(ask, choice, report["ids"])
    return report | {"logit_difference": difference, "heads": heads, "other_parts": rest}


def patch_report(ask: Inspection, prompts: Sequence[TextOrIds], words: Words) -> Json:
    (first, donor), (second, receiver) = (recorded(ask, prompt, "patch") for prompt in prompts)
    require_same_length(first["labels"], second["labels"])
    if not len(differing := np.flatnonzero(np.not_equal(first["ids"], second["ids"]))):
        raise Unanswerable(
            "same_prompts", "The two prompts are the same. Change a word in one of them."
        )
    choice = choice_after(ask, first["ids"], words, [donor.logits, receiver.logits])
    for report, recording in ((first, donor), (second, receiver)):
        report["logit_difference"] = float(choice.difference(recording.logits))
    if abs(gap := first["logit_difference"] - second["logit_difference"]) < LEAST_GAP:
        raise Unanswerable(
            "no_gap",
            "The model has the same logit difference after both prompts, so there is no "
            "difference to follow. Give other prompts, or another --expect and --rather-than.",
        )
    patched = patched_differences(donor, receiver, choice, int(differing[0]))
    return named(ask, choice, first["ids"]) | {
        "prompts": [first, second],
        "logit_differences": patched.tolist(),
        "restored": ((patched - second["logit_difference"]) / gap).tolist(),
    }


def require_same_length(first: list[str], second: list[str]) -> None:
    """Takes the labels of each prompt's tokens."""
    if len(first) != len(second):
        raise Unanswerable(
            "unequal",
            f"The prompts have {len(first)} and {len(second)} tokens: {'|'.join(first)} and "
            f"{'|'.join(second)}. Patching pairs their positions, so choose words with the same "
            "number of tokens.",
            first=first,
            second=second,
        )


def recorded(ask: Inspection, prompt: TextOrIds, view: str) -> tuple[Json, Recording]:
    ask.require_layers()
    if (report := ask.read(prompt))["tokens"] > MOST_TOKENS[view]:
        raise MlxgptError(
            f"The prompt has {report['tokens']:,} tokens, and `inspect {view}` takes "
            f"{MOST_TOKENS[view]} at most. Give a shorter one."
        )
    return report, Recording(ask.model.gpt, report["ids"])


def choice_after(
    ask: Inspection,
    ids: list[int],
    words: Words,
    logits: Sequence[mx.array],
) -> Choice:
    """A word that is left out is the likeliest other token, by the first logits or the second."""
    tokens = [
        None if word is None else first_token(ask, ids, word, words.exact) for word in words[:2]
    ]
    if tokens[0] is not None and tokens[0] == tokens[1]:
        raise Unanswerable(
            "same_token",
            f"Both words begin with the token {ask.labels.of(tokens[0], ids)}, and only the next "
            "token is compared. Give words that begin differently.",
        )
    for side, scores in enumerate(logits):
        if tokens[side] is None:
            best = highest(to_numpy(scores)[: ask.vocab_size], 2)
            tokens[side] = next(token for token in best if token != tokens[1 - side])
    return Choice(*cast(list[int], tokens))


def first_token(ask: Inspection, ids: list[int], word: str, exact: bool) -> int:
    """As the word would follow the prompt: after a space, unless its script has none."""
    if not (word := word.replace(SPACE_SIGN, " ")):
        raise MlxgptError("A word is empty. Give it at least one character.")
    before = ask.labels.bytes_of(ids[-4:]).decode(errors="ignore")[-1:]
    wide = any(unicodedata.east_asian_width(c) in ("W", "F") for c in before + word[0])
    spaced = word[0].isalnum() and before.strip() and not (wide or exact)
    token, *rest = continuing(ask.model.tokenizer).encode(f" {word}" if spaced else word)
    if rest:
        pieces = " | ".join(ask.labels.in_context([token, *rest]))
        ask.note(Caution(f"{word!r} is several tokens ({pieces}). Only the first is compared."))
    return token


def named(ask: Inspection, choice: Choice, ids: list[int]) -> Json:
    return {
        "expected": ask.candidate(choice.expected, ids),
        "rather_than": ask.candidate(choice.other, ids),
    }
