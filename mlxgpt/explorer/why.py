"""The page's answers on why a model chose a token: heads, patching, sources and neurons."""

from dataclasses import dataclass

import numpy as np

from mlxgpt.bounds import require
from mlxgpt.explorer.questions import (
    ChoiceQuestion,
    NeuronQuestion,
    PassagesQuestion,
    TextQuestion,
    most_tokens,
    read_question,
    subject_for,
    text_ids,
)
from mlxgpt.explorer.source import Explored, Subject
from mlxgpt.lens.heads import logits_without
from mlxgpt.lens.interventions import Recording
from mlxgpt.lens.neurons import NeuronPeaks, neuron_activations
from mlxgpt.lens.sources import SourceIndex
from mlxgpt.lens.trace import depth, highest, log_probabilities, to_numpy
from mlxgpt.messages import ignore
from mlxgpt.records import Json
from mlxgpt.sizes import count_parameters
from mlxgpt.tokens.foreign import opening_ids
from mlxgpt.tools.attribution import (
    Words,
    choice_after,
    heads_report,
    patch_report,
    require_same_length,
)
from mlxgpt.tools.inspection import Inspection

LISTED = 6  # candidates, matches and passages
NEURONS = 12
PASSAGE_BYTES, PASSAGE_TOKENS = 120, 40
# The search for a neuron's passages reads as many as take a few seconds on a CPU.
SEARCH_WORK = 3e9  # passages × parameters
FEWEST_PASSAGES, MOST_PASSAGES = 60, 4000


def choosing(
    source: Explored, request: Json
) -> tuple[Inspection, list[int], Words, ChoiceQuestion]:
    question = read_question(request, ChoiceQuestion)
    subject = subject_for(source, question)
    ask = Inspection(subject.model, ignore)
    ask.labels = subject.labels  # On a saved page they hide words of the training text.
    expect, rather_than = (word.strip() or None for word in (question.expect, question.rather_than))
    return ask, shown_ids(subject, question), Words(expect, rather_than, False), question


def shown_ids(subject: Subject, question: TextQuestion) -> list[int]:
    return text_ids(subject, question)[-most_tokens(subject) :]


def heads(source: Explored, request: Json) -> Json:
    ask, ids, words, _ = choosing(source, request)
    return heads_report(ask, ids, words)


def switched_off(source: Explored, request: Json) -> Json:
    """The odds of the likely tokens, with all heads and without some."""
    ask, ids, words, question = choosing(source, request)
    ask.require_layers()
    for layer, head in question.off:
        require("layer", layer, 1, ask.model.config.layers)
        require("head", head, 1, ask.model.config.heads)
    recording = Recording(ask.model.gpt, ids)
    choice = choice_after(ask, ids, words, [recording.logits] * 2)
    both = recording.logits, logits_without(recording, set(question.off))
    before, after = (np.exp(log_probabilities(to_numpy(x)[: ask.vocab_size])) for x in both)
    tokens = [choice.expected, choice.other, *highest(np.maximum(before, after), LISTED)]
    return {
        "logit_differences": [float(choice.difference(logits)) for logits in both],
        "candidates": [
            ask.candidate(token, ids)
            | {"before": float(before[token]), "after": float(after[token])}
            for token in list(dict.fromkeys(tokens))[:LISTED]
        ],
    }


def patch(source: Explored, request: Json) -> Json:
    """Both prompts are split afresh, because drawn tokens may split a text in another way."""
    ask, _, words, question = choosing(source, request)
    subject = source.subject(question.trained)
    shown = question.prompt + subject.labels.bytes_of(question.added).decode(errors="ignore")
    first, second = map(subject.prompt_ids, (shown, question.other))
    require_same_length(*(subject.labels.in_context(ids) for ids in (first, second)))
    return patch_report(ask, [ids[-most_tokens(subject) :] for ids in (first, second)], words)


def sources(source: Explored, request: Json) -> Json:
    question = read_question(request, TextQuestion)
    subject = subject_for(source, question)
    text = subject.labels.bytes_of(text_ids(subject, question)).decode(errors="ignore")
    return {"matches": source.opened.training_text.matches(text, LISTED)}


def neurons(source: Explored, request: Json) -> Json:
    """Those of one layer that are most active at one token."""
    question = read_question(request, NeuronQuestion)
    subject = subject_for(source, question)
    ids = shown_ids(subject, question)
    require("layer", question.layer, 1, depth(subject.network))
    require("position", question.position, 0, len(ids) - 1)
    found = neuron_activations(subject.network, [ids], question.layer)[0, question.position]
    best = highest(found, NEURONS)
    return {"neurons": [{"neuron": n + 1, "activation": float(found[n])} for n in best]}


@dataclass(frozen=True)
class Search:
    """One layer's activations over a sample of the training text."""

    positions: list[int]  # in the index
    rows: list[list[int]]
    peaks: NeuronPeaks


def search_of(subject: Subject, index: SourceIndex, layer: int) -> Search:
    if layer not in subject.searches:
        affordable = int(SEARCH_WORK / count_parameters(subject.network.config))
        count = min(max(affordable, FEWEST_PASSAGES), MOST_PASSAGES)
        length = min(PASSAGE_TOKENS, subject.network.config.context)
        tokenizer = subject.model.tokenizer
        rows = {
            position: ids
            for position, text in index.passages(count, PASSAGE_BYTES)
            if len(ids := opening_ids(tokenizer, text)[:length]) > 1
        }
        peaks = NeuronPeaks(subject.network, list(rows.values()), layer)
        subject.searches[layer] = Search(list(rows), list(rows.values()), peaks)
    search: Search = subject.searches[layer]
    return search


def passages(source: Explored, request: Json) -> Json:
    """The passages of the training text that excite one neuron most."""
    question = read_question(request, PassagesQuestion)
    subject, layer = subject_for(source, question), question.layer
    require("layer", layer, 1, depth(subject.network))
    require("neuron", question.neuron, 1, subject.network.config.mlp_width)
    search = search_of(subject, index := source.opened.training_text, layer)
    found = []
    for row in search.peaks.best_rows(question.neuron, LISTED):
        ids = search.rows[row]
        activations = neuron_activations(subject.network, [ids], layer)[0, :, question.neuron - 1]
        tokens = {"labels": subject.labels.in_context(ids), "activations": activations.tolist()}
        found.append(index.citation(search.positions[row]) | tokens)
    return {"passages": found, "searched": sum(map(len, search.rows))}
