"""Time and peak memory of turning 20 MB and 200 MB of varied text into tokens.

    python benchmarks/large_text.py [MEGABYTES...] [--split none|gpt2] [--vocab-size N]

The text is generated: Latin, Cyrillic and unspaced Japanese sentences and numbers, from
400,000 words with Zipf's frequencies, so that no cache of words can hold it all. Each size runs
in a fresh process. Memory is the resident size of that process and its workers, summed, and
sampled ten times a second.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mlxgpt.data.dataset import read_corpus
from mlxgpt.data.split import split_dataset
from mlxgpt.evaluation.baseline import xz_bits_per_byte
from mlxgpt.evaluation.copying import longest_copy
from mlxgpt.tokens.prepare import TokenizerPlan, prepare_tokens

# Letters, what stands between words, what ends a sentence, and the share of paragraphs.
SCRIPTS = [
    ("etaoinshrdlcumwfgypbvkjxqz", " ", ". ", 0.7),
    ("оеаинтсрвлкмдпуяыьгзбчйхжшюцщэф", " ", "! ", 0.1),
    ("のにはをたがでてとしれさるいうかっなも日本人大年一国中猫見言出行時分上", "", "。", 0.15),
    ("0123456789", ", ", ";\n", 0.05),
]
WORDS_PER_SCRIPT = 100_000


def zipf(rng: np.random.Generator, choices: int, size: int) -> list[int]:
    """Ranks whose frequency falls as 1 / rank."""
    return ((choices + 1) ** rng.random(size) - 1).astype(int).tolist()


def write_text(path: Path, megabytes: float) -> None:
    rng = np.random.default_rng(0)
    lexicons = []
    for letters, *_ in SCRIPTS:
        stream = "".join(letters[rank] for rank in zipf(rng, len(letters), 12 * WORDS_PER_SCRIPT))
        lengths = [2 + n.bit_length() // 3 + n % 3 for n in range(WORDS_PER_SCRIPT)]
        lexicons.append([stream[12 * n : 12 * n + length] for n, length in enumerate(lengths)])
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            script = rng.choice(len(SCRIPTS), p=[share for *_, share in SCRIPTS])
            _, space, stop, _ = SCRIPTS[script]
            words = [lexicons[script][rank] for rank in zipf(rng, WORDS_PER_SCRIPT, 300)]
            length = rng.integers(5, 25)
            sentences = (space.join(words[at : at + length]) for at in range(0, 300, length))
            file.write((stop.join(map(str.capitalize, sentences)) + "\n\n").encode())


def measure(path: Path, plan: TokenizerPlan) -> dict[str, float]:
    """Seconds for each stage."""
    seconds, last = {}, time.perf_counter()

    def lap(stage: str) -> None:
        nonlocal last
        seconds[stage], last = time.perf_counter() - last, time.perf_counter()

    def progress(done: int, total: int) -> None:
        if not done:
            lap("learn")

    corpus = read_corpus([path])
    lap("read")
    split = [split_dataset(corpus, 0.1, spread=len(corpus) > 1)]
    lap("split")
    tokens = prepare_tokens(corpus, path.with_name("first"), plan, split=split, progress=progress)
    lap("encode")
    prepare_tokens(
        corpus, path.with_name("second"), plan, split=split, reuse=[path.with_name("first")]
    )
    lap("reuse")
    xz_bits_per_byte(tokens)
    lap("xz")
    longest_copy(tokens.tokenizer.decode(tokens.held_out[:500].tolist()), tokens)
    lap("copy")
    return seconds


def resident_megabytes(parent: int) -> float:
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
    rows = [[int(cell) for cell in line.split()] for line in table.splitlines()]
    return sum(size for pid, ppid, size in rows if parent in (pid, ppid)) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("megabytes", nargs="*", type=float, default=[20, 200])
    parser.add_argument("--split", choices=["none", "gpt2"], default="gpt2")
    parser.add_argument("--vocab-size", type=int, default=2048)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        plan = TokenizerPlan(options.vocab_size, options.split, end_of_text=True)
        print(json.dumps(measure(options.measure, plan)))
        return

    print(f"split {options.split}, vocabulary {options.vocab_size:,}, {os.cpu_count()} cores")
    for megabytes in options.megabytes:
        with tempfile.TemporaryDirectory() as folder:
            write_text(path := Path(folder) / "text.txt", megabytes)
            command = [sys.executable, __file__, *sys.argv[1:], "--measure", str(path)]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
                peak = 0.0
                while child.poll() is None:
                    peak = max(peak, resident_megabytes(child.pid))
                    time.sleep(0.1)
                if child.returncode:
                    sys.exit(child.returncode)
                seconds = json.load(child.stdout)
        stages = ", ".join(f"{stage} {value:.1f} s" for stage, value in seconds.items())
        print(f"{megabytes:g} MB: {stages}; peak memory {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
