"""Measure answers from notes.

    python benchmarks/notes.py search NOTES QUESTIONS
    python benchmarks/notes.py answers NOTES QUESTIONS MODEL [--sample 300]
    python benchmarks/notes.py size NOTES QUESTIONS [--megabytes 100] [--files 1000]

NOTES is a folder of articles with a paragraph on each line. QUESTIONS is JSON Lines with
`question`, `answer`, and the `file` and `line` of the paragraph.
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import starmap
from pathlib import Path
from types import SimpleNamespace

import mlxgpt
from mlxgpt.api.answers import f1_for, score_answers
from mlxgpt.data.examples import Row
from mlxgpt.messages import ignore
from mlxgpt.retrieval.passages import sentences_in


def search(args, rows):
    """How often the right paragraph is among the first passages."""
    notes, ranks = mlxgpt.Notes(args.notes), []
    for row in rows:
        found = [(Path(s["file"]).name, s["line"]) for s in notes.search(row["question"], 5)]
        place = row["file"], row["line"]
        ranks.append(found.index(place) if place in found else 5)
    print(
        len(rows),
        "questions:",
        {k: round(sum(r < k for r in ranks) / len(ranks), 4) for k in (1, 3, 5)},
    )


def answers(args, rows):
    """As `mlxgpt eval` asks: given the right paragraph, all articles, or only the others."""
    model, scratch = mlxgpt.load(args.model), Path(os.environ["XDG_CACHE_HOME"])

    def paragraph_of(number, row):
        lines = (args.notes / row["file"]).read_text().split("\n")
        (file := scratch / str(number) / row["file"]).parent.mkdir()
        file.write_text(f"{lines[0]}\n" + "\n" * (row["line"] - 2) + lines[row["line"] - 1])
        return mlxgpt.Notes(file)

    paragraphs = starmap(paragraph_of, enumerate(rows))
    asked = {json.loads(line)["file"] for line in args.questions.open()}
    others = [file for file in args.notes.iterdir() if file.name not in asked]
    notes = {
        "paragraph": SimpleNamespace(evidence=lambda *asked: next(paragraphs).evidence(*asked)),
        "retrieval": mlxgpt.Notes(args.notes),
        "withheld": mlxgpt.Notes(others),
    }
    questions = [Row("", 0, {name: str(cell) for name, cell in row.items()}) for row in rows]
    for part in args.parts:
        (scores, outcomes), turns = score_answers(model, questions, notes[part], ignore)
        error = statistics.stdev(map(f1_for, outcomes)) / len(rows) ** 0.5
        by_search = statistics.fmean(bool(turn.refusal) for turn in turns)
        print(part, scores | {"f1_error": error, "refused_by_search": by_search}, flush=True)


def size(args, rows):
    """On paragraphs of five random sentences of the articles, each with a word that is new."""
    rng, folder = random.Random(0), Path(os.environ["XDG_CACHE_HOME"]) / "text"
    texts = (file.read_text().replace("\n", " ") for file in sorted(args.notes.iterdir()))
    sentences = [sentence for text in texts for sentence in sentences_in(text)]
    folder.mkdir()
    for number in range(args.files):
        with (folder / f"{number}.txt").open("wb") as file:
            while file.tell() < args.megabytes * 1e6 / args.files:
                words = "".join(rng.choices(sentences, k=5))
                file.write(f"{rng.getrandbits(32):x} {words}\n\n".encode())
    for start in ("first", "second"):
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", "import mlxgpt, sys; mlxgpt.Notes(sys.argv[1])", folder],
            check=True,
        )
        print(f"{start} start, the whole process: {time.perf_counter() - began:.2f} s")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    stored = sum(file.stat().st_size for file in folder.parent.rglob("*.sqlite"))
    print(f"peak memory {peak / 1e6:.0f} MB, index {stored / 1e6:.0f} MB")
    notes, times = mlxgpt.Notes(folder), []
    for row in rows:
        began = time.perf_counter()
        notes.search(row["question"])
        times.append(1000 * (time.perf_counter() - began))
    usual, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    print(
        f"a search: median {usual:.1f} ms, 95th percentile {slow:.1f} ms, most {max(times):.1f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["search", "answers", "size"])
    parser.add_argument("notes", type=Path)
    parser.add_argument("questions", type=Path)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--sample", type=int, help="so many questions, drawn with seed 0")
    parser.add_argument("--parts", nargs="+", default=["paragraph", "retrieval", "withheld"])
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--files", type=int, default=1000)
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.questions.open()]
    rows = random.Random(0).sample(rows, args.sample) if args.sample else rows
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        {"search": search, "answers": answers, "size": size}[args.what](args, rows)


if __name__ == "__main__":
    main()
