"""What the page is told: about the model, about one forward pass, and about the embeddings."""

import base64
import codecs
import functools
from dataclasses import asdict
from typing import Any

import numpy as np

from mlxgpt.errors import MlxgptError
from mlxgpt.explorer.source import Explored, Subject
from mlxgpt.lens.geometry import Space, analogy, plane_facing, widest_plane
from mlxgpt.lens.labels import TokenLabels
from mlxgpt.lens.tokens import describe_token
from mlxgpt.lens.trace import Trace, depth, highest, log_probabilities, unit
from mlxgpt.records import Json
from mlxgpt.sizes import parameters_by_part
from tokenizer.errors import utf8

LONGEST_TEXT = 4000  # characters of a prompt or a word, and tokens added to a prompt
MOST_TOKENS = 64  # more would not be legible, and attention grows with the square
CANDIDATES = 10
NEAREST = 10
DOTS = 2048


def about_model(source: Explored, request: Json) -> Json:
    news, subject = source.news(), source.subject(trained=True)
    config = subject.network.config
    shape = asdict(config) | asdict(config.parts) | {"depth": depth(subject.network)}
    return news | shape | {"parts": parameters_by_part(config), "dots": named_dots(subject.labels)}


@functools.lru_cache(maxsize=1)  # The page asks every few seconds.
def named_dots(labels: TokenLabels) -> list[tuple[int, str]]:
    return [(token, labels.of(token)) for token in dots_of(labels.tokenizer.vocab_size)]


def forward_pass(source: Explored, request: Json) -> Json:
    """`added` are the tokens picked so far. As text, they might be split in another way."""
    subject = subject_for(source, request)
    network, labels = subject.network, subject.labels
    prompt, added = (
        checked_text(request.get("prompt")),
        requested_ids(request.get("added"), subject),
    )
    whole = subject.prompt_ids(prompt) + added
    first = max(len(whole) - min(network.config.context, MOST_TOKENS), 0)
    ids = whole[first:]
    trace = Trace(network, ids, range(1, depth(network) + 1), labels.tokenizer.vocab_size)

    lens = []
    for logits in trace.lens():
        logs = log_probabilities(logits)
        best, probs = logits.argmax(axis=-1).tolist(), np.exp(logs.max(axis=-1)).tolist()
        lens.append(
            [
                {"id": token, "label": labels.of(token, ids[: at + 1]), "probability": probs[at]}
                for at, token in enumerate(best)
            ]
        )
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    answer = {
        "text": prompt + decoder.decode(labels.bytes_of(added)),
        "unfinished": labels.label_bytes(decoder.getstate()[0]),  # a character that has only begun
        "unread": first,
        "tokens": [describe_token(labels, whole, at) for at in range(first, len(whole))],
        "embeddings": packed(trace.embeddings),
        "lens": lens,
        "losses": [-logs[at, target].item() for at, target in enumerate(ids[1:])],
        # All the logits, so that the page can work out any temperature by itself.
        "logits": packed(logits[-1]),
        "candidates": [
            {"id": token, "label": labels.of(token, ids)}
            for token in highest(logits[-1], CANDIDATES)
        ],
    }
    if trace.attention:
        answer["attention"] = packed(np.stack(list(trace.attention.values())))
        answer["cosines"] = trace.movement()[1].tolist()
    return answer


def embedding_map(source: Explored, request: Json) -> Json:
    """A flat view: of the vocabulary, facing one word, or holding an analogy of three."""
    subject = subject_for(source, request)
    space, asked = subject.space, request.get("words")
    if not isinstance(asked, list) or len(asked) not in (0, 1, 3):
        raise MlxgptError("Give no word, one word, or three for an analogy.")
    words = [
        space.word(checked_text(word))
        if isinstance(word, str)
        else space.word_of(requested_ids([word], subject))
        for word in asked
    ]
    dots = space.table[dots_of(subject.labels.tokenizer.vocab_size)]
    if not words:
        plane = widest_plane(unit(dots))
        return {"dots": packed(unit(dots) @ plane), "plane": packed(plane)}

    vector = analogy(words) if len(words) == 3 else words[0].vector
    nearest = space.nearest(vector, NEAREST, words)
    near = space.table[[each["id"] for each in nearest]]
    own = np.stack([*(word.vector for word in words), vector])
    if len(words) == 3:  # Lengths are kept, so that the sum is a true parallelogram.
        answers = near[[not each["input"] for each in nearest]]
        plane = widest_plane(np.concatenate([own, answers[:1]]))
    else:  # Lengths are dropped, so that the distance across is the cosine.
        dots, near, own = unit(dots), unit(near), unit(own)
        plane = plane_facing(vector, near)
    return {
        "dots": packed(dots @ plane),
        "words": placed([word.report() for word in words], own[:-1] @ plane),
        "sum": (own[-1] @ plane).tolist(),
        "nearest": placed(nearest, near @ plane),
        "containing": containing(space, asked),
    }


def containing(space: Space, asked: list[Any]) -> list[Json]:
    """What a search for part of a token finds."""
    typed = len(asked) == 1 and isinstance(asked[0], str)
    found = space.containing(asked[0], NEAREST) if typed else []
    return [{"id": token, "label": space.labels.of(token)} for token in found]


def placed(items: list[Json], places: np.ndarray) -> list[Json]:
    return [item | {"at": place} for item, place in zip(items, places.tolist(), strict=True)]


def dots_of(vocab_size: int) -> range:
    """The first merges, which are the commonest. Most bytes never occur, so they only distract."""
    return range(vocab_size)[256 if vocab_size >= 512 else 0 :][:DOTS]


def packed(array: np.ndarray) -> Json:
    """Far smaller and quicker than a list of numbers in JSON."""
    return {
        "shape": array.shape,
        "float32": base64.b64encode(array.astype("<f4").tobytes()).decode(),
    }


def subject_for(source: Explored, request: Json) -> Subject:
    if not isinstance(trained := request.get("trained"), bool):
        raise MlxgptError("`trained` must be true or false.")
    return source.subject(trained)


def checked_text(text: object) -> str:
    if not isinstance(text, str) or len(text) > LONGEST_TEXT:
        raise MlxgptError(f"Give a text of at most {LONGEST_TEXT:,} characters.")
    utf8(text)  # which refuses a lone surrogate
    return text


def requested_ids(ids: object, subject: Subject) -> list[int]:
    size = subject.labels.tokenizer.vocab_size
    if not isinstance(ids, list) or len(ids) > LONGEST_TEXT:
        raise MlxgptError(f"Give a list of at most {LONGEST_TEXT:,} token ids.")
    if not all(type(token) is int and 0 <= token < size for token in ids):
        raise MlxgptError(f"Token ids must be whole numbers from 0 to {size - 1}.")
    return ids
