"""Where a text occurs in what a run trained on: the report of `mlxgpt inspect source`."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from mlxgpt.bounds import require
from mlxgpt.data.corpus import Corpus
from mlxgpt.data.examples import Kind, Row
from mlxgpt.data.split import Split
from mlxgpt.disk import new_directory
from mlxgpt.errors import MlxgptError
from mlxgpt.jobs.finetune import Finetuning
from mlxgpt.jobs.pretrain import Pretraining
from mlxgpt.jobs.reinforce import Reinforcing
from mlxgpt.jobs.translation import Translating
from mlxgpt.lens.sources import Piece, SourceIndex, write_index
from mlxgpt.messages import Caution, Notify, ignore
from mlxgpt.paths import writing
from mlxgpt.records import Json
from mlxgpt.store.run import Run
from mlxgpt.tokens.folder import Tokens, decode_bytes, token_table
from mlxgpt.trainer.data import kept_examples, stored_split
from mlxgpt.trainer.job import Recipe
from mlxgpt.trainer.settings import Settings, stored_settings
from tokenizer.errors import utf8

INDEX = "source-index"  # in the run's folder, since it holds the training text
WITHOUT_PLACES = "source-index-unplaced"
MOST_CHARACTERS = 4000
BLOCK_TOKENS = 1 << 18
RECIPES: dict[str, Callable[[], Recipe[Any]]] = {
    "train": Pretraining,
    "finetune": lambda: Finetuning(None),
    "reinforce": lambda: Reinforcing(None, None),
    "translate train": Translating,
}


def source_report(run: Run | None, text: str, top: int, note: Notify) -> Json:
    require("top", min(top, MOST_CHARACTERS), 1)
    utf8(text)  # which refuses a lone surrogate
    if len(text) > MOST_CHARACTERS:
        raise MlxgptError(
            f"That text has {len(text):,} characters. Give {MOST_CHARACTERS:,} at most."
        )
    if run is None:
        raise MlxgptError(
            "What this model was trained on is not known. Give --model a run that you trained."
        )
    return {"matches": index_of(run, note).matches(text.replace("\r\n", "\n"), top)}


def index_of(run: Run, note: Notify) -> SourceIndex:
    """It is made at the first search, from the run's files if they still are what it read."""
    if not (folder := run.folder / INDEX).is_dir():
        pieces, settings = None, stored_settings(run, Settings)
        with suppress(MlxgptError):
            pieces = pieces_in_files(run, settings)
        if pieces is None:
            note(Caution("The run's files are gone or have changed, so no file or line is given."))
            folder, pieces = run.folder / WITHOUT_PLACES, pieces_in_copy(run, settings)
        if not folder.is_dir():
            note(f"Indexing the training text in {folder}, which is safe to delete.")
            with writing(folder), new_directory(folder) as new:
                write_index(new, pieces)
    try:
        return SourceIndex(folder)
    except (OSError, ValueError) as error:
        raise MlxgptError(f"{folder} is damaged. Delete it, and it is made again.") from error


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
