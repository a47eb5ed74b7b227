"""A random model with a chat template, and conversations for it."""

import json
from pathlib import Path

import exported

from mlxgpt.tokens.chat_template import CHATML, CHATML_TOKENS
from mlxgpt.tokens.foreign import with_specials


def model(context=200, template=CHATML, **changes):
    vocabulary = with_specials(exported.tokenizer("gpt2"), CHATML_TOKENS)
    details = {"chat_template": template}
    return exported.model("llama", details, vocabulary, context=context, kv_heads=1, **changes)


def turns(*texts, system=None):
    said = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return [{"role": "system", "content": system}] * bool(system) + said


def write_rows(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def longer(prompt, reply):
    """A reward."""
    return len(reply) / 4
