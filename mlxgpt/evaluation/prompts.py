"""A task's questions as ids: as a text to continue, or as turns of a conversation."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from mlxgpt.data.conversations import Message
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.likelihood import IdTuple
from mlxgpt.evaluation.tasks import GAP, Question, Wording
from mlxgpt.messages import Caution, Notify, counted
from mlxgpt.tokens.chat_template import ChatTemplate
from mlxgpt.tokens.conversations import reply_to
from mlxgpt.tokens.foreign import continuing, opening_ids
from tokenizer import Tokenizer


class Prompts(Protocol):
    def written(self, question: Question) -> tuple[str, str]:
        """The whole prompt, and the right answer as it follows on."""

    def encoded(self, question: Question, dropped: int) -> list[tuple[list[int], list[int]]]:
        """The prompt and the answer of each choice, without the first `dropped` shots."""


class TextPrompts:
    def __init__(self, tokenizer: Tokenizer, wording: Wording, shots: Sequence[Question]) -> None:
        self.tokenizer, self.wording, self.shots = tokenizer, wording, shots

    def written(self, question: Question) -> tuple[str, str]:
        prompt, answer = self.wording.ask(question, question.answer)
        return self.wording.opening(self.shots) + prompt, answer

    def encoded(self, question: Question, dropped: int) -> list[tuple[list[int], list[int]]]:
        opening, encode = (
            self.wording.opening(self.shots[dropped:]),
            continuing(self.tokenizer).encode,
        )
        asked = (self.wording.ask(question, choice) for choice in question.choices)
        return [(opening_ids(self.tokenizer, opening + p), encode(answer)) for p, answer in asked]


class ChatPrompts:
    """As in lm-evaluation-harness: the description is the system message, and a shot two turns."""

    def __init__(self, template: ChatTemplate, wording: Wording, shots: Sequence[Question]) -> None:
        self.template, self.wording, self.shots = template, wording, shots
        self.has_system = False
        with suppress(MlxgptError):
            probe = [said("system", wording.description), said("user", "")]
            self.has_system = wording.description in template.render(probe, True)

    def messages(self, question: Question, dropped: int) -> list[Message]:
        turns = []
        for shot in self.shots[dropped:]:
            turns += [said("user", self.wording.put(shot)), said("assistant", shot.answer)]
        first, *rest = [*turns, said("user", self.wording.put(question))]
        if not (description := self.wording.description):
            return [first, *rest]
        if self.has_system:
            return [said("system", description), first, *rest]
        return [said("user", description + GAP + first["content"]), *rest]

    def written(self, question: Question) -> tuple[str, str]:
        return self.template.render(self.messages(question, 0), True), question.answer

    def encoded(self, question: Question, dropped: int) -> list[tuple[list[int], list[int]]]:
        """The token that ends the turn is not part of an answer."""
        messages, stop = self.messages(question, dropped), None
        if self.template.end_of_turn is not None:
            stop = -1
        replies = (
            reply_to(messages, said("assistant", c), self.template) for c in question.choices
        )
        return [(ids[:start], ids[start:stop]) for ids, start in replies]


def said(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def requests_for(
    prompts: Prompts,
    questions: Sequence[Question],
    shots: int,
    prefix: list[int],
    context: int,
    note: Notify,
) -> list[tuple[IdTuple, IdTuple]]:
    """The ids of a prompt and an answer, for every choice of every question.

    A prompt that is too long loses whole shots first, and then its start, but never its `prefix`.
    """
    requests, fewer, cut = [], 0, 0
    for question in questions:
        for dropped in range(shots + 1):
            asked = prompts.encoded(question, dropped)
            # The same for all choices, so that each is judged on the same evidence.
            room = context + 1 - max(len(answer) for _, answer in asked)
            if fits := max(len(prompt) for prompt, _ in asked) <= room:
                break
        if room <= len(prefix):
            raise question.row.error(
                f"an answer is longer than the model's context of {context:,} tokens. Shorten it."
            )
        fewer, cut = fewer + (dropped > 0), cut + (not fits)
        for prompt, answer in asked:
            kept = prompt if len(prompt) <= room else prefix + prompt[len(prefix) - room :]
            requests.append((tuple(kept), tuple(answer)))
    fit = f"to fit a context of {context:,}"
    if fewer:
        note(
            Caution(
                f"Gave {counted(fewer, 'question')} fewer than {counted(shots, 'shot')}, {fit}."
            )
        )
    if cut:
        note(Caution(f"Cut the start off {counted(cut, 'prompt')}, {fit}."))
    return requests
