"""Small chat templates that treat thinking and tools as those of published models do."""

import functools

import exported
import numpy as np

from mlxgpt.generation import reply
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.tokens.chat_template import CHATML_TOKENS
from mlxgpt.tokens.foreign import with_specials

MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>", "</parameter>")
MARKERS += ("<|tool_call_start|>", "<|tool_call_end|>")
EACH_CALL = "{% for call in m.tool_calls %}{% set f = call.function %}"
HERMES = (
    EACH_CALL + "{{ '\\n<tool_call>\\n' + {'name': f.name, 'arguments': f.arguments} | tojson "
    "+ '\\n</tool_call>' }}{% endfor %}"
)
BARE = EACH_CALL + "{{ {'name': f.name, 'parameters': f.arguments} | tojson }}{% endfor %}"
XML = (
    EACH_CALL + "{{ '\\n\\n<tool_call>\\n<function=' + f.name + '>\\n' }}"
    "{% for key, value in f.arguments.items() %}{{ '<parameter=' + key + '>\\n' }}"
    "{{ (value | tojson if value is mapping else value | string) + '\\n</parameter>\\n' }}"
    "{% endfor %}{{ '</function>\\n</tool_call>' }}{% endfor %}"
)
PYTHON = (
    "<|tool_call_start|>[" + EACH_CALL + "{{ f.name }}({% for key, value in f.arguments.items() %}"
    "{{ key }}={{ ([value] | string)[1:-1] }}{{ ', ' if not loop.last }}{% endfor %})"
    "{{ ', ' if not loop.last }}{% endfor %}]<|tool_call_end|>"
)
UNREADABLE = EACH_CALL + "[CALL]{{ f.name }}[ARGS]{{ f.arguments | tojson }}{% endfor %}"
CALLS = {"hermes": HERMES, "bare": BARE, "xml": XML, "python": PYTHON}

# How a reply is begun.
SWITCHED = "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false }}"
SWITCHED_OPEN = "{{ '<think>\\n' if enable_thinking is true else '<think>\\n\\n</think>\\n\\n' }}"
ALWAYS_OPEN = "{{ '<think>\\n' }}"
NO_SWITCH = "{# A reply may have </think> in it. #}"


def source(calls="", start="", listing="Tools: ", reasoning=""):
    return (
        "{% if tools %}<|im_start|>" + listing + "{{ tools | tojson }}<|im_end|>{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role + '\\n' }}" + reasoning + "{{ m.content }}"
        "{% if m.tool_calls %}" + calls + "{% endif %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>{{ 'assistant\\n' }}" + start + "{% endif %}"
    )


@functools.cache
def model(template, special=()):
    """The markers of thinking and calls are special tokens in some models, and text in others."""
    vocabulary = with_specials(exported.tokenizer("gpt2"), [*CHATML_TOKENS, *special])
    details = {"chat_template": template}
    return exported.model("llama", details, vocabulary, context=3000, kv_heads=1)


def tool(name, properties=None, **more):
    parameters = {"type": "object", "properties": properties or {}, **more}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


class Script:
    """A constraint that says these ids, and then hands over to `after`, or ends."""

    def __init__(self, ids, size, after):
        self.ids, self.size, self.after, self.finished = list(ids), size, after, False

    def allowed(self):
        allowed = self.after.allowed() if self.after else np.ones(self.size, bool)
        if not self.ids:
            return allowed
        assert allowed[self.ids[0]], "the grammar forbids the script"
        return np.arange(self.size) == self.ids[0]

    def accept(self, token):
        self.ids = self.ids[1:]
        if self.after:
            self.after.accept(token)
        self.finished = self.after.finished if self.after else not self.ids


def say(monkeypatch, text):
    """Make each reply of any model begin with this text. Without a grammar, it ends there."""

    def request(prompt, tokenizer, config, ends, constraint, top):
        ids = tokenizer.encode(text, allow_special=True)
        script = Script(ids, tokenizer.vocab_size, constraint)
        return TextRequest(prompt, tokenizer, config, ends, constraint=script, top=top)

    monkeypatch.setattr(reply, "TextRequest", request)


def in_pieces(parser, text, rng):
    """The reply that the parser gives, when the text is cut at random."""
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.choice([0, 3, 2 * len(text)])))
    pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    return sum(map(parser.feed, pieces), reply.Reply()) + parser.finish()
