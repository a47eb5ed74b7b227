"""One turn of a chat with notes: from the messages so far to those that the model is given."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlxgpt.data.conversations import Message
from mlxgpt.details import ModelDetails
from mlxgpt.errors import MlxgptError
from mlxgpt.retrieval.notes import Evidence, IndexedNotes
from mlxgpt.retrieval.prompt import (
    FOR_ANY_MODEL,
    Sentence,
    as_many_as_fit,
    example_turns,
    not_in_notes,
    ranked_sentences,
    system_messages,
    with_notes,
)
from mlxgpt.tokens.chat_template import ChatTemplate

EARLIER_TURNS = 3  # that the model sees before a follow-up


class Turn(NamedTuple):
    messages: list[Message]
    evidence: Evidence
    sentences: list[Sentence]  # those that the messages have
    refusal: str  # the reply, if the search alone shows that the notes do not hold the answer


def turn_with_notes(
    notes: IndexedNotes,
    messages: Sequence[Message],
    template: ChatTemplate,
    details: ModelDetails,
    fits: Callable[[list[Message]], bool],
) -> Turn:
    """The user's last message gains the passages, as far as `fits` allows.

    Earlier turns distract a small model, so they are kept only before a follow-up. What comes after
    the question, such as a tool's result, always is.
    """
    if not (asked := [at for at, message in enumerate(messages) if message["role"] == "user"]):
        raise MlxgptError("There is no question to search the notes for. Add a user's message.")
    *earlier, question = (messages[at]["content"] for at in asked)
    evidence, prompt = notes.evidence(question, earlier), details.notes_prompt or FOR_ANY_MODEL
    system = [message for message in messages[: asked[0]] if message["role"] == "system"]
    instruction = [] if system else system_messages(template, prompt)
    if details.notes_prompt:  # A reader has never done without it.
        system, instruction = system + instruction, []
    after = messages[asked[-1] + 1 :]

    def with_sentences(sentences: list[Sentence], before: Sequence[Message] = ()) -> list[Message]:
        return [*system, *before, with_notes(question, sentences, prompt), *after]

    def has_room(sentences: list[Sentence]) -> bool:
        size = sum(len(sentence.text.encode()) for sentence in sentences)
        return size <= prompt.size and fits(with_sentences(sentences))

    ranked = ranked_sentences(evidence.hits)
    sentences = as_many_as_fit(ranked, has_room)
    if ranked and not sentences:
        sentences = start_that_fits(ranked[0], has_room)
    if evidence.may_answer and not sentences:
        raise MlxgptError(
            "The model's context has no room for the notes beside this question. "
            "Shorten the question, or take a model with a longer context."
        )
    starts = asked[-1 - EARLIER_TURNS : -1] if evidence.is_follow_up else []
    histories = [*(messages[start : asked[-1]] for start in starts), []]
    # Whatever does not fit gives way: the examples, the oldest turns, and then the instruction.
    openings = [[*example_turns(prompt), *histories[0]], *histories]
    given = (with_sentences(sentences, [*instruction, *before]) for before in openings)
    refusal = "" if evidence.may_answer or after else not_in_notes(question)
    return Turn(next(filter(fits, given), with_sentences(sentences)), evidence, sentences, refusal)


def start_that_fits(sentence: Sentence, fits: Callable[[list[Sentence]], bool]) -> list[Sentence]:
    text = sentence.text
    while text and not fits([sentence := sentence._replace(text=text, heading="")]):
        text = text[: len(text) * 3 // 4]
    return [sentence] if text else []
