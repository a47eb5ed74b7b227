"""Turn the rows of a task into questions, and set each one out as a prompt with solved examples."""

import json
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase

from mlxgpt.data.collector import Wanted
from mlxgpt.data.examples import Kind, Row, Table
from mlxgpt.errors import MlxgptError
from mlxgpt.tokens.batches import in_random_order
from mlxgpt.tokens.labels import label_names, label_numbers, plain_label

TASKS = Wanted((Kind.LABEL, Kind.CHOICE, Kind.COMPLETION, Kind.TEXT), Kind.LABEL, prose=False)
PLACE = "{text}"  # where a template takes the question
GAP = "\n\n"  # after the description, and after each solved example


@dataclass(frozen=True)
class Question:
    row: Row
    text: str
    choices: tuple[str, ...]  # just one, if the answer has to be written and not chosen
    right: int = 0

    @property
    def answer(self) -> str:
        return self.choices[self.right]


def questions_in(table: Table, words: Mapping[str, str]) -> list[Question]:
    """`words` say how to write each label of a task that has labels and no choices."""
    rows, labelled = table.rows, table.kind is Kind.LABEL
    if words and not labelled:
        raise MlxgptError(
            "--label is for a task of texts and labels, without choices. Leave it out."
        )
    if labelled:
        words = words or {name: name for name in label_names(rows)}
        choices = tuple(words.values())
        if len(set(choices)) < max(len(choices), 2) or not all(map(str.strip, choices)):
            raise MlxgptError("Give --label for two labels or more, each with words of its own.")
        numbers = zip(rows, label_numbers(rows, list(words)), strict=True)
        return [Question(row, row.prompt, choices, number) for row, number in numbers]
    if table.kind is Kind.CHOICE:
        numbers = zip(rows, right_choices(rows), strict=True)
        return [
            Question(row, row.prompt, tuple(json.loads(row["choices"])), n) for row, n in numbers
        ]
    if table.kind is Kind.TEXT:
        return list(map(last_word, rows))
    return [Question(row, row.prompt, (row["completion"],)) for row in rows]


def last_word(row: Row) -> Question:
    start, space, word = row["text"].rstrip().rpartition(" ")
    if not start.strip():
        raise row.error(
            "this text has no space before a last word. Split it yourself, into columns named "
            "prompt and completion."
        )
    return Question(row, start, (space + word,))


def right_choices(rows: Sequence[Row]) -> list[int]:
    """An answer is a choice's text, its number from 0, or its letter: one way for all rows."""

    def readings(row: Row) -> list[int | None]:
        answer, choices = plain_label(row["label"]), json.loads(row["choices"])
        if len(choices) < 2:
            raise row.error("there is nothing to choose between. Give two choices or more.")
        texts = list(map(plain_label, choices))
        ways = (texts, list(map(str, range(len(texts)))), list(ascii_lowercase[: len(texts)]))
        found = [names.index(answer) if answer in names else None for names in ways]
        if row["label"] in choices:  # Choices may differ in letter case alone.
            found[0] = choices.index(row["label"])
        return found

    numbers = min(zip(*map(readings, rows), strict=True), key=lambda way: way.count(None))
    if None in numbers:
        row = rows[numbers.index(None)]
        raise row.error(
            f"{row['label'][:50]!r} names none of the choices. In every row alike, give the right "
            "choice's text, its letter, or its number counting from 0."
        )
    return list(numbers)


def draw_shots(questions: Sequence[Question], count: int, seed: int) -> list[Question]:
    """Random questions whose answers are as evenly mixed as can be, since a model copies a bias."""
    shuffled = [questions[number] for number in in_random_order(len(questions), f"{seed} shots")]
    seen: Counter[str] = Counter()
    turns = []
    for place, question in enumerate(shuffled):
        turns.append((seen[question.answer], place))
        seen[question.answer] += 1
    return [shuffled[place] for place in sorted(place for _, place in sorted(turns)[:count])]


@dataclass(frozen=True)
class Wording:
    description: str = ""
    template: str = PLACE
    prompt_end: str = ""  # what a model that was fine-tuned on pairs expects after a prompt

    def __post_init__(self) -> None:
        if PLACE not in self.template:
            raise MlxgptError(f"The template has no {PLACE}. Put that where the question goes.")

    def opening(self, shots: Sequence[Question]) -> str:
        """What stands before every question."""
        solved = ["".join(self.ask(shot, shot.answer)) for shot in shots]
        return "".join(part + GAP for part in [self.description, *solved] if part)

    def put(self, question: Question) -> str:
        return self.template.replace(PLACE, question.text)

    def ask(self, question: Question, answer: str) -> tuple[str, str]:
        """The prompt, and the answer as it follows on."""
        prompt = self.put(question) + self.prompt_end
        if self.prompt_end or answer[0].isspace():
            return prompt, answer
        # A token begins with its space, so a prompt that ends in one would be strange to a model.
        bare = prompt.rstrip(" ")
        spaced = bare != prompt or not (prompt[-1].isspace() or is_wide(prompt[-1]))
        return bare, f" {answer}" if spaced else answer


def runs_on(answer: str, following: str) -> bool:
    """Whether what follows makes the answer's last word or number another, as 12 is not 1."""
    return all(c.isalnum() and not is_wide(c) for c in (answer[-1], following[:1]))


def is_wide(character: str) -> bool:
    """Japanese and Chinese put no spaces between words."""
    return unicodedata.east_asian_width(character) in ("W", "F")
