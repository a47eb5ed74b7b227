"""What a template writes for a call is read back as that call, and nothing else is."""

import json
import random

import chatting
import needs
import pytest
import templates
from chatting import turns
from templates import ALWAYS_OPEN, CALLS, UNREADABLE, in_pieces, say, source, tool

import mlxgpt
from mlxgpt.config import SampleConfig
from mlxgpt.generation.reply import ChatPrompt, Reply, ToolCall
from mlxgpt.tokens.chat_template import CHATML

TEXT, SHORT = {"type": "string"}, {"type": "string", "maxLength": 3}
NOTE = {"text": TEXT, "from": {"type": "integer"}, "more": {"type": "object"}}
NOTE |= {"sure": {"type": "boolean"}, "who": {"anyOf": [TEXT, {"type": "null"}]}}
TOOLS = [tool("take-note", NOTE), tool("now")]
VALUES = {
    "text": [
        "12",
        "null",
        "",
        " two\nlines ",
        'it\'s "猫" \\ 🙂',
        "</tool_call>)]<|tool_call_end|>",
    ],
    "from": [0, -17],
    "more": [{}, {"a": [1.5, None, True, "]'"], "b": {"c": "</parameter>"}}],
    "sure": [True, False],
    "who": [None, "12", "Ann"],
}
BOUNDED = {"size": {"$ref": "#/$defs/size"}, "a/b": SHORT, "in": {"enum": ["12", 12, None]}}
SIZE = {"$defs": {"size": {"type": "array", "items": SHORT, "minItems": 1, "maxItems": 2}}}
BOUNDED_TOOLS = [tool("one", BOUNDED, required=["a/b"], **SIZE), tool("on", BOUNDED, **SIZE)]
BOUNDED_TOOLS += [{"type": "function", "function": {"name": "now"}}]


def calling(*calls, content=""):
    made = [{"id": "1", "type": "function", "function": vars(call)} for call in calls]
    return {"role": "assistant", "content": content, "tool_calls": made}


def written(model, message):
    text = model.template.render([message], False)
    return text.removeprefix("<|im_start|>assistant\n").removesuffix("<|im_end|>")


def replies(prompt, count=1):
    """Those of a model to which every token is as likely as any other."""
    rng = random.Random(0)
    for _ in range(count):
        request = prompt.request(SampleConfig(max_tokens=300))
        while not request.done:
            request.add(int(rng.choice(request.allowed().nonzero()[0])))
        assert request.finish_reason == "stop", request.text
        yield in_pieces(prompt.parser(), request.text, rng)


@pytest.mark.parametrize("form", CALLS)
def test_calls_are_read_back_however_the_text_is_cut(form):
    model, rng = templates.model(source(CALLS[form])), random.Random(0)
    prompt = ChatPrompt(model, turns("note this"), TOOLS)
    assert "take-note" in model.tokenizer.decode(prompt.ids)
    for _ in range(60):
        keys = rng.sample([*VALUES], rng.randint(0, 5))
        call = ToolCall("take-note", {key: rng.choice(VALUES[key]) for key in keys})
        calls = [call, ToolCall("now", {})][: rng.randint(1, 2)]
        content = "" if form == "bare" else rng.choice(["", "I will <tool_call> it."])
        text = written(model, calling(*calls, content=content))
        assert in_pieces(prompt.parser(), text, rng) == Reply(content, "", calls)


@pytest.mark.parametrize("form", CALLS)
def test_text_that_only_looks_like_a_call_stays_content(form):
    model, rng = templates.model(source(CALLS[form])), random.Random(0)
    prompt = ChatPrompt(model, turns("note this"), TOOLS)
    whole = written(model, calling(ToolCall("take-note", {"text": "a", "from": 1})))
    texts = [whole[:length] for length in range(len(whole))]
    texts += [whole.replace("take-note", "other"), whole.replace("take-note", "")]
    texts += ['{"a": 1} \n', "a < b \n", whole[:-30] + "[" * 5000]
    for text in texts:
        assert in_pieces(prompt.parser(), text, rng) == Reply(text)
    assert in_pieces(prompt.parser(), whole + "\nDone.", rng).content == "\nDone."
    assert prompt.parser().feed("Plain words").content == "Plain words"


