"""See what training would read, and clean it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlxgpt.arguments import checked
from mlxgpt.bounds import require
from mlxgpt.cleaning import filters, survey
from mlxgpt.data.collector import Wanted
from mlxgpt.data.corpus import Corpus
from mlxgpt.data.dataset import TO_FINETUNE, read, read_corpus
from mlxgpt.data.duplicates import SIMILARITY, template_of
from mlxgpt.data.examples import Table
from mlxgpt.data.markers import Excerpt
from mlxgpt.data.options import EVERY_FIELD, USUAL_FIELD, Reading
from mlxgpt.data.split import size_of, split_dataset
from mlxgpt.errors import MlxgptError
from mlxgpt.loading import Name
from mlxgpt.messages import Notify, ignore
from mlxgpt.paths import path_of
from mlxgpt.tools.preview import previews
from mlxgpt.trainer.settings import DataConfig

Named = str | Path | Sequence[str | Path]  # one file or folder, or several


@checked
def data(
    *files: str | Path,
    out: str | Path | None = None,
    similarity: float = SIMILARITY,
    like: Named = (),
    without: Named = (),
    seed: int = 0,
    encoding: str = "utf-8",
    text_field: str | None = USUAL_FIELD,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    encoding_of: str | Sequence[str] = (),
    verbatim: bool = False,
    note: Notify = ignore,
    progress: Callable[[str, float], None] = lambda work, fraction: None,
    columns: str | None = None,
    label_folders: bool = False,
    model: Name = None,
) -> dict[str, Any]:
    """What training would read from these files, and what cleaning drops.

    Of examples it also gives the split, and a few rows as `model` would see them.
    With `out`, the documents that are kept go there, and an account of the rest beside it.
    """
    require("similarity", similarity, 0.5, 1, kind=float)
    require("seed", seed, 0)
    if seed and not like:
        raise MlxgptError("--seed decides the draws of --like. Give that too, or leave it out.")
    if not files:
        raise MlxgptError("Name the files or folders to look at.")
    reading = Reading.of(
        encoding=encoding,
        encoding_of=encoding_of,
        text_field=text_field,
        include=include,
        exclude=exclude,
        verbatim=verbatim,
        columns=columns,
        label_folders=label_folders,
    )
    if out is not None:
        filters.require_vacant(out := path_of(out))

    def read_for(option: str, named: Named, field: str) -> Corpus | None:
        paths = [named] if isinstance(named, str | Path) else named
        how = replace(reading, text_field=field, include=(), columns="", label_folders=False)
        wanted = Wanted(options_must_apply=False)
        return (
            read_corpus(paths, how, lambda line: note(f"{option}: {line}"), wanted)
            if paths
            else None
        )

    tests = read_for("--without", without, EVERY_FIELD)
    good = read_for("--like", like, reading.text_field)
    dataset = read(files, reading, replace(TO_FINETUNE, or_text=True), note)
    table, corpus = (dataset, corpus_of(dataset)) if isinstance(dataset, Table) else (None, dataset)
    if model is not None and not table:
        raise MlxgptError(
            "--model shows how a model sees examples, and this is plain text. Leave it out."
        )
    about: dict[str, Any] = {"kind": table.kind.name.lower() if table else "text"}
    if table:
        split = split_dataset(table, DataConfig.held_out, note=note)
        about["split"] = {side: size_of(spans) for side, spans in vars(split).items()}
        about["examples"] = previews(table.rows_in(split.train), model, note)
    dropped = filters.choose_drops(
        corpus, template_of(dataset), similarity, good, tests, seed, note, progress
    )
    if out is not None:
        if len(dropped) == len(corpus):
            raise MlxgptError("Every document would be dropped. Leave out --out to see why.")
        filters.write_cleaned(corpus, table, dropped, Path(out))
    reasons = Counter(reason for reason, _ in dropped.values())
    by_file = survey.parts_by_file(corpus)
    lost = sum(stop - start for start, stop in map(corpus.span, dropped))
    return {
        **about,
        "documents": len(corpus),
        "kept": len(corpus) - len(dropped),
        "near_duplicates": reasons[filters.NEAR_DUPLICATE],
        "filtered": reasons[filters.FILTERED],
        "contaminated": reasons[filters.CONTAMINATED],
        "bytes": corpus.byte_count,
        "kept_bytes": corpus.byte_count - lost,
        "files": [part._asdict() for part in by_file],
        "kinds": [part._asdict() for part in survey.parts_by_kind(by_file)],
        "skipped": dict(corpus.log.skipped),
        "lengths": survey.lengths_of(corpus),
        "scripts": survey.scripts_of(corpus),
        "dropped": [
            {"source": corpus.name_of(document), "reason": reason, **evidence}
            for document, (reason, evidence) in dropped.items()
        ],
    }


def corpus_of(table: Table) -> Corpus:
    """A document for each row, copies too."""
    corpus = Corpus()
    corpus.files, corpus.log = table.files, table.log
    for row in table.rows:
        corpus.add([Excerpt(row.text if row.text.strip() else row.name, row.line)], seen=set())
    return corpus
