"""Prefill, decoding and LoRA on an open model, against mlx-lm. It needs the `dev` extra.

    python benchmarks/open_models.py sample [BITS]
    python benchmarks/open_models.py lora [BITS]
    python benchmarks/open_models.py llama [BITS]
    python benchmarks/open_models.py merged RUN
    python benchmarks/open_models.py large FOLDER

`sample` and `lora` also take --model FOLDER, --batch, --context, --steps and --rounds.
In the first two, both programs get the same folder, in float32 or quantised, and the same BLAS.
They take turns, each in a process of its own, and the medians are printed. `llama` does
likewise for decoding from an empty context, against `llama-bench` on our GGUF export. `merged`
scores a run's export in transformers. `large` writes random 4-bit weights in Qwen3-1.7B's shape.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mlxgpt  # first, so that both programs get its BLAS

# isort: split
import mlx.core as mx
import numpy as np

from mlxgpt.backend.device import peak_memory
from mlxgpt.config import ModelConfig, SampleConfig
from mlxgpt.data.default import default_text
from mlxgpt.generation.engine import generate
from mlxgpt.generation.request import Request
from mlxgpt.loading import load_tokenizer, training_tokens
from mlxgpt.model.build import assemble, new_model, weights_of

MODEL = "HuggingFaceTB/SmolLM2-135M"
PROMPT, NEW = 512, 64  # tokens
RANK = 8
parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("words", nargs="*", default=["sample"])
parser.add_argument("--model", type=Path)
for option, default in {"batch": 4, "context": 256, "steps": 4, "rounds": 3}.items():
    parser.add_argument(f"--{option}", type=int, default=default)
GIVEN = parser.parse_args()
BATCH, CONTEXT, STEPS, ROUNDS = GIVEN.batch, GIVEN.context, GIVEN.steps, GIVEN.rounds


def speeds_of(tokens) -> dict[str, float]:
    """`tokens(prompt, count)` yields new tokens. The first call warms it up."""
    prompt = np.random.default_rng(0).integers(100, 40_000, PROMPT).tolist()
    list(tokens(prompt, 3))
    times = [time.perf_counter(), *(time.perf_counter() for _ in tokens(prompt, NEW))]
    return {"prefill": PROMPT / (times[1] - times[0]), "decode": (NEW - 1) / (times[-1] - times[1])}


def our_sample(folder: str) -> dict[str, float]:
    model = mlxgpt.load(folder).gpt
    return speeds_of(lambda ids, count: generate(model, ids, SampleConfig(count, temperature=0)))


def their_sample(folder: str) -> dict[str, float]:
    from mlx_lm import load
    from mlx_lm.generate import generate_step

    model = load(folder)[0].apply(in_float32)
    return speeds_of(lambda ids, count: generate_step(mx.array(ids), model, max_tokens=count))


def in_float32(array: mx.array) -> mx.array:
    """A quantised folder has its scales in float16, in which a CPU is slow."""
    return array if array.dtype == mx.uint32 else array.astype(mx.float32)


def our_lora(folder: str) -> dict[str, float]:
    class Timed(Exception):
        pass

    times = []

    def on_event(event) -> None:
        if isinstance(event, mlxgpt.Stepped):
            times.append(time.perf_counter())
            if len(times) > STEPS:
                raise Timed

    options = {"lora": RANK, "batch_size": BATCH, "context": CONTEXT, "held_out": 0, "steps": 1000}
    with tempfile.TemporaryDirectory() as out:
        try:
            mlxgpt.finetune(folder, default_text(print), out=out, on_event=on_event, **options)
        except Timed:
            return {"train": BATCH * CONTEXT / statistics.median(np.diff(times[: STEPS + 1]))}


def their_lora(folder: str) -> dict[str, float]:
    """What `mlx_lm.lora --num-layers -1` runs, on rows of the same length."""
    from mlx.optimizers import AdamW
    from mlx_lm import load
    from mlx_lm.tuner.callbacks import TrainingCallback
    from mlx_lm.tuner.trainer import TrainingArgs, train
    from mlx_lm.tuner.utils import linear_to_lora_layers

    model, speeds = load(folder)[0].apply(in_float32), []
    model.freeze()
    linear_to_lora_layers(model, len(model.layers), {"rank": RANK, "dropout": 0.0, "scale": 4.0})
    rows = np.random.default_rng(0).integers(100, 40_000, (64, CONTEXT + 1)).tolist()
    callback = TrainingCallback()
    callback.on_train_loss_report = lambda report: speeds.append(report["iterations_per_second"])
    with tempfile.TemporaryDirectory() as out:
        sizes = {"batch_size": BATCH, "iters": STEPS + 1, "max_seq_length": CONTEXT + 1}
        arguments = TrainingArgs(**sizes, steps_per_report=1, adapter_file=f"{out}/a.safetensors")
        data = [(row, 0) for row in rows]
        train(model, AdamW(4e-4), data, None, arguments, training_callback=callback)
    return {"train": BATCH * CONTEXT * statistics.median(speeds[1:])}


def measured(function: str, folder: Path) -> dict[str, float]:
    command = [sys.executable, __file__, function, str(folder)]
    command += [f"--batch={BATCH}", f"--context={CONTEXT}", f"--steps={STEPS}"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def compare(task: str, bits: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = GIVEN.model or mlxgpt.export(MODEL, Path(scratch) / "model", bits=bits)
        rounds = [
            [measured(f"{who}_{task}", folder) for who in ("our", "their")] for _ in range(ROUNDS)
        ]
    for name in rounds[0][0]:
        ours, theirs = (statistics.median(r[who][name] for r in rounds) for who in (0, 1))
        unit = "GB" if name == "memory" else "tokens/s"
        print(f"{name}: mlxgpt {ours:,.2f}, mlx-lm {theirs:,.2f} {unit}; {ours / theirs:.2f}×")


def our_decoding(folder: str) -> dict[str, float]:
    """As llama-bench: after a warm-up, the time for so many tokens from a new, empty cache."""
    engine = mlxgpt.load(folder).engine()
    for first in (1, 2):  # which differ, so that no prefix is shared
        started = time.perf_counter()
        engine.finish([Request([first], SampleConfig(NEW, temperature=0))])
    return {"decode": NEW / (time.perf_counter() - started)}


def against_llama(bits: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, file = (
            mlxgpt.export(MODEL + "-Instruct", Path(scratch) / name, bits=bits)
            for name in ("model", "model.gguf")
        )
        command = ["llama-bench", "-m", file, "-t", "2", "-p", "0", "-n", str(NEW), "-r", "1"]
        rounds = []
        for _ in range(5):
            theirs = subprocess.run([*command, "-o", "json"], capture_output=True, check=True)
            ours = measured("our_decoding", folder)["decode"]
            rounds.append((ours, json.loads(theirs.stdout)[0]["avg_ts"]))
    ours, theirs = (statistics.median(column) for column in zip(*rounds, strict=True))
    low, _, middle, _, high = sorted(ours / theirs for ours, theirs in rounds)
    print(f"{bits} bits: mlxgpt {ours:.1f}, llama.cpp {theirs:.1f} tokens/s", end="; ")
    print(f"{middle:.2f}× ({low:.2f} to {high:.2f})")


def merged(run: str) -> None:
    """The held-out loss, in the windows that `mlxgpt eval` reads."""
    import torch
    from transformers import AutoModelForCausalLM

    ours = mlxgpt.load(run)
    ids = torch.tensor([ours.start, *training_tokens(ours).held_out.tolist()])
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        theirs = AutoModelForCausalLM.from_pretrained(mlxgpt.export(ours, Path(scratch) / "merged"))
        windows = zip(ids[:-1].split(ours.context), ids[1:].split(ours.context), strict=True)
        loss = torch.nn.CrossEntropyLoss(reduction="sum")
        nats = sum(
            float(loss(theirs(inputs[None]).logits[0], targets)) for inputs, targets in windows
        )
    print(f"transformers: loss {nats / (len(ids) - 1):.6f}")


def large(folder: str) -> None:
    sizes = {"vocab_size": 151_936, "context": 40_960, "width": 2048, "layers": 28, "heads": 16}
    config = ModelConfig("modern", **sizes, mlp_width=6144, kv_heads=8, bits=4)
    random = {
        n: mx.random.uniform(-0.02, 0.02, w.shape) if w.ndim == 2 else w
        for n, w in weights_of(new_model(config)).items()
    }
    network = assemble(config, random)
    mlxgpt.export(mlxgpt.LanguageModel(network, load_tokenizer(MODEL)), folder, bits=4)


if __name__ == "__main__":
    task, *rest = GIVEN.words
    if task in ("sample", "lora"):
        compare(task, int(rest[0]) if rest else 32)
    elif task == "llama":
        against_llama(int(rest[0]) if rest else 32)
    elif task in ("merged", "large"):
        globals()[task](*rest)
    else:
        print(json.dumps(globals()[task](rest[0]) | {"memory": peak_memory() / 1e9}))
