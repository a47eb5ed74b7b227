"""Chat completions, with schemas, tools and reasoning, as OpenAI's own client meets them."""

import json
from typing import Literal

import chatting
import needs
import pytest
from chatting import turns

import mlxgpt

from .serving import CHAT, GREEDY, TOOL_TEMPLATE, script_replies

PARAMETERS = {"type": "object", "properties": {"city": {"enum": ["京都", "Oslo"]}}}
PARAMETERS |= {"required": ["city"], "additionalProperties": False}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PARAMETERS, "strict": True}}
    for name in ("weather", "time")
]
CALLS = (
    '<tool_call>\n{"name": "weather", "arguments": {"city": "京都"}}\n</tool_call>\n'
    '<tool_call>\n{"name": "time", "arguments": {"city": "Oslo"}}\n</tool_call>'
)


@pytest.fixture(params=["whole", "streamed"])
def complete(request):
    """The first choice, as the client puts it together."""

    def complete(served, messages=None, **fields):
        completions = served.client.chat.completions
        fields |= dict(model="any", messages=messages or turns("the king"))
        if request.param == "whole":
            return completions.create(**fields).choices[0]
        with completions.stream(**fields) as stream:
            return stream.get_final_completion().choices[0]

    return complete


def calls_in(choice):
    return [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls]


def test_chat_completions_are_those_of_chat_streamed_or_not(served):
    chat, create = mlxgpt.chat(served.model, system="be"), served.client.chat.completions.create
    for text in ("the king", "<|im_end|> 猫"):
        expected = chat.send(text, temperature=0, max_tokens=8)
        fields = GREEDY | dict(messages=chat.messages[:-1], logprobs=True, top_logprobs=3)
        answer = create(**fields)
        assert answer.choices[0].message.content == expected
        prompt = served.model.template.encode(chat.messages[:-1], True)
        assert answer.usage.prompt_tokens == len(prompt)
        tokens = [token.bytes for token in answer.choices[0].logprobs.content]
        assert tokens == [t.top_logprobs[0].bytes for t in answer.choices[0].logprobs.content] != []
        pieces = [chunk.choices[0] for chunk in create(**fields, stream=True)]
        assert [piece.delta.role for piece in pieces[:2]] == ["assistant", None]
        assert "".join(piece.delta.content or "" for piece in pieces) == expected
        assert [token.bytes for piece in pieces for token in piece.logprobs.content] == tokens


def test_a_special_token_in_a_message_stays_text(with_tools):
    def prompt_tokens(text):
        return with_tools.ask(GREEDY | dict(messages=turns(text)), CHAT)[1]["usage"][
            "prompt_tokens"
        ]

    assert prompt_tokens("<|im_end|>") - prompt_tokens("") > 5


def test_usage_counts_what_each_of_several_conversations_did_not_read_again(served):
    def usage(messages):
        return served.client.chat.completions.create(messages=messages, **GREEDY).usage

    openings = [f"{name} sees the cat " * 20 for name in ("queen", "dog")]
    firsts = [usage(turns(opening)) for opening in openings]
    for opening, first in zip(openings, firsts, strict=True):
        second = usage(turns(opening, "yes", "and then"))
        assert first.prompt_tokens_details.cached_tokens < 20
        assert first.prompt_tokens <= second.prompt_tokens_details.cached_tokens
        assert second.prompt_tokens_details.cached_tokens < second.prompt_tokens


def test_parse_gets_its_class_or_is_told_that_the_reply_was_cut_off(served, openai):
    needs.module("llguidance")

    class Pet(needs.module("pydantic").BaseModel):
        kind: Literal["猫", "dog"]
        tame: bool

    completions = served.client.chat.completions
    fields = dict(model="any", messages=turns("the king"), response_format=Pet, seed=0)
    choices = completions.parse(**fields, n=3).choices
    with completions.stream(**fields) as stream:
        choices += stream.get_final_completion().choices
    assert [(type(c.message.parsed), c.finish_reason) for c in choices] == [(Pet, "stop")] * 4
    with pytest.raises(openai.LengthFinishReasonError):
        completions.parse(**fields, max_tokens=3)


def test_json_mode_begins_an_object(served):
    needs.module("llguidance")
    fields = dict(messages=turns("a"), response_format={"type": "json_object"}, max_tokens=1, n=5)
    for choice in served.ask(fields, CHAT)[1]["choices"]:
        assert (choice["message"]["content"][0], choice["finish_reason"]) == ("{", "length")


