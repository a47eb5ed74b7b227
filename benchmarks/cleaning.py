"""How well `mlxgpt data` finds near-copies and junk, and what a model gains by that.

    python benchmarks/cleaning.py copies TEXT
    python benchmarks/cleaning.py junk TEXT
    python benchmarks/cleaning.py training TEXT

TEXT is one long clean text. Its first fifth is the text to like, its last tenth is scored, and
the rest is cut into documents and polluted.
"""

import argparse
import random
import re
import tempfile
from collections import Counter
from pathlib import Path

from pollution import JUNK, documents_of, edited, junk, write_documents

import mlxgpt

SEEDS = range(3)
TRAINING = {"preset": "modern", "layers": 2, "steps": 300, "held_out": 0}


def kept_rows(folder: Path, documents: list[str], **options: object) -> list[bool]:
    report = mlxgpt.data(write_documents(folder / "raw.jsonl", documents), **options)
    names = [row["source"] for row in report["dropped"]] + report["skipped"].get(
        "duplicate row", []
    )
    dropped = {int(name.rpartition(":")[2]) for name in names}
    return [line not in dropped for line in range(1, len(documents) + 1)]


def copies(text: str, folder: Path) -> None:
    for characters in (200, 2000):
        rng, distinct = random.Random(0), documents_of(text, characters)
        planted = [edited(document, rng.uniform(0.01, 0.02), rng) for document in distinct]
        kept = kept_rows(folder, distinct + planted)
        lost, found = kept[: len(distinct)].count(False), kept[len(distinct) :].count(False)
        print(f"{len(distinct)} documents of {characters}: {found} copies found, {lost} lost")


def polluted(text: str, seed: int) -> tuple[str, list[tuple[str, str]]]:
    """The text to like, and documents with their kinds: as many of junk as there are clean."""
    rng, good, rest = random.Random(seed), text[: len(text) // 5], text[len(text) // 5 :]
    clean = documents_of(rest[: -len(text) // 10], 1000)
    words = re.findall("[!-~]+|[^\\s!-~]{1,2}", rest)  # Japanese is cut into pairs of characters.
    kinds = (JUNK[n % len(JUNK)] for n in range(len(clean)))
    rows = [("clean", document) for document in clean]
    rows += [(kind, junk(kind, 1000, words, rng)) for kind in kinds]
    rng.shuffle(rows)
    return good, rows


def filtering(text: str, folder: Path) -> None:
    for seed in SEEDS:
        good, rows = polluted(text, seed)
        (like := folder / "good.txt").write_text(good, encoding="utf-8")
        kinds, documents = map(list, zip(*rows, strict=True))
        kept = kept_rows(folder, documents, like=like, similarity=1, seed=seed)
        stayed = Counter(kind for kind, stays in zip(kinds, kept, strict=True) if stays)
        shares = ", ".join(f"{k} {stayed[k] / kinds.count(k):.1%}" for k in ("clean", *JUNK))
        all_junk = (stayed.total() - stayed["clean"]) / (len(kinds) - kinds.count("clean"))
        print(f"seed {seed} keeps: {shares}; of all junk {all_junk:.1%}")


def training(text: str, folder: Path) -> None:
    """Besides the junk, a tenth of the clean documents come five more times, slightly changed."""
    rng, (good, rows) = random.Random(0), polluted(text, 0)
    repeated = [document for kind, document in rows if kind == "clean"][::10]
    documents = [document for _, document in rows]
    documents += [edited(document, 0.02, rng) for document in repeated * 5]
    raw, cleaned = write_documents(folder / "raw.jsonl", documents), folder / "cleaned.jsonl"
    (like := folder / "good.txt").write_text(good, encoding="utf-8")
    (test := folder / "test.txt").write_text(text[-len(text) // 10 :], encoding="utf-8")
    report = mlxgpt.data(raw, like=like, out=cleaned)
    print({key: value for key, value in report.items() if isinstance(value, int)})
    for path in (raw, cleaned):
        run = mlxgpt.train(path, out=folder / path.stem, **TRAINING).run
        print(f"{path.stem}: {mlxgpt.evaluate(run, test)['bits_per_byte']:.3f} bits per byte")


def main() -> None:
    benchmarks = {"copies": copies, "junk": filtering, "training": training}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("text", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        benchmarks[arguments.benchmark](arguments.text.read_text(encoding="utf-8"), Path(folder))


if __name__ == "__main__":
    main()
