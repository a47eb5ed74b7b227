"""What the page is told: about the model, a forward pass, the embeddings and a learning step."""

import base64
import codecs
import functools
import hashlib
import math
from dataclasses import asdict

import mlx.core as mx
import numpy as np

from mlxgpt.backend.device import memory_budget
from mlxgpt.errors import Unanswerable
from mlxgpt.explorer.questions import (
    LONGEST_TEXT,
    MapQuestion,
    ModelQuestion,
    TextQuestion,
    known_ids,
    most_tokens,
    read_question,
    subject_for,
    text_ids,
)
from mlxgpt.explorer.source import Explored
from mlxgpt.lens.geometry import Space, analogy, plane_facing, widest_plane
from mlxgpt.lens.labels import TokenLabels
from mlxgpt.lens.learning import Gradient, bytes_for_step
from mlxgpt.lens.tokens import describe_token
from mlxgpt.lens.trace import (
    Trace,
    attending,
    depth,
    highest,
    log_probabilities,
    position_table,
    unit,
)
from mlxgpt.messages import size_in_words
from mlxgpt.records import Json
from mlxgpt.sizes import count_parameters, parameters_by_part
from mlxgpt.tokens.foreign import prefix_of

SPACES = " \u3000"
CANDIDATES = 10
NEAREST = 10
DOTS = 2048
RATES = (1e-5, 3e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
SMALL_MODEL = 15_000_000  # parameters, up to which a learning step takes only a moment
LARGE_MODEL_RATES = (1e-5, 1e-4, 0.001, 0.01, 0.1, 1)  # Each is a pass over all the weights.


def about_model(source: Explored, request: Json) -> Json:
    news, subject = source.news(), source.subject(trained=True)
    config = subject.network.config
    shape = asdict(config) | asdict(config.parts) | {"depth": depth(subject.network)}
    shape["attending"] = [layer - 1 for layer in attending(config) if shape["depth"]]
    limits = {"longest_text": LONGEST_TEXT, "small": count_parameters(config) <= SMALL_MODEL}
    parts = {"parts": parameters_by_part(config)}
    return news | shape | limits | parts | about_vocabulary(subject.labels)


@functools.lru_cache(maxsize=1)  # The page asks every few seconds.
def about_vocabulary(labels: TokenLabels) -> Json:
    """`vocabulary` is the same for two models only if each id is the same token in both."""
    size = labels.tokenizer.vocab_size
    tokens = repr([labels.tokenizer.token_bytes(token) for token in range(size)])
    return {
        "vocabulary": hashlib.sha256(tokens.encode()).hexdigest(),
        "dots": [(token, labels.of(token)) for token in dots_of(size)],
    }


def forward_pass(source: Explored, request: Json) -> Json:
    question = read_question(request, TextQuestion)
    subject = subject_for(source, question)
    network, labels = subject.network, subject.labels
    prompt, added = question.prompt, known_ids(question.added, subject, "added")
    opening = subject.prompt_ids(prompt)
    whole, typed = opening + added, opening[len(prefix_of(labels.tokenizer)) :] if prompt else []
    first = max(len(whole) - most_tokens(subject), 0)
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
        "framed": labels.bytes_of(opening) != prompt.encode(),  # as by a begin-of-text token
        "special": any(token in labels.tokenizer.special_tokens.values() for token in typed),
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
    if depth(network):
        answer["cosines"] = trace.movement()[1].tolist()
    return answer


def positions(source: Explored, request: Json) -> Json:
    """The vectors of the first positions, and the cosine of each pair of them."""
    subject = subject_for(source, read_question(request, ModelQuestion))
    if not depth(subject.network):
        return {}  # In a fixed window, each place has weights of its own instead.
    table = position_table(subject.network, most_tokens(subject))
    return {"table": packed(table), "cosines": packed(unit(table) @ unit(table).T)}


def learning_step(source: Explored, request: Json) -> Json:
    """Every rate is tried at once, so that the page can draw the loss against the rate."""
    question = read_question(request, TextQuestion)
    subject = subject_for(source, question)
    config, labels = subject.network.config, subject.labels
    whole = text_ids(subject, question)
    ids = whole[-most_tokens(subject) :]
    if len(ids) < 2:
        raise Unanswerable("one_token", "One token has nothing to predict. Give two or more.")
    if (needed := bytes_for_step(config)) > (budget := memory_budget()):
        sizes = {"needed": size_in_words(needed), "budget": size_in_words(budget)}
        reason = "A step on a copy of this model needs {needed} of memory, and {budget} can be had."
        raise Unanswerable("too_large", f"{reason.format(**sizes)} Try a smaller model.", **sizes)

    gradient, updates = Gradient(subject.network, ids, labels.tokenizer.vocab_size), []
    for rate in RATES if count_parameters(config) <= SMALL_MODEL else LARGE_MODEL_RATES:
        after = gradient.losses_after(rate)
        updates.append(
            {"rate": rate, "losses": after.tolist() if np.isfinite(after).all() else None}
        )
    answer = {
        "labels": labels.in_context(whole)[-len(ids) :],
        "losses": gradient.losses.tolist(),
        "norm": math.hypot(*gradient.norms().values()),
        "parts": gradient.norms(),
        "layers": [gradient.norms(f"blocks.{layer}.") for layer in range(depth(subject.network))],
        "updates": updates,
    }
    del gradient
    mx.clear_cache()  # MLX would keep the copies' memory for reuse.
    return answer


def embedding_map(source: Explored, request: Json) -> Json:
    """A flat view: of the vocabulary, facing one word, or holding an analogy of three."""
    question = read_question(request, MapQuestion)
    subject = subject_for(source, question)
    space, asked = subject.space, question.words
    words = [
        space.word(word.strip(SPACES) or word)  # A stray space would be a token of its own.
        if isinstance(word, str)
        else space.word_of(known_ids([word], subject, "words"))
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


def containing(space: Space, asked: list[str | int]) -> list[Json]:
    """What a search for part of a token finds."""
    found = []
    if len(asked) == 1 and isinstance(asked[0], str):
        found = space.containing(asked[0].strip(SPACES) or asked[0], NEAREST)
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
