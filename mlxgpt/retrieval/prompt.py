"""Put a question to a model together with the best sentences of the passages found for it."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlxgpt.data.conversations import Message
from mlxgpt.details import NotesPrompt
from mlxgpt.errors import MlxgptError
from mlxgpt.retrieval.passages import on_one_line
from mlxgpt.retrieval.search import Hit
from mlxgpt.tokens.chat_template import ChatTemplate

NOT_IN_NOTES = "That is not in the notes."
NOT_IN_NOTES_JAPANESE = "それはノートに書かれていません。"
SAYS_NOT_IN_NOTES = re.compile("not in the notes|ノートに書かれていません", re.IGNORECASE)
KANA = re.compile("[ぁ-ヺ]")

CLOSEST = "\n\nClosest match: "
MUSEUM = "The museum has three floors. A ticket costs 12 euros."
SPADES = "Spades are kept in the shed behind the pond. Gloves are in the drawer."
# Without examples a small model starts to calculate, or to make things up.
FOR_ANY_MODEL = NotesPrompt(
    f'Answer from the notes. If they do not say, reply "{NOT_IN_NOTES}"',
    "{notes}\nQuestion: {question}",
    size=1200,
    by_rank=False,
    examples=(
        (
            f"{MUSEUM} The cafe shuts at four.{CLOSEST}{MUSEUM}",
            "How much is a museum ticket?",
            "A ticket costs 12 euros.",
        ),
        (
            f"Ferns need little light.\n\nTools\n{SPADES}{CLOSEST}{SPADES}",
            "Where do I find a spade?",
            "Spades are kept in the shed behind the pond.",
        ),
    ),
)
# A reader is shown what to do, so it needs no instruction, and more rows fit in a minute.
FOR_A_READER = NotesPrompt("Read.", "{notes}\nQuestion: {question}", size=700, by_rank=True)
PASSAGE_WEIGHT, PRECEDING_WEIGHT = 0.6, 0.1  # in a sentence's rank, beside its own score
MISFITS = 3  # sentences that are too long for the room that is left, before no more are tried


class Sentence(NamedTuple):
    hit: int  # the rank of its passage
    place: int  # within that
    text: str
    heading: str


def not_in_notes(question: str) -> str:
    return NOT_IN_NOTES_JAPANESE if KANA.search(question) else NOT_IN_NOTES


def ranked_sentences(hits: Sequence[Hit]) -> list[Sentence]:
    """The best first. A sentence may go on about the one before it, so that counts a little."""
    scores = {}
    for rank, (passage, score, _, sentences) in enumerate(hits):
        heading, before = passage.heading.rpartition(" > ")[2], 0.0
        for place, (text, own) in enumerate(sentences):
            sentence = Sentence(rank, place, on_one_line(text), heading)
            scores[sentence] = PASSAGE_WEIGHT * score + own + PRECEDING_WEIGHT * before
            before = own
    return sorted(scores, key=lambda sentence: -scores[sentence])


def as_many_as_fit(
    ranked: Sequence[Sentence],
    fits: Callable[[list[Sentence]], bool],
    required: Sequence[Sentence] = (),
) -> list[Sentence]:
    """The `required` ones and the best of the others, still in the order of their ranks."""
    chosen, misfits = set(required), 0
    for sentence in ranked:
        if sentence in chosen or fits([s for s in ranked if s in chosen or s == sentence]):
            chosen.add(sentence)
        elif (misfits := misfits + 1) == MISFITS:
            break
    return [sentence for sentence in ranked if sentence in chosen]


def notes_text(sentences: Sequence[Sentence], prompt: NotesPrompt) -> str:
    """The best comes last, next to the question, where a small model heeds it most."""
    order = (
        sentences[::-1] if prompt.by_rank else sorted(sentences, key=lambda s: (-s.hit, s.place))
    )
    text, last = "", Sentence(-1, 0, "", "")
    for sentence in order:
        text += "\n" if prompt.by_rank else " " if sentence.hit == last.hit else "\n\n"
        if sentence.heading not in ("", last.heading):
            text += f"{sentence.heading}\n"
        text += (last := sentence).text
    if sentences and not prompt.by_rank:
        closest = sorted([s for s in sentences if s.hit == sentences[0].hit][:2])
        text += CLOSEST + " ".join(sentence.text for sentence in closest)
    return text.strip()


def with_notes(question: str, sentences: Sequence[Sentence], prompt: NotesPrompt) -> Message:
    return filled(prompt, notes_text(sentences, prompt), question)


def example_turns(prompt: NotesPrompt) -> list[Message]:
    return [
        message
        for notes, question, answer in prompt.examples
        for message in (filled(prompt, notes, question), {"role": "assistant", "content": answer})
    ]


def filled(prompt: NotesPrompt, notes: str, question: str) -> Message:
    """In one pass, so that braces in the notes or the question stay text."""
    parts = {"{notes}": notes, "{question}": question}
    content = re.sub(r"\{notes\}|\{question\}", lambda found: parts[found[0]], prompt.form)
    return {"role": "user", "content": content}


def system_messages(template: ChatTemplate, prompt: NotesPrompt) -> list[Message]:
    """There is none where the template refuses one."""
    system = [{"role": "system", "content": prompt.system}] if prompt.system else []
    try:
        template.render([*system, {"role": "user", "content": "Hello"}], reply_next=True)
    except MlxgptError:
        return []
    return system
