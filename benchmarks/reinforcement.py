"""What reinforcement learning achieves, and its speed against TRL. It needs the `dev` extra.

    python benchmarks/reinforcement.py sums FOLDER
    python benchmarks/reinforcement.py sentiment FOLDER SST2_TRAIN.tsv SST2_DEV.tsv
    python benchmarks/reinforcement.py trl

`sums` trains a model until it adds some two-digit numbers, and gives it --minutes of `reinforce`,
or of more fine-tuning. `sentiment` learns a reward from SST-2 and steers distilgpt2 by it. Runs
that are in FOLDER already are used again. With --choosing, both report on data that is set apart
for choosing settings.
"""

import argparse
import csv
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import mlxgpt
from mlxgpt.data.default import default_text

POLICY, JUDGE = (
    "distilbert/distilgpt2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
)
BASE_STEPS = 230  # which leaves the model right about half of the time
OPENING_WORDS, REVIEW_TOKENS, SAMPLES = 3, 16, 300
GROUP, BATCH, STEPS = 8, 32, 6


def write(path: Path, rows: list[dict[str, str]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def once(function, *arguments, out: Path, **options) -> Path:
    if not out.exists():
        result = function(*arguments, out=out, **options)
        print(f"{out.name}: {result.step} steps, {result.initial_scores} → {result.scores}")
    return out


def sums(given: argparse.Namespace) -> None:
    folder, pairs = given.folder, [(a, b) for a in range(100) for b in range(a + 1)]
    random.Random(0).shuffle(pairs)  # a+b and b+a stay on one side
    parts = {"test": pairs[:500], "choosing": pairs[500:750], "train": pairs[750:]}
    files = {
        name: write(
            folder / f"sums-{number}.jsonl",
            [
                {"prompt": f"{a}+{b}", "completion": str(a + b)}
                for p in part
                for a, b in {p, p[::-1]}
            ],
        )
        for number, (name, part) in enumerate(parts.items())
    }
    sizes = {"preset": "modern", "vocab_size": 258, "context": 16, "layers": 2, "heads": 4}
    tiny = once(mlxgpt.train, default_text(print), out=folder / "tiny", steps=20, **sizes)
    tuning = {"optimizer": "muon", "learning_rate": 0.003, "dropout": 0, "batch_size": 32}
    tuning |= {"held_out": 0}
    base = once(
        mlxgpt.finetune, tiny, files["train"], out=folder / "base", steps=BASE_STEPS, **tuning
    )

    def accuracy(run: Path) -> float:
        return mlxgpt.evaluate(run, files["choosing" if given.choosing else "test"])["exact_match"]

    print(f"before: {accuracy(base):.1%}")
    for seed in given.seeds:
        how = {"minutes": given.minutes, "seed": seed, "held_out": 0}
        out = folder / f"reinforced-{given.name}{seed}"
        run = once(
            mlxgpt.reinforce, base, files["train"], reward="exact", out=out, **how | given.options
        )
        print(f"reinforced, seed {seed}: {accuracy(run):.1%}", flush=True)
    if not given.choosing:
        out = folder / "supervised"
        run = once(mlxgpt.finetune, base, files["train"], out=out, minutes=given.minutes, **tuning)
        print(f"fine-tuned further: {accuracy(run):.1%}")


def reviews_in(path: Path) -> list[tuple[str, bool]]:
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [(text.strip(), label == "1") for text, label in rows]


def openings(reviews: list[tuple[str, bool]]) -> list[str]:
    return list(dict.fromkeys(" ".join(text.split()[:OPENING_WORDS]) for text, _ in reviews))


def sentiment(given: argparse.Namespace) -> None:
    from transformers import pipeline

    folder, (train, dev) = given.folder, map(reviews_in, given.files)
    random.Random(0).shuffle(train)
    choosing, train = train[:SAMPLES], train[SAMPLES:]
    good, bad = ([text for text, positive in train if positive is side] for side in (True, False))
    # Each pair has a prompt of its own, so that any of them can be held out.
    rows = zip(openings(train), good, bad, strict=False)
    pairs = write(
        folder / "pairs.jsonl", [{"prompt": p, "chosen": c, "rejected": r} for p, c, r in rows]
    )
    how = {"reward_model": True, "minutes": given.minutes / 4, "held_out": 0.03}
    reward = once(mlxgpt.finetune, POLICY, pairs, out=folder / "reward", **how)

    asked = openings(choosing if given.choosing else dev)[:SAMPLES]
    unseen = [{"prompt": text} for text in openings(train) if text not in asked]
    how = {"minutes": 3 * given.minutes / 4, "max_tokens": REVIEW_TOKENS, "held_out": 0.01}
    prompts, out = write(folder / "prompts.jsonl", unseen), folder / f"steered-{given.name}"
    run = once(mlxgpt.reinforce, POLICY, prompts, reward=reward, out=out, **how | given.options)

    judge, reader = pipeline("sentiment-analysis", JUDGE), mlxgpt.load("openai-community/gpt2")
    for model in map(mlxgpt.load, (POLICY, run)):
        settings = {"max_tokens": REVIEW_TOKENS, "temperature": 1, "heal": False}
        configs = (model.sample_config(seed=seed, **settings) for seed in range(len(asked)))
        replies = model.engine().run(map(model.request, asked, configs))
        texts = [prompt + reply.text for prompt, reply in zip(asked, replies, strict=True)]
        positive = statistics.fmean(found["label"] == "POSITIVE" for found in judge(texts))
        starts = (len(reader.tokenizer.encode(prompt)) for prompt in asked)
        scores = zip(reader.score(texts), starts, strict=True)
        nats = -statistics.fmean(p for score, start in scores for p in score.log_probs[start:])
        print(f"{model.name}: {positive:.1%} positive, perplexity {math.exp(nats):.1f}")
        print(*(f"  {text!r}" for text in texts[:5]), sep="\n")


PROMPTS = [f"Review number {number} says that the film" for number in range(200)]


def our_steps() -> list[float]:
    times = []

    def on_event(event) -> None:
        if isinstance(event, mlxgpt.Stepped):
            times.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as out:
        sizes = {"group": GROUP, "batch_size": BATCH, "max_tokens": REVIEW_TOKENS, "held_out": 0}
        mlxgpt.reinforce(
            POLICY,
            texts=PROMPTS,
            reward=lambda prompt, reply: reply.count("e") / 10,
            steps=STEPS + 1,
            save_every=1000,  # Neither program saves or evaluates between the timed steps.
            eval_every=1000,
            out=Path(out) / "run",
            on_event=on_event,
            **sizes,
        )
    return times[:-1]  # A step is reported once the next has begun, so the last interval is short.


def their_steps() -> list[float]:
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    times = []

    class Timer(TrainerCallback):
        def on_step_end(self, *arguments, **named) -> None:
            times.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as out:
        config = GRPOConfig(
            out,
            num_generations=GROUP,
            per_device_train_batch_size=BATCH,
            max_completion_length=REVIEW_TOKENS,
            max_steps=STEPS,
            beta=0.05,
            bf16=False,
            use_cpu=True,
            gradient_checkpointing=False,
            disable_dropout=True,
            save_strategy="no",
            report_to="none",
        )
        GRPOTrainer(
            POLICY,
            lambda completions, **_: [text.count("e") / 10 for text in completions],
            config,
            Dataset.from_dict({"prompt": PROMPTS}),
            callbacks=[Timer()],
        ).train()
    return times


def trl(given: argparse.Namespace) -> None:
    def steps_a_minute(who: str) -> float:
        done = subprocess.run([sys.executable, __file__, who], stdout=subprocess.PIPE, check=True)
        times = json.loads(done.stdout.splitlines()[-1])
        return 60 / statistics.median(later - earlier for earlier, later in pairwise(times))

    for _ in range(given.rounds):
        ours, theirs = map(steps_a_minute, ("our_steps", "their_steps"))
        print(f"mlxgpt {ours:.1f}, TRL {theirs:.1f} steps a minute: {ours / theirs:.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["sums", "sentiment", "trl", "our_steps", "their_steps"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--minutes", type=float, help="5 for sums, and 20 for sentiment")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--rounds", type=int, default=3, help="against TRL")
    parser.add_argument("--choosing", action="store_true")
    parser.add_argument("--options", type=json.loads, default={}, help='such as {"kl": 0}')
    given = parser.parse_args()
    given.minutes = given.minutes or (5 if given.task == "sums" else 20)
    given.name = "".join(f"{name}={value}-" for name, value in given.options.items())
    if given.task.endswith("_steps"):
        print("\n" + json.dumps(globals()[given.task]()))
    else:
        globals()[given.task](given)
