"""Keep a text's keys and values, so that a prompt that starts alike is not read again."""

from collections import deque
from collections.abc import Generator
from typing import Any

import mlx.core as mx

from mlxgpt.generation.batch import Continuation, RaggedSampler
from mlxgpt.generation.sampler import LayerKVs
from mlxgpt.model.gpt import GPT
from mlxgpt.tokens.chat_template import shared_length


class PrefixCache:
    def __init__(self) -> None:
        # The ids, in pieces, and their keys and values. It is replaced whole, so that Ctrl-C
        # cannot leave the two out of step.
        self.held: tuple[list[mx.array], LayerKVs] = [], []

    def write(self, model: GPT, row: Continuation) -> Generator[tuple[str, mx.array], None, None]:
        """Fill in a row. For each token, yield the text that it gained and the logits before it."""
        if row.done:
            return
        sampler = CachingSampler(model, row, self)
        for (token,) in sampler.rows():
            yield row.add(token), sampler.logits.popleft()
            if row.done:
                return


class CachingSampler(RaggedSampler):
    def __init__(self, model: GPT, row: Continuation, cache: PrefixCache) -> None:
        super().__init__(model, [row])
        self.cache, self.logits = cache, deque[mx.array]()
        self.prompt = [ids[0] for ids in row.choices[: row.certain]]

    def prefill(self, ids: mx.array) -> tuple[mx.array, LayerKVs]:
        pieces, kvs = self.cache.held
        earlier: Any = mx.concatenate(pieces, 1)[0].tolist() if pieces else []
        known = shared_length(earlier, self.prompt[:-1])  # The last token is read for its logits.
        # A full context starts afresh, and a fixed window's cache cannot be cut back.
        if not known or ids is not self.prompts or self.model.config.window:
            self.cache.held = [], []
            return super().prefill(ids)
        self.cache.held = [ids[:, :known]], kvs
        return self.extend(ids[:, known:], known, kvs)

    def extend(self, ids: mx.array, start: int, kvs: LayerKVs) -> tuple[mx.array, LayerKVs]:
        logits, kvs = super().extend(ids, start, kvs)
        self.cache.held = [*self.cache.held[0], ids], kvs
        self.logits.append(logits)
        return logits, kvs
