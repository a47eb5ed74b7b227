"""One forward pass, recorded through the tap, and what the logit lens reads from it."""

from collections.abc import Container, Iterator, Sequence

import mlx.core as mx
import numpy as np

from mlxgpt.backend.forms import as_written
from mlxgpt.config import ModelConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.mixing import ATTENDING
from mlxgpt.model.base import Model, in_float32
from mlxgpt.model.build import checked_ids
from mlxgpt.model.gpt import GPT
from mlxgpt.model.mixed import embedding_scale
from mlxgpt.model.rotary import rope_frequencies

ROWS_AT_ONCE = 256  # of logits; with GPT-2's vocabulary, 51 MB


class Overflow(MlxgptError):
    """A model's activations are NaN or infinite."""


class Trace:
    """Layers count from 1, and layer 0 is what goes into the first of them."""

    def __init__(
        self,
        network: GPT,
        ids: Sequence[int],
        attention_of: Container[int] = (),
        vocab_size: int | None = None,
    ) -> None:
        """Attention grows with the square of the length, so only the named layers' is kept.

        `vocab_size` is the tokenizer's. A published head may have spare rows, which are left out.
        """
        blocks = [f"blocks.{index}" for index in range(depth(network))]
        weights = {
            n: f"{b}.attention"
            for n, b in enumerate(blocks, 1)
            if n in attention_of and n in attending(network.config)
        }
        wanted, seen = {"embedded", *blocks, *weights.values()}, {}

        def record(name: str, activation: mx.array) -> mx.array:
            if name in wanted:
                seen[name] = activation[0]
            return activation

        with as_written(), in_float32(network):  # The faster forms hold no attention weights.
            last = network.hidden_states(checked_ids(ids, network.config)[None], tap=record)[0]
        mx.eval(last, seen)
        self.network, self.vocab_size = network, vocab_size
        states = [seen[name] for name in ["embedded", *blocks]] if blocks else [last]
        self.states = mx.stack(states)  # (layers + 1, T, C)
        self.embeddings = to_numpy(network.tokens(mx.array(list(ids)))) * embedding_scale(
            network.config
        )  # (T, C)
        self.attention = {layer: to_numpy(seen[name]) for layer, name in weights.items()}

    def vectors(self) -> np.ndarray:  # (layers + 1, T, C)
        return to_numpy(self.states)

    def next_logits(self) -> np.ndarray:  # (V,)
        return self.lm_head(self.states[-1, -1])

    def lens(self, positions: slice = slice(None)) -> Iterator[np.ndarray]:  # each (T, V)
        """Layer by layer, the logits if the model stopped there. After the last one it does."""
        states = self.states[:, positions]
        # Reading a large head costs more than using it, so several layers share each reading.
        together = max(ROWS_AT_ONCE // states.shape[1], 1)
        for start in range(0, len(states), together):
            yield from self.lm_head(states[start : start + together])

    def lm_head(self, vectors: mx.array) -> np.ndarray:
        with as_written():
            return to_numpy(self.network.lm_head(vectors)[..., : self.vocab_size])

    def movement(self) -> tuple[np.ndarray, np.ndarray]:  # twice (layers + 1, T)
        """How far each vector has come from its token's embedding: the distance and the cosine."""
        vectors = self.vectors()
        return np.linalg.norm(vectors - self.embeddings, axis=-1), cosine(vectors, self.embeddings)


def embedding_table(network: Model, vocab_size: int) -> np.ndarray:  # (V, C)
    """Every family has a token embedding, a translator too."""
    return to_numpy(network.tokens(mx.arange(vocab_size)))


def position_table(network: GPT, count: int) -> np.ndarray:  # (count, C), or (count, D) if rotary
    """A vector for each position: its embedding, or the cosines and sines that rotate by it."""
    if "positions" in network:
        return to_numpy(network.positions(mx.arange(count)))
    angles = np.outer(np.arange(count), rope_frequencies(network.config.rotary()))
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=1)


def attending(config: ModelConfig) -> list[int]:
    """The layers that have attention, counted from 1."""
    return [layer for layer, kind in enumerate(config.mixers, 1) if kind in ATTENDING]


def depth(network: GPT) -> int:
    """Its blocks. A fixed-window model has none."""
    return len(network.get("blocks", ()))


def to_numpy(array: mx.array) -> np.ndarray:
    values = np.asarray(array.astype(mx.float32))
    if not np.isfinite(values).all():
        raise Overflow("This model's numbers overflow. Try an earlier checkpoint.")
    return values


def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """1 for vectors that point the same way, and 0 for those at right angles."""
    return np.asarray((unit(a) * unit(b)).sum(axis=-1))


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-20))


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """ln softmax(logits). Negated, the entry of the token that came next is the loss."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def highest(scores: np.ndarray, count: int) -> list[int]:
    """Best first. Among equals the lowest id wins, as in greedy sampling."""
    return list(map(int, np.argsort(-scores, kind="stable")[:count]))
