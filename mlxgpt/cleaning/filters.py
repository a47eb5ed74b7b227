"""Decide which documents to drop, and write the rest with an account of those."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlxgpt.cleaning.contamination import WORDS, Passages
from mlxgpt.cleaning.quality import pareto_keeps, quality_scores
from mlxgpt.data.corpus import Corpus
from mlxgpt.data.duplicates import near_duplicates
from mlxgpt.data.examples import Table
from mlxgpt.disk import new_file
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, Notify, counted
from mlxgpt.paths import writing

CONTAMINATED, FILTERED, NEAR_DUPLICATE = "contaminated", "filtered", "near-duplicate"
ROW_BYTES = 4_000_000  # A longer document is written as several rows, which can be read again.


class Dropped(NamedTuple):
    reason: str
    evidence: dict[str, Any]


def choose_drops(
    corpus: Corpus,
    template: np.ndarray,
    similarity: float,
    good: Corpus | None,
    tests: Corpus | None,
    seed: int,
    note: Notify,
    progress: Callable[[str, float], None],
) -> dict[int, Dropped]:
    """Copies go last, so that the original which a copy is dropped for does stay."""
    # One cleaned file would lose the roles, and all of it would be trained on.
    dropped = {
        n: Dropped(f"{file.role} file", {})
        for file in corpus.files
        if file.role != "train"
        for n in file.items
    }

    def remaining() -> list[int]:
        return [document for document in range(len(corpus)) if document not in dropped]

    if tests:
        if short := (passages := Passages(tests)).too_short:
            note(
                Caution(
                    f"{counted(short, 'text')} of {len(tests):,} in --without cannot be found, "
                    f"as they have under {WORDS} words."
                )
            )
        for document in remaining():
            if shared := passages.shared_with(corpus, document):
                dropped[document] = Dropped(CONTAMINATED, {"shared": shared})
            progress("looking for the tests", document / len(corpus))
    if good and (documents := remaining()):
        scores = quality_scores(corpus, documents, good, seed, partial(progress, "scoring"))
        for document, score, kept in zip(
            documents, scores, pareto_keeps(scores, seed), strict=True
        ):
            if not kept:
                dropped[document] = Dropped(FILTERED, {"score": round(float(score), 3)})
    copies = near_duplicates(
        corpus, remaining(), similarity, partial(progress, "comparing"), template
    )
    for document, (original, alike) in copies.items():
        evidence = {"original": corpus.name_of(original), "similarity": round(alike, 3)}
        dropped[document] = Dropped(NEAR_DUPLICATE, evidence)
    return dict(sorted(dropped.items()))


def account_path(out: Path) -> Path:
    return out.with_suffix(".dropped.jsonl")


def require_vacant(out: Path) -> None:
    if out.suffix.lower() != ".jsonl":
        raise MlxgptError(f"The cleaned text is JSON Lines, and {out} is not. End it in .jsonl.")
    for path in (out, account_path(out)):
        if path.exists() or path.is_symlink():
            raise MlxgptError(f"{path} already exists, and is never overwritten. Name a new --out.")
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)


def write_cleaned(
    corpus: Corpus, table: Table | None, dropped: dict[int, Dropped], out: Path
) -> None:
    """Both files appear whole, or neither does. A `table` has the rows that the documents were."""

    def kept() -> Iterator[dict[str, Any]]:
        for document in range(len(corpus)):
            if document not in dropped:
                texts = ({"text": text} for text in corpus.blocks(document, ROW_BYTES))
                for cells in [table.rows[document].as_written()] if table else texts:
                    yield {**cells, "source": corpus.name_of(document)}

    def account() -> Iterator[dict[str, Any]]:
        for kind, names in corpus.log.skipped.items():
            yield from ({"source": name, "reason": kind} for name in names)
        for document, (reason, evidence) in dropped.items():
            start = next(corpus.blocks(document, 200))
            yield {"source": corpus.name_of(document), "reason": reason, **evidence, "start": start}

    require_vacant(out)
    with writing(out), new_file(out) as cleaned, new_file(account_path(out)) as accounted:
        for path, rows in ((cleaned, kept()), (accounted, account())):
            with path.open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
