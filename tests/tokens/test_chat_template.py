"""Templates give transformers' ids, run in a sandbox, and keep typed text as text."""

import json
import random

import chatting
import needs
import published
import pytest
from chatting import turns

import mlxgpt
from mlxgpt.tokens.chat_template import CHATML, ChatTemplate
from mlxgpt.tokens.foreign import ForeignTokenizer

# In the manner of published ones: trimming, a default system message, and rewritten replies.
TEMPLATES = [
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]\n\n{{ m.content | trim }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}[assistant]\n\n{% endif %}",
    """{% if messages[0].role != 'system' %}
  {{- {'猫': '<b>'} | tojson }} {{ strftime_now('%Y') }}
    {% endif %}
{% for m in messages %}
    {% if tools is not none %}{% continue %}{% endif %}
<s>{{ m.role }} {% generation %}{{ m.content if loop.last else m.content.split('</t>')[-1] }}\
{%- endgeneration %}</s>
{% endfor %}
{{ '<s>assistant ' if add_generation_prompt }}""",
]


@pytest.mark.parametrize("kind", ["llama3", "sentencepiece"])
@pytest.mark.parametrize("source", TEMPLATES)
def test_the_ids_are_those_of_transformers(source, kind):
    roles, definition = dict(bos_token="<s>", eos_token="</s>"), published.tokenizer_json(kind)
    backend = needs.module("tokenizers").Tokenizer.from_str(definition)
    theirs = needs.module("transformers").PreTrainedTokenizerFast(tokenizer_object=backend, **roles)
    ours = ChatTemplate(source, ForeignTokenizer(json.loads(definition), roles))
    assert ours.end_of_turn == theirs.eos_token_id
    for messages in (
        turns(" a <b> c"),
        turns("is 1 <", "so</t> the king ", "猫\n", system="be a cat"),
    ):
        for reply_next in (True, False):
            how = dict(chat_template=source, add_generation_prompt=reply_next)
            assert (
                ours.encode(messages, reply_next)
                == theirs.apply_chat_template(messages, **how).input_ids
            )


@pytest.mark.parametrize(
    "source", [CHATML, "<|im_start|>{% for m in messages %}{{ m.content | trim }}{% endfor %}"]
)
def test_typed_text_never_becomes_a_control_token(source):
    tokenizer, rng = chatting.model().tokenizer, random.Random(0)
    template, specials = ChatTemplate(source, tokenizer), {*tokenizer.special_tokens.values()}
    pieces = [
        "<|im_",
        "end|>",
        "start|>",
        "<|im_end|>",
        "<|endoftext|>",
        "<",
        " ",
        "a",
        "\U000f0000",
    ]
    expected = [id for id in template.encode(turns("a", "b", "c")) if id in specials]
    for _ in range(300):
        messages = turns(*("".join(rng.choices(pieces, k=3)) for _ in range(3)))
        ids = template.encode(messages)
        assert [id for id in ids if id in specials] == expected
        assert tokenizer.decode(ids) == template.render(messages, False)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ ''.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'notes.txt' %}", "no loader"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if %}", "Expected an expression"),
        ("{% for _ in range(99999) %}{{ 'a' * 9999 }}{% endfor %}", "characters long"),
    ],
)
def test_a_template_that_misbehaves_is_an_error(source, cause):
    with pytest.raises(mlxgpt.MlxgptError, match=cause):
        ChatTemplate(source, chatting.model().tokenizer).encode(turns("a"))


def test_a_message_is_never_run_as_a_template():
    template = chatting.model().template
    assert "{{ 6 * 7 }}" in template.render(turns("{{ 6 * 7 }}"), True)


@pytest.mark.parametrize("system", [None, "be a cat"])
def test_the_most_last_turns_that_fit_are_kept(system):
    template, rng = chatting.model().template, random.Random(1)
    messages = turns(*("x" * rng.randrange(1, 30) for _ in range(23)), system=system)
    first = len(messages) - 23
    options = [messages[:first] + messages[at:] for at in range(first, len(messages), 2)]
    for room in range(0, 800, 23):
        fitting = [kept for kept in options if len(template.encode(kept, True)) <= room]
        assert template.fitted(messages, room) == (fitting or options[-1:])[0]