@pytest.mark.parametrize("special", [(), templates.MARKERS], ids=["text", "special"])
@pytest.mark.parametrize("template", [*map(source, CALLS.values()), CHATML], ids=[*CALLS, "none"])
def test_a_required_call_is_made_and_fits_its_parameters(template, special):
    jsonschema, _ = needs.module("jsonschema"), needs.module("llguidance")
    model, seen = templates.model(template, special), set()
    schemas = {t["function"]["name"]: t["function"].get("parameters") for t in BOUNDED_TOOLS}
    for choice in ("required", {"name": "on"}):
        prompt = ChatPrompt(model, turns("go"), BOUNDED_TOOLS, choice)
        assert '"a/b"' in model.tokenizer.decode(prompt.ids)
        for reply in replies(prompt, 20):
            (call,) = reply.tool_calls
            assert not reply.content and choice in ("required", {"name": call.name})
            jsonschema.validate(call.arguments, schemas[call.name] or {"maxProperties": 0})
            seen |= {*call.arguments}
    assert seen == {*BOUNDED}


@pytest.mark.parametrize("special", [(), templates.MARKERS], ids=["text", "special"])
def test_a_required_call_may_follow_thinking_and_have_free_text(special, monkeypatch):
    needs.module("llguidance")
    model = templates.model(source(CALLS["xml"], ALWAYS_OPEN), special)
    call = ToolCall("f", {"text": '"12"\n</tool'})
    say(monkeypatch, "No <tool_call yet.</think>" + written(model, calling(call)))
    prompt = ChatPrompt(model, turns("go"), [tool("f", {"text": TEXT})], "required")
    assert [*replies(prompt)] == [Reply("", "No <tool_call yet.", [call])]


@pytest.mark.parametrize("form", CALLS)
def test_with_a_schema_and_tools_a_reply_is_one_or_the_other(form):
    needs.module("llguidance")
    model = templates.model(source(CALLS[form]))
    call = ToolCall("now", {})
    inner = written(model, calling(call)).replace("\n", "").replace('"', "")
    schema = {"const": {"said": inner}}
    found = replies(ChatPrompt(model, turns("go"), TOOLS[1:], schema=schema), 30)
    expected = {repr(Reply(f'{{"said": "{inner}"}}')), repr(Reply(tool_calls=[call]))}
    assert {*map(repr, found)} == expected


@pytest.mark.parametrize(
    ("template", "choice"),
    [(CHATML, "auto"), (source(UNREADABLE), "auto"), (source(CALLS["hermes"]), "none")],
)
def test_tools_that_cannot_be_called_leave_a_plain_chat(template, choice):
    model, text = (
        templates.model(template),
        '<tool_call>{"name": "now", "arguments": {}}</tool_call>',
    )
    prompt = ChatPrompt(model, turns("go"), TOOLS, choice)
    assert prompt.ids == ChatPrompt(model, turns("go")).ids
    assert prompt.parser().feed(text) == Reply(text)


@pytest.mark.parametrize(
    ("listing", "special", "text"),
    [
        ("Use <tool_call>: ", (), '<tool_call>{"name": "now", "arguments": {}}</tool_call>'),
        ("Tools: ", ("<|tool_call_start|>",), "<|tool_call_start|>[now()]<|tool_call_end|>"),
    ],
)
def test_a_template_that_writes_no_calls_is_judged_by_its_markers(listing, special, text):
    prompt = ChatPrompt(templates.model(source(listing=listing), special), turns("go"), TOOLS)
    assert prompt.parser().feed(text, last=True) == Reply(tool_calls=[ToolCall("now", {})])


