"""See what training would read, and clean it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlxgpt.arguments import checked
from mlxgpt.config import require
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, ignore
from mlxgpt.paths import path_of
from mlxgpt.text import cleaning, survey
from mlxgpt.text.corpus import Corpus
from mlxgpt.text.documents import scan
from mlxgpt.text.duplicates import SIMILARITY
from mlxgpt.text.options import EVERY_FIELD, Reading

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
    text_field: str = "text",
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    encoding_of: str | Sequence[str] = (),
    verbatim: bool = False,
    note: Notify = ignore,
    progress: Callable[[str, float], None] = lambda work, fraction: None,
) -> dict[str, Any]:
    """What `train` would read from these files, and what cleaning drops.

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
    )
    if out is not None:
        cleaning.require_vacant(out := path_of(out))

    def read_for(option: str, named: Named, field: str) -> Corpus | None:
        def tell(line: str) -> None:
            if not line.startswith(("--exclude", "--encoding-of", "--text-field")):
                note(f"{option}: {line}")

        paths = [named] if isinstance(named, str | Path) else named
        return scan(paths, replace(reading, text_field=field, include=()), tell) if paths else None

    tests = read_for("--without", without, EVERY_FIELD)
    good = read_for("--like", like, text_field)
    corpus = scan(files, reading, note, to_train=True)
    dropped = cleaning.choose_drops(corpus, similarity, good, tests, seed, note, progress)
    if out is not None:
        if len(dropped) == len(corpus):
            raise MlxgptError("Every document would be dropped. Leave out --out to see why.")
        cleaning.write_cleaned(corpus, dropped, Path(out))
    reasons = Counter(reason for reason, _ in dropped.values())
    by_file = survey.parts_by_file(corpus)
    lost = sum(stop - start for start, stop in map(corpus.span, dropped))
    return {
        "documents": len(corpus),
        "kept": len(corpus) - len(dropped),
        "near_duplicates": reasons[cleaning.NEAR_DUPLICATE],
        "filtered": reasons[cleaning.FILTERED],
        "contaminated": reasons[cleaning.CONTAMINATED],
        "bytes": corpus.byte_count,
        "kept_bytes": corpus.byte_count - lost,
        "files": [part._asdict() for part in by_file],
        "kinds": [part._asdict() for part in survey.parts_by_kind(by_file)],
        "skipped": dict(corpus.tally.skipped),
        "lengths": survey.lengths_of(corpus),
        "scripts": survey.scripts_of(corpus),
        "dropped": [
            {"source": corpus.name_of(document), "reason": reason, **evidence}
            for document, (reason, evidence) in dropped.items()
        ],
    }
