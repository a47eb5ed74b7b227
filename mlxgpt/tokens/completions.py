"""Prompts with their completions, as ids and batches in which only the completion is scored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlxgpt.data.examples import Row
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, Notify, counted, first_few
from mlxgpt.tokens.batches import LONG_ROW, padded
from mlxgpt.tokens.foreign import continuing, opening_ids, prefix_of
from mlxgpt.tokens.windows import Batch
from tokenizer import Tokenizer

# It follows every prompt. Otherwise the model could not tell that the prompt is complete.
PROMPT_END = "\n"


class ScoredIds(NamedTuple):
    ids: list[int]
    scored: Sequence[int]  # the places of those to predict
    origin: int  # the number of the example that it was made from


def reply_fits(prompt: int, reply: int, context: int) -> bool:
    """Whole, and after half a context of its prompt at least. The last token is never read."""
    return max(min(prompt, context // 2), 1) + reply - 1 <= context


def report_lengths(shortened: int, too_long: list[str], context: int, note: Notify) -> None:
    fit = f"a context of {context:,}"
    if shortened:
        note(Caution(f"Cut the start off {counted(shortened, 'prompt')}, to fit {fit}."))
    if too_long:
        which = f"{counted(len(too_long), 'answer')} ({first_few(too_long)})"
        note(Caution(f"Left out {which}, as too long for {fit}. A reply is never cut."))


def nothing_fits(context: int) -> MlxgptError:
    return MlxgptError(
        f"No example fits a context of {context:,} tokens. Shorten them, raise --context if the "
        "model allows it, or take a model with a longer context."
    )


@dataclass(frozen=True)
class Completions:
    rows: list[ScoredIds]
    context: int
    width: int = 0  # the fewest places to score in a batch's row, if its inputs have so many

    @classmethod
    def encode(
        cls,
        rows: Iterable[Row],
        tokenizer: Tokenizer,
        context: int,
        note: Notify,
        cut: bool = False,
    ) -> "Completions":
        """The two are encoded apart, so that a prompt has the same ids when it is sampled from.

        A run of format 1 goes on as it began, and has a long completion `cut` instead of left out.
        """
        found, shortened, too_long = [], 0, []
        end = [] if tokenizer.end_of_text is None else [tokenizer.end_of_text]
        following, kept = continuing(tokenizer), len(prefix_of(tokenizer))
        for number, row in enumerate(rows):
            prompt = opening_ids(tokenizer, row["prompt"] + PROMPT_END)
            completion = following.encode(row["completion"]) + end
            if cut and len(completion) >= context:
                completion = completion[: context - max(min(len(prompt), context // 2), 1)]
            if not (cut or reply_fits(len(prompt), len(completion), context)):
                too_long.append(row.name)
                continue
            shortened += len(ids := prompt + completion) > context + 1
            ids = ids[:kept] + ids[kept:][kept - context - 1 :]
            found.append(ScoredIds(ids, range(len(ids) - len(completion), len(ids)), number))
        report_lengths(shortened, too_long, context, note)
        if not found:
            raise nothing_fits(context)
        return cls(found, context)

    def part(self, rows: slice) -> "Completions":
        return Completions(self.rows[rows], self.context)

    @property
    def lengths(self) -> list[int]:
        return [len(row.ids) - 1 for row in self.rows]

    @cached_property
    def longest_completion(self) -> int:
        return max(self.width, *(len(row.scored) for row in self.rows))

    def batch_of(self, rows: list[int]) -> Batch:
        chosen = [self.rows[row] for row in rows]
        inputs = padded([row.ids[:-1] for row in chosen], self.context)
        # Half or all of a long row, so that there are few shapes for each length.
        length, most = inputs.shape[1], max(self.width, *(len(row.scored) for row in chosen))
        room = length // 2 if length > LONG_ROW and most <= length // 2 else length
        shape = (len(rows), min(self.longest_completion, room))
        places, targets = np.zeros((2, *shape), np.int32)
        weights = np.zeros(shape, np.float32)
        for line, (ids, scored, _) in enumerate(chosen):
            places[line, : len(scored)] = [at - 1 for at in scored]
            targets[line, : len(scored)] = [ids[at] for at in scored]
            weights[line, : len(scored)] = 1
        return {"inputs": inputs, "places": places, "targets": targets, "weights": weights}
