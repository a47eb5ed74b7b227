"""Random models in the shapes of Gemma 3, LFM2, Qwen3.5 and SmolLM3, and what tuning them takes.

    python benchmarks/families.py write NAME FOLDER [--layers N]
    python benchmarks/families.py plan FOLDER [--lengths 128 512 1024] [--batch 2]
    python benchmarks/families.py padding SQUAD_NOTES SQUAD_QUESTIONS

`write` takes a name from SETTINGS in tests/published.py. Its tokenizer is SmolLM2's, with random
merges up to the model's vocabulary, so that it takes as much memory as a real one. `plan` runs two
steps of `mlxgpt finetune --lora 8` for each length, and compares the plan with the peak resident
size of that whole process. open_models.py takes these folders too.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from copy import deepcopy
from pathlib import Path

import mlxgpt  # first, so that MLX gets its BLAS

# isort: split
import mlx.core as mx

from mlxgpt.convert.hf_config import read_config
from mlxgpt.data.default import default_text
from mlxgpt.loading import load_tokenizer
from mlxgpt.model.build import assemble, new_model, weights_of
from mlxgpt.tokens.batches import example_batches, padded
from mlxgpt.tokens.foreign import ForeignTokenizer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from published import SETTINGS

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def tokenizer_of(size: int) -> ForeignTokenizer:
    smol, rng = load_tokenizer(SMOL), random.Random(0)
    definition = deepcopy(smol.definition)
    vocab, merges = definition["model"]["vocab"], smol.named_merges()
    known = [name for name in vocab if name.isalpha() and len(name) < 5]
    while len(vocab) < size:
        if "".join(pair := rng.choices(known, k=2)) not in vocab:
            vocab["".join(pair)] = len(vocab)
            merges.append(tuple(pair))
    definition["model"]["merges"] = merges
    return ForeignTokenizer(definition, smol.roles)


def write(given: argparse.Namespace) -> None:
    name, folder = given.names
    settings = deepcopy(SETTINGS[name])
    if given.layers:
        settings.get("text_config", settings)["num_hidden_layers"] = given.layers
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(settings))
        config = read_config(Path(scratch))
    weights = {
        name: mx.random.uniform(-0.02, 0.02, w.shape) if w.ndim == 2 else w
        for name, w in weights_of(new_model(config)).items()
    }
    model = mlxgpt.LanguageModel(assemble(config, weights), tokenizer_of(config.vocab_size))
    mlxgpt.export(model, folder)


def plan(given: argparse.Namespace) -> None:
    for length in given.lengths:
        with tempfile.TemporaryDirectory() as scratch:
            (text := Path(scratch, "text.txt")).write_text(
                default_text(print).read_text()[: 5 * length]
            )
            options = f"--lora 8 --steps 2 --held-out 0 --json --batch-size {given.batch}".split()
            options += ["--context", str(length), "--model", Path(given.names[0]).absolute()]
            command = [sys.executable, "-m", "mlxgpt", "finetune", text, *options]
            done = subprocess.run(command, cwd=scratch, capture_output=True, check=True)
        report = json.loads(done.stdout)
        planned, peak = report["forecast_memory"] / 1e9, report["peak_memory"] / 1e9
        print(f"{length}: plan {planned:.2f} GB, peak {peak:.2f} GB, {planned / peak - 1:+.0%}")


def padding(given: argparse.Namespace) -> None:
    """Each paragraph is a conversation, with a turn for each of the questions about it."""
    (notes, questions), chats = map(Path, given.names), {}
    for row in map(json.loads, questions.open()):
        paragraph = (notes / row["file"]).read_text().split("\n")[row["line"] - 1]
        turns = chats.setdefault(paragraph, [{"role": "system", "content": paragraph}])
        turns += [{"role": "user", "content": row["question"]}]
        turns += [{"role": "assistant", "content": row["answer"]}]
    template = mlxgpt.load(SMOL).template
    rows = [template.encode(turns, reply_next=False) for turns in chats.values()]
    for size in (4, 16):
        batch_at = example_batches(
            list(map(len, rows)), lambda ns: padded([rows[n] for n in ns], 8192, fill=-1), size, 0
        )
        batches = list(map(batch_at, range(len(rows) // size)))
        share = sum((batch < 0).sum() for batch in batches) / sum(batch.size for batch in batches)
        print(f"{len(rows):,} conversations in batches of {size}: {share:.1%} padding")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["write", "plan", "padding"])
    parser.add_argument("names", nargs="+")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--lengths", type=int, nargs="+", default=[128, 512, 1024])
    parser.add_argument("--batch", type=int, default=2)
    given = parser.parse_args()
    globals()[given.task](given)
