"""What conversations and preferences teach a tiny model, and what keeping a chat's cache saves.

    python benchmarks/chat.py exact MODEL chats/test.jsonl
    python benchmarks/chat.py polite MODEL chats/test.jsonl
    python benchmarks/chat.py cache HuggingFaceTB/SmolLM2-135M-Instruct

scripts/conversations.py writes chats/test.jsonl.
"""

import json
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import mlxgpt

COUNTRIES = [
    "France",
    "Japan",
    "Peru",
    "Kenya",
    "Norway",
    "India",
    "Canada",
    "Egypt",
    "Chile",
    "Vietnam",
]


def questions_in(path: str) -> list[list[str]]:
    rows = map(json.loads, Path(path).read_text("utf-8").splitlines())
    return [[message["content"] for message in row["messages"]] for row in rows]


def exact(model: mlxgpt.LanguageModel, path: str) -> None:
    """A greedy reply counts only if it is the answer and then ends."""
    right = defaultdict(list)
    for question, answer in questions_in(path):
        reply = mlxgpt.chat(model).send(question, temperature=0, max_tokens=30)
        for kind in (question.split()[0] if " " in question else "Add", "All"):
            right[kind].append(reply == answer)
    for kind, found in right.items():
        print(f"{kind}: {sum(found)} of {len(found)}, {statistics.fmean(found):.1%}")


def polite(model: mlxgpt.LanguageModel, path: str) -> None:
    """Greetings at temperature 1, for names that neither kind of training has seen."""
    names = [q.split()[1].title() for q, _ in questions_in(path) if q.startswith("Spell")]
    replies = [
        mlxgpt.chat(model).send(f"Greet {name}", temperature=1, seed=n, max_tokens=30)
        for n, name in enumerate(names)
    ]
    for form in ("Good day, {}.", "Go away, {}."):
        print(f"{form} {sum(map(str.__eq__, replies, map(form.format, names)))} of {len(names)}")


def cache(model: mlxgpt.LanguageModel) -> None:
    """Seconds to the first piece of turn 10, with the cache and in a new chat, three times."""

    def first_piece(chat: mlxgpt.Chat, text: str) -> float:
        started, pieces = time.perf_counter(), chat.stream(text, temperature=0, max_tokens=1)
        next(pieces)
        return time.perf_counter() - started

    *asked, last = (f"Tell me about the capital of {country}." for country in COUNTRIES)
    for _ in range(3):
        kept, fresh = mlxgpt.chat(model), mlxgpt.chat(model)
        for text in asked:
            kept.send(text, temperature=0, max_tokens=24)
        fresh.messages = list(kept.messages)
        tokens = len(model.template.encode(kept.messages))
        short, long = first_piece(kept, last), first_piece(fresh, last)
        print(f"After {tokens} tokens: {short:.2f} s against {long:.2f} s, {long / short:.1f}×")


if __name__ == "__main__":
    task, name, *rest = sys.argv[1:]
    {"exact": exact, "polite": polite, "cache": cache}[task](mlxgpt.load(name), *rest)