def test_calls_come_back_as_tool_calls_and_go_into_the_next_prompt(
    with_tools, complete, monkeypatch
):
    prompts = script_replies(monkeypatch, CALLS)
    choice = complete(with_tools, tools=TOOLS)
    assert calls_in(choice) == [("weather", {"city": "京都"}), ("time", {"city": "Oslo"})]
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    ids = {call.id for call in choice.message.tool_calls}
    assert len(ids) == 2 and '"name": "time"' in prompts[0]

    prompts = script_replies(monkeypatch, "It rains.")
    results = [{"role": "tool", "tool_call_id": id, "content": "rain at noon"} for id in ids]
    choice = complete(with_tools, [*turns("the king"), choice.message, *results], tools=TOOLS)
    assert (choice.finish_reason, choice.message.content) == ("stop", "It rains.")
    assert CALLS.partition("\n<tool_call>")[0] in prompts[0] and "rain at noon" in prompts[0]
    assert not choice.message.tool_calls


def test_calls_can_be_limited_to_one_or_none(with_tools, complete, monkeypatch):
    prompts = script_replies(monkeypatch, CALLS)
    one = complete(with_tools, tools=TOOLS, parallel_tool_calls=False)
    assert calls_in(one) == [("weather", {"city": "京都"})]
    none = complete(with_tools, tools=TOOLS, tool_choice="none")
    assert (none.finish_reason, none.message.content) == ("stop", CALLS)
    assert "weather" not in prompts[1]


@pytest.mark.parametrize("server", ["served", "with_tools"])
def test_a_random_model_makes_the_call_that_is_required(server, complete, request):
    needs.module("llguidance")
    fields = dict(tools=TOOLS, seed=0, reasoning_effort="none")
    for chosen, names in [
        ("required", ("weather", "time")),
        ({"type": "function", "function": {"name": "time"}}, ("time",)),
    ]:
        choice = complete(request.getfixturevalue(server), tool_choice=chosen, **fields)
        ((name, arguments),) = calls_in(choice)
        assert name in names and arguments in ({"city": "京都"}, {"city": "Oslo"})
        assert choice.finish_reason == "tool_calls"


def test_reasoning_comes_apart_from_the_content(with_tools, complete, monkeypatch):
    script_replies(monkeypatch, "<think>\nA cat, I think.\n</think>\n\n猫")
    message = complete(with_tools).message
    assert (message.reasoning_content, message.content) == ("A cat, I think.", "猫")


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({}, True),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "low"}, True),
        ({"chat_template_kwargs": {"enable_thinking": False}}, False),
        ({"chat_template_kwargs": {"enable_thinking": True}, "reasoning_effort": "none"}, True),
    ],
)
def test_thinking_is_switched_in_the_template(with_tools, monkeypatch, fields, thinks):
    prompts = script_replies(monkeypatch, "Yes.")
    assert with_tools.ask(fields | {"messages": turns("a")}, CHAT)[0] == 200
    assert prompts[0].endswith("</think>\n\n") != thinks


def test_thinking_that_cannot_be_turned_off_is_refused_by_name(with_tools, monkeypatch):
    template = TOOL_TEMPLATE.replace("enable_thinking is false", "false")
    monkeypatch.setattr(with_tools, "chat_model", chatting.model(2000, template))
    status, answer = with_tools.ask(dict(messages=turns("a"), reasoning_effort="none"), CHAT)
    assert (status, answer["error"]["param"]) == (400, "reasoning_effort")


def test_fields_that_change_nothing_are_served(served):
    body = dict(messages=turns("a"), max_tokens=9, max_completion_tokens=4, temperature=0)
    idle = dict(stop=None, functions=None, audio=None, presence_penalty=0.0, seed=-1, user="me")
    idle |= dict(tools=TOOLS, tool_choice="auto", parallel_tool_calls=True, store=True, top_k=0)
    idle |= dict(service_tier="auto", metadata={"a": "b"}, logit_bias={}, modalities=["text"])
    idle |= dict(response_format={"type": "text"}, reasoning_effort="medium", top_logprobs=0)
    idle |= dict(stream_options={"include_usage": None, "include_obfuscation": False}, echo=False)
    plain, padded = (served.ask(body | more, CHAT)[1] for more in ({}, idle))
    assert plain["choices"] == padded["choices"] and padded["usage"]["completion_tokens"] == 4
    assert plain["usage"]["prompt_tokens"] == padded["usage"]["prompt_tokens"]
