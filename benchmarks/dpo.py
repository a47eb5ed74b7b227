"""What DPO does to a model that answers well: with `finetune`'s defaults, and as plain DPO.

    python benchmarks/dpo.py greetings runs/helper chats
    python benchmarks/dpo.py sums HuggingFaceTB/SmolLM2-135M-Instruct

docs/chat.md makes runs/helper and chats. Each model is scored at its last step, on questions that
no preference has.
"""

import json
import random
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlxgpt

RECIPES = {"defaults": {}, "plain DPO": {"lm_weight": 0.0, "beta": 0.1}}
PREFERENCES, TESTS = 150, 100  # of sums
SEED = 1


def compare(
    model: str, preferences: Path, accuracy: Callable[[str | Path], float], **options: Any
) -> None:
    print(f"before: accuracy {accuracy(model):.1%}", flush=True)
    for name, recipe in RECIPES.items():
        with tempfile.TemporaryDirectory() as folder:
            run = Path(folder, "run")
            result = mlxgpt.finetune(model, preferences, out=run, seed=SEED, **options, **recipe)
            changes = (
                f"{score} {result.initial_scores[score]:.3f} to {result.scores[score]:.3f}"
                for score in ("chosen_log_prob", "ranked_right", "loss")
            )
            found = accuracy(run / "checkpoints" / f"step-{result.step}")
            print(f"{name}, {result.step} steps: accuracy {found:.1%}", *changes, sep="; ")
            print(f"  its best checkpoint is {result.best_checkpoint.name}", flush=True)


def greetings(model: str, folder: str) -> None:
    """The preferences are for polite greetings, and the test is of spelling and sums."""

    def accuracy(tuned: str | Path) -> float:
        return mlxgpt.evaluate(tuned, Path(folder, "test.jsonl"))["exact_match"]

    compare(model, Path(folder, "preferences.jsonl"), accuracy)


def sums(model: str) -> None:
    """A sum is preferred to one that is off by one. A reply's last number is its answer."""
    rng = random.Random(SEED)
    terms = rng.sample([(a, b) for a in range(10, 60) for b in range(1, 10)], PREFERENCES + TESTS)

    def asked(a: int, b: int) -> list[dict[str, str]]:
        # A short system message keeps the template from writing its long one.
        said = {"system": "Be brief.", "user": f"What is {a}+{b}?"}
        return [{"role": role, "content": content} for role, content in said.items()]

    def reply(a: int, b: int, error: int = 0) -> str:
        return f"{a} + {b} = {a + b + error}."

    def accuracy(tuned: str | Path) -> float:
        rows = [
            {"messages": [*asked(a, b), {"role": "assistant", "content": reply(a, b)}]}
            for a, b in terms[:TESTS]
        ]
        examples = mlxgpt.evaluate(tuned, texts=rows, each=True)["examples"]
        print("  such as", [example["got"] for example in examples[:3]])
        last_numbers = (re.findall(r"\d+", example["got"])[-1:] for example in examples)
        right = map(list.__eq__, last_numbers, ([str(a + b)] for a, b in terms))
        return sum(right) / TESTS

    rows = (
        {"prompt": asked(a, b), "chosen": reply(a, b), "rejected": reply(a, b, rng.choice([-1, 1]))}
        for a, b in terms[TESTS:]
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "preferences.jsonl")
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        compare(model, path, accuracy, lora=8, batch_size=4, context=36)


if __name__ == "__main__":
    task, *rest = sys.argv[1:]
    {"greetings": greetings, "sums": sums}[task](*rest)
