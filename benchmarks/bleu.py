"""Score a translator's BLEU with sacrebleu, on pairs that it was neither trained nor chosen on.

    python benchmarks/bleu.py ja-en-dev.tsv --model runs/translator-1

The settings are sacrebleu's defaults, and its signature is printed with the scores.
"""

import argparse
import time

from sacrebleu.metrics import BLEU

import mlxgpt
from mlxgpt.data.dataset import read_table
from mlxgpt.data.options import Reading
from mlxgpt.jobs.translation import TRANSLATIONS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", help="a table of sources and their reference translations")
    parser.add_argument("--model", help="a run or a checkpoint; by default, the newest run")
    parser.add_argument("--beam", type=int, nargs="+", default=[1, 4])
    arguments = parser.parse_args()

    model = mlxgpt.load(arguments.model)
    rows = read_table([arguments.pairs], Reading(), TRANSLATIONS, print).rows
    sources, references = ([row[side] for row in rows] for side in ("source", "target"))
    # `force` only silences a warning about references that are already split into words.
    bleu = BLEU(force=True)
    print(f"{model.source} on {len(sources):,} pairs")
    for beam in arguments.beam:
        started = time.perf_counter()
        found = mlxgpt.translate(model, sources, beam=beam)
        seconds = time.perf_counter() - started
        print(f"beam {beam}: {bleu.corpus_score(found, [references])} in {seconds:.1f} s")
    print(bleu.get_signature())


if __name__ == "__main__":
    main()
