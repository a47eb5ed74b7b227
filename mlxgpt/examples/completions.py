"""Prompts with their completions, as ids and batches in which only the completion is scored."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlxgpt.examples.batches import padded
from mlxgpt.examples.tables import Row
from mlxgpt.messages import Notify, counted, first_few
from mlxgpt.tokens.foreign import continuing, opening_ids, prefix_of
from mlxgpt.tokens.windows import Batch
from tokenizer import Tokenizer

# It follows every prompt. Otherwise the model could not tell that the prompt is complete.
PROMPT_END = "\n"


@dataclass(frozen=True)
class Completions:
    inputs: list[list[int]]  # the prompt, then the completion but for its last token
    targets: list[list[int]]  # the completion, which ends with the token that ends it
    places: list[list[int]]  # the positions in `inputs` that the targets are predicted from
    context: int

    @classmethod
    def encode(
        cls, rows: Iterable[Row], tokenizer: Tokenizer, context: int, note: Notify
    ) -> "Completions":
        """The two are encoded apart, so that a prompt has the same ids when it is sampled from."""
        inputs, targets, long, cut = [], [], 0, []
        end = [] if tokenizer.end_of_text is None else [tokenizer.end_of_text]
        following, kept = continuing(tokenizer), len(prefix_of(tokenizer))
        for row in rows:
            prompt = opening_ids(tokenizer, row["prompt"] + PROMPT_END)
            completion = following.encode(row["completion"]) + end
            if len(completion) >= context:  # It loses its end token too, since it has not ended.
                completion = completion[: context - max(min(len(prompt), context // 2), 1)]
                cut.append(row.place)
            long += len(ids := prompt + completion[:-1]) > context
            inputs.append(ids[:kept] + ids[kept:][kept - context :])
            targets.append(completion)
        if long:
            note(f"Cut the start off {counted(long, 'prompt')}, to fit a context of {context:,}.")
        if cut:
            which = f"{counted(len(cut), 'completion')} ({first_few(cut)})"
            note(f"Cut the end off {which}, to fit a context of {context:,}.")
        ends = zip(map(len, inputs), map(len, targets), strict=True)
        return cls(inputs, targets, [list(range(end - count, end)) for end, count in ends], context)

    def joined(self, other: "Completions") -> "Completions":
        columns = (
            self.inputs + other.inputs,
            self.targets + other.targets,
            self.places + other.places,
        )
        return Completions(*columns, self.context)

    def part(self, rows: slice) -> "Completions":
        return Completions(self.inputs[rows], self.targets[rows], self.places[rows], self.context)

    @property
    def lengths(self) -> list[int]:
        return list(map(len, self.inputs))

    @cached_property
    def longest_completion(self) -> int:
        return max(map(len, self.targets))

    def batch_of(self, rows: list[int]) -> Batch:
        inputs = padded([self.inputs[row] for row in rows], self.context)
        # It depends on the inputs' length alone, so that there are no more shapes than lengths.
        shape = (len(rows), min(self.longest_completion, inputs.shape[1]))
        places, targets = np.zeros((2, *shape), np.int32)
        weights = np.zeros(shape, np.float32)
        for line, row in enumerate(rows):
            count = len(self.targets[row])
            places[line, :count] = self.places[row]
            targets[line, :count], weights[line, :count] = self.targets[row], 1
        return {"inputs": inputs, "places": places, "targets": targets, "weights": weights}
