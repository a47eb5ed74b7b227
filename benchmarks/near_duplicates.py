"""The time and memory of `mlxgpt data` on generated text, against datasketch's MinHash LSH.

    python benchmarks/near_duplicates.py TEXT [--megabytes 20 200] [--rounds 3]

Documents of about 2 kB are drawn from TEXT's words, and one in twenty is a copy with 1% of its
characters changed. datasketch gets 128 permutations too, both cores, and shingles of five words,
of which there are a fifth as many. It only lists candidates, and confirms none.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from multiprocessing import Pool
from pathlib import Path

from pollution import edited


def generate(path: Path, words: list[str], megabytes: int) -> int:
    """Return the number of copies."""
    rng, size, copies = random.Random(0), 0, 0
    with path.open("w", encoding="utf-8") as file:
        while size < megabytes * 1e6:
            text = " ".join(rng.choices(words, k=rng.randrange(100, 650)))
            copied = rng.random() < 1 / 19
            for document in [text, edited(text, 0.01, rng)] if copied else [text]:
                size += file.write(json.dumps({"text": document}) + "\n")
            copies += copied
    return copies


def sketches(lines: list[str]) -> list[object]:
    from datasketch import LeanMinHash, MinHash

    def shingles(line: str) -> list[bytes]:
        words = json.loads(line)["text"].lower().encode().split()
        return [b" ".join(words[n : n + 5]) for n in range(len(words) - 4)]

    return list(map(LeanMinHash, MinHash.generator(map(shingles, lines), num_perm=128)))


def with_datasketch(path: Path) -> None:
    from datasketch import MinHashLSH

    index, found, number = MinHashLSH(threshold=0.5, num_perm=128), 0, 0
    with path.open(encoding="utf-8") as file, Pool(2) as pool:
        for batch in pool.imap(sketches, iter(lambda: file.readlines(1 << 20), [])):
            for sketch in batch:
                if index.query(sketch):
                    found += 1
                else:
                    index.insert(number := number + 1, sketch)
    print(json.dumps({"near_duplicates": found}))


def timed(*command: object) -> tuple[float, float, int]:
    """Seconds, the largest process's megabytes, and the copies that it found."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as out:
        words = [sys.executable, *map(str, command)]
        _, status, usage = os.wait4(
            subprocess.Popen(words, stdout=out, stderr=subprocess.DEVNULL).pid, 0
        )
        seconds = time.perf_counter() - started
        if status:
            sys.exit(f"{words} failed.")
        out.seek(0)
        peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return seconds, peak, json.load(out)["near_duplicates"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--datasketch", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.datasketch:
        return with_datasketch(arguments.text)
    words = arguments.text.read_text(encoding="utf-8").split()
    for megabytes in arguments.megabytes:
        with tempfile.TemporaryDirectory() as folder:
            copies = generate(path := Path(folder) / "text.jsonl", words, megabytes)
            commands = {
                "mlxgpt": ("-m", "mlxgpt", "data", path, "--json"),
                "datasketch": (__file__, path, "--datasketch"),
            }
            rounds = [[timed(*c) for c in commands.values()] for _ in range(arguments.rounds)]
        for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
            seconds, peaks, found = zip(*results, strict=True)
            took = f"{statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
            counts = f"{found[0]:,} found of {copies:,} planted"
            print(f"{megabytes} MB, {name}: {took}, {max(peaks):.0f} MB, {counts}")


if __name__ == "__main__":
    main()
