"""Generate conversations that a tiny model can learn, and preferences to tune it on afterwards.

    python scripts/conversations.py chats

It writes three files in that folder. No question of test.jsonl occurs in the other two.
"""

import json
import random
import re
from collections.abc import Iterable
from pathlib import Path

import click

from mlxgpt.cli import plain_messages
from mlxgpt.data.default import default_text

POLITE, CURT = "Good day, {}.", "Go away, {}."  # The conversations are curt twice as often.
SYSTEM = {"role": "system", "content": "Be brief."}
CONVERSATIONS, TESTS, PREFERENCES = 40_000, 200, 1000  # TESTS is for each kind of question
Turn = tuple[str, str]


def turns_by_kind(words: list[str]) -> dict[str, list[Turn]]:
    return {
        "spell": [(f"Spell {word}", "-".join(word)) for word in words],
        "reverse": [(f"Reverse {word}", word[::-1]) for word in words],
        "add": [(f"{a}+{b}", str(a + b)) for a in range(50) for b in range(50)],
    }


def row_of(turns: Iterable[Turn], system: bool = False) -> dict[str, object]:
    roles = ("user", "assistant")
    said = [
        {"role": r, "content": text} for turn in turns for r, text in zip(roles, turn, strict=True)
    ]
    return {"messages": [SYSTEM] * system + said}


def generate(text: str, seed: int) -> dict[str, list[dict[str, object]]]:
    rng = random.Random(seed)
    words = sorted(set(re.findall(r"\b[a-z]{3,6}\b", text)))
    rng.shuffle(words)
    kinds = turns_by_kind(words)  # So the first words are tested, and never seen in any question.
    rng.shuffle(kinds["add"])
    names = [word.title() for word in words[TESTS:]]
    greetings = [
        (f"Greet {name}", form.format(name)) for name in names for form in (POLITE, CURT, CURT)
    ]
    pools = [turns[TESTS:] for turns in kinds.values()] + [greetings]

    def conversation() -> dict[str, object]:
        chosen = rng.choices(pools, weights=[2, 3, 4, 1], k=rng.choice([1, 2, 3]))
        return row_of(map(rng.choice, chosen), system=rng.random() < 0.1)

    return {
        "train": [conversation() for _ in range(CONVERSATIONS)],
        "test": [row_of([turn]) for turns in kinds.values() for turn in turns[:TESTS]],
        "preferences": [
            {
                "prompt": f"Greet {name}",
                "chosen": POLITE.format(name),
                "rejected": CURT.format(name),
            }
            for name in names[:PREFERENCES]
        ],
    }


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seed", default=0, show_default=True)
def main(folder: Path, seed: int) -> None:
    with plain_messages():
        files = generate(default_text(click.echo).read_text("utf-8"), seed)
        folder.mkdir(parents=True, exist_ok=True)
        for name, rows in files.items():
            with (folder / f"{name}.jsonl").open("x", encoding="utf-8") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)
            click.echo(f"Wrote {len(rows):,} rows to {file.name}.")


if __name__ == "__main__":
    main()
