"""The reports of `mlxgpt inspect`, each the object that `--json` prints."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from mlxgpt.bounds import require
from mlxgpt.config import SampleConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.sampler import probabilities
from mlxgpt.lens.geometry import Space, analogy
from mlxgpt.lens.labels import TokenLabels
from mlxgpt.lens.tokens import position_of
from mlxgpt.lens.trace import (
    Trace,
    attending,
    cosine,
    depth,
    embedding_table,
    highest,
    log_probabilities,
)
from mlxgpt.loading import Name, loaded
from mlxgpt.messages import Notify
from mlxgpt.records import Json

TextOrIds = str | list[int]


class Inspection:
    """Questions to one model."""

    def __init__(self, model: LanguageModel | Name, note: Notify, bits: int | None = None) -> None:
        self.model, self.note = loaded(model, note, bits=bits), note
        self.vocab_size = self.model.tokenizer.vocab_size
        self.labels = TokenLabels(self.model.tokenizer)

    def space(self) -> Space:
        return Space(embedding_table(self.model.network, self.vocab_size), self.labels)

    def trace(self, ids: Sequence[int], attention_of: Sequence[int] = ()) -> Trace:
        return Trace(self.model.gpt, ids, attention_of, self.vocab_size)

    def read(self, prompt: TextOrIds) -> Json:
        """The tokens that the model gets: the prompt's last, if it is longer than the context."""
        ids = self.model.prompt_ids(prompt) if isinstance(prompt, str) else prompt
        context = self.model.config.context
        if len(ids) > context:
            self.note(f"The prompt has {len(ids):,} tokens; the model reads the last {context:,}.")
        labels = self.labels.in_context(ids)[-context:]
        return {"ids": ids[-context:], "labels": labels, "tokens": len(labels)}

    def next(self, prompt: str, temperatures: Sequence[float], top: int) -> Json:
        configs = [SampleConfig(temperature=temperature) for temperature in temperatures]
        report = self.read(prompt)
        logits = self.trace(report["ids"]).next_logits()
        probs = np.stack([probabilities(mx.array(logits), config) for config in configs], axis=1)
        best = highest(logits, top)
        candidates = [
            self.candidate(token, report["ids"])
            | {"logit": float(logits[token]), "probabilities": probs[token].tolist()}
            for token in best
        ]
        return report | {
            "vocab_size": len(logits),
            "temperatures": list(temperatures),
            "candidates": candidates,
            "others": np.delete(probs, best, axis=0).sum(axis=0, dtype=float).tolist(),
        }

    def attention(self, prompt: str, layer: int | None, head: int) -> Json:
        self.require_layers()
        layer = min(attending(self.model.config), default=1) if layer is None else layer
        require("layer", layer, 1, self.model.config.layers)
        if layer not in (layers := attending(self.model.config)):
            kind = {"delta": "a DeltaNet"}.get(self.model.config.mixers[layer - 1], "a convolution")
            raise MlxgptError(
                f"Layer {layer} is {kind}, which has no attention weights. "
                f"Give --layer one of {', '.join(map(str, layers))}."
            )
        require("head", head, 1, self.model.config.heads)
        report = self.read(prompt)
        weights = self.trace(report["ids"], [layer]).attention[layer][head - 1]
        return report | {"layer": layer, "head": head, "weights": weights.tolist()}

    def layers(self, prompts: Sequence[str], word: str | None, top: int) -> Json:
        """One token of each prompt, layer by layer, and how like the first prompt's it is."""
        self.require_layers()
        reports = [self.read(prompt) for prompt in prompts]
        first = None
        for report in reports:
            ids = report["ids"]
            at = len(ids) - 1 if word is None else position_of(word, self.labels, ids)
            trace = self.trace(ids)
            vectors, (distances, cosines) = trace.vectors()[:, at], trace.movement()
            first = vectors if first is None else first
            report["position"] = at
            report["layers"] = [
                {
                    "layer": layer,
                    "candidates": self.likeliest(logits, ids[: at + 1], top),
                    "distance": float(distances[layer, at]),
                    "cosine": float(cosines[layer, at]),
                    "cosine_with_first": float(cosine(vectors[layer], first[layer])),
                }
                for layer, (logits,) in enumerate(trace.lens(slice(at, at + 1)))
            ]
        return {"prompts": reports}

    def neighbours(self, text: str, top: int, exact: bool) -> Json:
        space = self.space()
        word = space.word(text, exact)
        found = space.nearest(word.vector, top + 1, [word])
        nearest = [near for near in found if [near["id"]] != word.ids][:top]
        return {"words": [word.report()], "nearest": nearest}

    def analogy(self, texts: Sequence[str], expect: str | None, top: int, exact: bool) -> Json:
        space = self.space()
        words = [space.word(text, exact) for text in texts]
        vector = analogy(words)
        hoped = None if expect is None else space.rank_of(space.word(expect, exact), vector, words)
        return {
            "words": [word.report() for word in words],
            "nearest": space.nearest(vector, top, words),
            "expected": hoped,
            "vocab_size": len(space.table),
        }

    def direction(self, texts: Sequence[str], exact: bool) -> Json:
        """The first two words give the direction, and the rest are measured along it."""
        space = self.space()
        to, start, *words = (space.word(text, exact) for text in texts)
        if to.ids == start.ids:
            raise MlxgptError("The first two words are the same tokens. Give two that differ.")
        way = to.vector - start.vector
        products = [
            word.report()
            | {"dot": float(word.vector @ way), "cosine": float(cosine(word.vector, way))}
            for word in words
        ]
        return {"words": [to.report(), start.report()], "products": products}

    def require_layers(self) -> None:
        if not depth(self.model.gpt):
            raise MlxgptError(
                "This model reads a fixed window of tokens in one go: it has no attention and no "
                "stack of layers. `mlxgpt inspect next` and `neighbours` work on it."
            )

    def likeliest(self, logits: np.ndarray, after: Sequence[int], count: int) -> list[Json]:
        probs = np.exp(log_probabilities(logits))
        return [
            self.candidate(token, after) | {"probability": float(probs[token])}
            for token in highest(logits, count)
        ]

    def candidate(self, token: int, after: Sequence[int]) -> Json:
        return {"id": token, "label": self.labels.of(token, after)}
