"""Texts with labels, as ids and batches for a classifier."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from mlxgpt.data.examples import Row
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, Notify, counted
from mlxgpt.tokens.batches import padded
from mlxgpt.tokens.foreign import continuing, opening_ids
from mlxgpt.tokens.windows import Batch
from tokenizer import Tokenizer

# It follows every text, so that the label is always read from the same token, as in GPT-1.
TEXT_END = "\n"


def plain_label(label: str) -> str:
    """Without the differences that its author did not mean: `Spam.` and `spam`, 1.0 and 1."""
    label = unicodedata.normalize("NFKC", label).strip().casefold()
    label = re.sub(r"(?<=\w)[.。]$", "", label)
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", label)


def label_names(rows: Sequence[Row]) -> list[str]:
    """The labels that occur, in order, each in its commonest spelling."""
    spellings = Counter(row["label"].strip() for row in rows).most_common()
    names = {plain_label(name): name for name, _ in reversed(spellings)}
    if len(names) < 2:
        raise MlxgptError(
            f"Every row of {rows[0].file} has the label {spellings[0][0]!r}. Give two or more."
        )
    if len(names) > max(len(rows) / 2, 10):
        raise MlxgptError(
            f"The {len(rows):,} rows of {rows[0].file} have {len(names):,} different labels. If "
            "they are answers to be written out, name the columns prompt and completion."
        )
    return [names[key] for key in sorted(names)]


def label_numbers(rows: Iterable[Row], names: Sequence[str]) -> list[int]:
    """Where each row's label stands among `names`."""
    numbers = {plain_label(name): number for number, name in enumerate(names)}

    def number_of(row: Row) -> int:
        if (key := plain_label(row["label"])) not in numbers:
            known = repr(list(names))[1:-1][:200]
            raise row.error(f"the label {row['label'][:50]!r} is unknown. Use one of {known}.")
        return numbers[key]

    return list(map(number_of, rows))


def labels_in_words(rows: Iterable[Row], names: Sequence[str]) -> str:
    """How many rows have each label. It shows up a mistyped label, and a lopsided file."""
    counts = Counter(label_numbers(rows, names)).most_common()
    words = [f"{names[number][:30]!r} in {counted(count, 'row')}" for number, count in counts]
    if len(words) > 8:
        words[4:-3] = [f"{len(words) - 7:,} others"]
    return ", ".join(words)


@dataclass(frozen=True)
class EncodedTexts:
    ids: list[list[int]]
    context: int

    @classmethod
    def encode(
        cls, texts: Iterable[str], tokenizer: Tokenizer, context: int, note: Notify
    ) -> "EncodedTexts":
        whole = [opening_ids(tokenizer, text.strip()) for text in texts]
        end = continuing(tokenizer).encode(TEXT_END)
        if long := sum(len(ids) >= context for ids in whole):
            note(
                Caution(
                    f"Cut the end off {counted(long, 'text')}, to fit a context of {context:,}."
                )
            )
        return cls([ids[: context - 1] + end for ids in whole], context)

    @property
    def lengths(self) -> list[int]:
        return list(map(len, self.ids))

    def batch_of(self, rows: list[int]) -> Batch:
        chosen = [self.ids[row] for row in rows]
        last = np.array([len(ids) - 1 for ids in chosen], np.int32)
        return {"inputs": padded(chosen, self.context), "last": last}
