"""The text that a run trained on, from its files or from its own copy."""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import Any

from mlxgpt.data.corpus import Corpus
from mlxgpt.data.examples import Kind, Row
from mlxgpt.data.split import Split
from mlxgpt.jobs.finetune import Finetuning
from mlxgpt.jobs.pretrain import Pretraining
from mlxgpt.jobs.reinforce import Reinforcing
from mlxgpt.jobs.translation import Translating
from mlxgpt.lens.sources import Piece
from mlxgpt.messages import ignore
from mlxgpt.store.run import Run
from mlxgpt.tokens.folder import Tokens, decode_bytes, token_table
from mlxgpt.trainer.data import kept_examples, stored_split
from mlxgpt.trainer.job import Recipe
from mlxgpt.trainer.settings import Settings, stored_settings

BLOCK_TOKENS = 1 << 18
RECIPES: dict[str, Callable[[], Recipe[Any]]] = {
    "train": Pretraining,
    "finetune": lambda: Finetuning(None),
    "reinforce": lambda: Reinforcing(None, None),
    "translate train": Translating,
}


def pieces_in_files(run: Run, settings: Settings) -> Iterator[Piece] | None:
    recipe = RECIPES[run.record().command]()
    if "-" in settings.source.files:  # It read standard input.
        return None
    data = recipe.read(stored_settings(run, recipe.settings_type), ignore)
    if data.digest != settings.source.data:
        return None
    split = stored_split(run, settings, data)
    if isinstance(data, Corpus):
        return pieces_of_text(data, split)
    return (Piece(text_of(row), row.file, "row", row.line) for row in data.rows_in(split.train))


def pieces_of_text(corpus: Corpus, split: Split) -> Iterator[Piece]:
    for span in split.train:
        for start, stop in corpus.parts(*span):
            for number, ((file, line, page), text) in enumerate(corpus.cited(start, stop)):
                unit = corpus.unit_at(start)
                yield Piece(text, file, unit, page or line or 0, continues=number > 0)


def pieces_in_copy(run: Run, settings: Settings) -> Iterator[Piece]:
    if run.examples.exists():
        table, split = kept_examples(run, settings)
        yield from (Piece(text_of(row)) for row in table.rows_in(split.train))
        return
    tokens, decoder = Tokens.open(run.tokens), codecs.getincrementaldecoder("utf-8")
    spellings, decode = token_table(tokens.tokenizer), decoder("surrogateescape").decode
    for at in range(0, len(tokens.train), BLOCK_TOKENS):
        block = decode(decode_bytes(tokens.train[at : at + BLOCK_TOKENS], spellings))
        # The byte that ends a document is not UTF-8, and so has become a surrogate.
        for number, text in enumerate(re.split("[\udc80-\udcff]", block)):
            yield Piece(text, continues=number == 0 and at > 0)


def text_of(row: Row) -> str:
    return row.prompt if row.kind is Kind.ROLLOUT else row.text