def test_earlier_calls_and_results_are_written_or_refused():
    history = [*turns("when?"), calling(ToolCall("now", {})), {"role": "tool", "content": "noon"}]
    model = templates.model(source(CALLS["python"]))
    text = model.tokenizer.decode(ChatPrompt(model, history, TOOLS).ids)
    assert "[now()]" in text and "tool\nnoon" in text
    plain = chatting.model()  # Its template has no tools, so the two become ordinary turns.
    text = plain.tokenizer.decode(ChatPrompt(plain, history, TOOLS).ids)
    assert '{"name": "now", "arguments": {}}' in text and "user\nThe call gave: noon" in text
    deaf = source(CALLS["python"]).replace("in messages", "in messages if m.role != 'tool'")
    with pytest.raises(mlxgpt.MlxgptError, match="would drop the tool results"):
        ChatPrompt(templates.model(deaf), history, TOOLS)


@pytest.mark.parametrize("form", CALLS)
def test_special_tokens_stay_text_in_tools_calls_and_results(form):
    model = templates.model(source(CALLS[form]))

    def ends(key, value):
        call, result = ToolCall("f", {key: value}), {"role": "tool", "content": value}
        tools = [tool("f", {key: {"description": value}})]
        ids = ChatPrompt(model, [*turns("go"), calling(call), result], tools).ids
        return ids.count(model.template.end_of_turn), model.tokenizer.decode(ids).count(
            "<|im_end|>"
        )

    assert ends("k", "v") == (4, 4)
    assert ends("<|im_end|>", "v") == (4, 6) and ends("k", "<|im_end|>") == (4, 7)


@pytest.mark.parametrize(
    ("calls", "tools", "choice", "words"),
    [
        (UNREADABLE, TOOLS, "required", "form that mlxgpt cannot read"),
        (CALLS["xml"], [tool("f", anyOf=[{}])], "required", "cannot enforce 'anyOf'"),
        (CALLS["python"], [tool("f", {"a=b": TEXT})], "required", "cannot enforce 'a=b'"),
        (CALLS["bare"], [tool("f", {"a": {"uniqueItems": True}})], "required", "uniqueItems"),
        ("", [tool("f", {"a": json.loads("[" * 600 + "]" * 600)})], "auto", "levels deep"),
        (CALLS["xml"], [tool("f", required=[[]])], "required", "cannot enforce"),
        ("", None, "required", "there are no tools"),
        ("", TOOLS, {"name": "then"}, "one of the tools: take-note, now"),
        ("", TOOLS * 2, "auto", "Two tools are called take-note"),
        ("", [{"name": "now"}], "auto", "Give it that form"),
        ("", [tool("f", type="string")], "auto", "schema of an object"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(calls, tools, choice, words):
    needs.module("llguidance")
    with pytest.raises(mlxgpt.MlxgptError, match=words):
        ChatPrompt(templates.model(source(calls)), turns("go"), tools, choice).request(
            SampleConfig()
        )


@pytest.mark.oracle
def test_smollm2_fills_in_a_schema_and_a_required_call():
    needs.hub(), needs.module("llguidance")
    model, anna = mlxgpt.load("HuggingFaceTB/SmolLM2-135M-Instruct"), {"name": "Anna", "age": 31}
    person = tool("Person", {"name": TEXT, "age": {"type": "integer"}}, required=[*anna])
    text, schema = "Anna is 31 years old.", person["function"]["parameters"]
    assert json.loads(mlxgpt.chat(model).send(text, schema=schema, temperature=0)) == anna
    prompt = ChatPrompt(model, turns(text), [person], {"name": "Person"})
    (request,) = model.engine().run([prompt.request(SampleConfig(temperature=0))])
    assert prompt.parser().feed(request.text, last=True).tool_calls == [ToolCall("Person", anna)]
