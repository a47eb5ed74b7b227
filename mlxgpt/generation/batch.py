"""Continue texts of any lengths as one batch, each just as it would be continued alone.

All rows are prefilled to the length of the shortest. The rest of a longer prompt is then "drawn"
with no other token allowed, so every row stays at the same position. A healed end is drawn in the
same way, from a few allowed tokens.
"""

import codecs
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import mlx.core as mx
import numpy as np

from mlxgpt.config import ModelConfig, SampleConfig
from mlxgpt.generation.compiled import CompiledSampler
from mlxgpt.model.build import checked_ids
from mlxgpt.model.gpt import GPT
from tokenizer import Tokenizer

MOST_ROWS, MOST_BYTES = 64, 1e9  # of one batch


class Continuation:
    """One prompt's new tokens and text so far."""

    def __init__(
        self,
        choices: list[list[int]],
        tokenizer: Tokenizer,
        config: SampleConfig,
        ends: Sequence[int] = (),
    ) -> None:
        """`choices` are the tokens allowed at each position of the prompt, its own first.

        `ends` are ids that end the text, besides the end-of-text token.
        """
        self.ends = {*ends, tokenizer.end_of_text}
        self.choices, self.tokenizer, self.config = choices, tokenizer, config
        self.certain = next((at for at, ids in enumerate(choices) if len(ids) > 1), len(choices))
        self.ids: list[int] = []  # After healing, the first of them holds the prompt's end too.
        self.text, self.done = "", config.max_tokens == 0
        self.stopped = False  # by an end token or a stop string, and not by its length
        self.unread = 0  # bytes of the prompt that are still to come from the sampler
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.waiting = ""  # text that may start a stop string

    def add(self, token: int) -> str:
        """Take the next token, and return the text that can now be shown."""
        whole = self.tokenizer.token_bytes(token)
        new, self.unread = whole[self.unread :], max(self.unread - len(whole), 0)
        if self.done or (whole and not new):
            return ""
        if token not in self.ends:
            self.ids.append(token)
            self.waiting += self.decoder.decode(new)  # It keeps back an unfinished character.
        self.stopped = token in self.ends
        self.done = self.stopped or len(self.ids) == self.config.max_tokens
        text, stops = self.waiting, self.config.stop
        if found := [text.index(stop) for stop in stops if stop in text]:
            safe, self.done, self.stopped = min(found), True, True
        else:
            starts = (at for at in range(len(text)) if any(s.startswith(text[at:]) for s in stops))
            safe = len(text) if self.done else next(starts, len(text))
        self.text, self.waiting = self.text + text[:safe], text[safe:]
        return text[:safe]


class RaggedSampler(CompiledSampler):
    def __init__(self, model: GPT, rows: Sequence[Continuation]) -> None:
        shortest, config = min(row.certain for row in rows), rows[0].config
        self.pending = [deque(row.choices[shortest:]) for row in rows]
        prompts = checked_ids(
            [[ids[0] for ids in r.choices[:shortest]] for r in rows], model.config
        )
        steps = min(config.max_tokens + max(map(len, self.pending)), sys.maxsize)
        config = replace(config, max_tokens=steps)
        super().__init__(model, prompts, config, [row.config.seed for row in rows])
        self.vocab_size = rows[0].tokenizer.vocab_size
        for row, rest in zip(rows, self.pending, strict=True):
            row.unread = sum(len(row.tokenizer.token_bytes(ids[0])) for ids in rest)

    def uniforms(self) -> mx.array:
        """A row with no choice takes no random number, just as if that token were prefilled."""
        forced = [bool(rest) and len(rest[0]) == 1 for rest in self.pending]
        return mx.array(
            [[0.0 if f else r.random()] for r, f in zip(self.rngs, forced, strict=True)]
        )

    def draw(self, logits: mx.array, uniforms: mx.array) -> mx.array:
        logits = logits[:, : self.vocab_size]  # A published table may have spare rows.
        if not any(self.pending):
            return super().draw(logits, uniforms)
        allowed = np.zeros(logits.shape, bool)
        for line, rest in zip(allowed, self.pending, strict=True):
            line[rest[0] if rest else slice(None)] = True
        tokens = super().draw(mx.where(mx.array(allowed), logits, -mx.inf), uniforms)
        for token, rest in zip(np.array(tokens).flat, self.pending, strict=True):
            if rest and token != rest.popleft()[0]:
                rest.clear()  # This token covers all that was left of the prompt.
        return tokens


def write(model: GPT, rows: Sequence[Continuation]) -> Iterator[list[str]]:
    """Fill in the rows. At each step, yield the text that each has gained."""
    for tokens in RaggedSampler(model, rows).rows() if not rows[0].done else ():
        yield [row.add(token) for row, token in zip(rows, tokens, strict=True)]
        if all(row.done for row in rows):
            return


def finished(model: GPT, rows: Sequence[Continuation]) -> Sequence[Continuation]:
    for _ in write(model, rows):
        pass
    return rows


def rows_at_once(config: ModelConfig, longest: int) -> int:
    """As many as fit: each has its keys and values, one layer's attention scores, and logits."""
    size = min(longest, config.context)
    floats = size * (2 * config.layers * config.qkv_widths[1] + 2 * config.heads * size)
    floats += 4 * (size * config.mlp_width + config.vocab_size)
    return int(min(max(MOST_BYTES // (4 * floats), 1), MOST_ROWS))
