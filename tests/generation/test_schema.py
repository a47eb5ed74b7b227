"""Whatever the weights, a reply that ends fits its schema, by the jsonschema package's verdict."""

import json
import random
import re

import chatting
import exported
import needs
import numpy as np
import published
import pytest
from small_runs import command, refusal, report

import mlxgpt
from mlxgpt.config import SampleConfig
from mlxgpt.generation.schema import Grammars
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.tokens.foreign import ForeignTokenizer
from tokenizer import Tokenizer

KEYS = ["a", "名前", "a/b", 'say "x"', "<s>", "<|endoftext|>", "e\u0301", "minProperties", " "]
LEAVES = [
    {"type": "boolean"},
    {"type": ["null", "string"], "maxLength": 3},
    {"type": "string", "minLength": 2, "maxLength": 4},
    {"type": "string", "pattern": r"^\d{2}-[a-c]\w$"},
    {"type": "string", "format": "ipv4"},
    {"type": "integer", "minimum": -40, "exclusiveMaximum": 120},
    {"type": "integer", "minimum": 1, "maximum": 99, "multipleOf": 7},
    {"type": "number", "exclusiveMinimum": 0, "maximum": 2.5},
    {"enum": ["猫", "</s>", 1, 12, None, {"x": [True]}]},
    {"$ref": "#/$defs/digit"},
]
PERSON = {"type": "object", "properties": {"name": {"type": "string", "maxLength": 4}}}
PERSON |= {"required": ["name"]}


@pytest.fixture(autouse=True)
def library():
    needs.module("llguidance")


def random_schema(rng, depth=2):
    kind = rng.choice(["leaf", "object", "object", "array", "anyOf"]) if depth else "leaf"
    if kind == "object":
        keys = rng.sample(KEYS, rng.randint(1, 3))
        properties = {key: random_schema(rng, depth - 1) for key in keys}
        return {"type": "object", "properties": properties, "required": keys[rng.randint(0, 2) :]}
    if kind == "array":
        sizes = {"minItems": rng.randint(0, 2), "maxItems": 2}
        return {"type": "array", "items": random_schema(rng, depth - 1), **sizes}
    if kind == "anyOf":
        return {"anyOf": [random_schema(rng, depth - 1), random_schema(rng, depth - 1)]}
    return rng.choice(LEAVES)


def tokenizer_of(kind):
    if kind in ("none", "gpt2"):
        return exported.tokenizer(kind)
    if kind == "bytes":
        return Tokenizer([])
    return ForeignTokenizer(json.loads(published.tokenizer_json(kind)), {"eos_token": "</s>"})


@pytest.mark.parametrize("kind", ["bytes", "none", "gpt2", "llama3", "qwen", "sentencepiece"])
def test_every_reply_of_a_random_model_fits_a_random_schema(kind):
    jsonschema, tokenizer, rng = needs.module("jsonschema"), tokenizer_of(kind), random.Random(kind)
    model = exported.model("llama", vocabulary=tokenizer, context=400, kv_heads=1)
    digit = {"$defs": {"digit": {"type": "integer", "minimum": 0, "maximum": 9}}}
    schemas = [LEAVES[5], *(random_schema(rng) | digit for _ in range(24))]
    requests = [
        TextRequest(
            [97],
            tokenizer,
            SampleConfig(max_tokens=399, temperature=2, seed=seed),
            constraint=model.grammars.json(schema, ()),
        )
        for seed, schema in enumerate(schemas)
    ]
    for schema, request in zip(schemas, model.engine().run(requests), strict=True):
        assert request.finish_reason == "stop", request.text
        jsonschema.validate(json.loads(request.text), schema, None, format_checker=formats())
        assert not {*request.ids} & {*tokenizer.special_tokens.values()}
        outside_strings = re.sub(r'"(\\.|[^"\\])*"', '""', request.text.strip())
        assert not re.search(r"[\n\t\r]|(?<![,:]) ", outside_strings)


def formats():
    return needs.module("jsonschema").FormatChecker()


def allows(schema, text):
    """Byte by byte, so that the text has only one spelling."""
    constraint = Grammars(tokenizer := Tokenizer([], special_tokens=["<end>"])).json(schema, [256])
    for token in [*tokenizer.encode(text), 256]:
        if not constraint.allowed()[token]:
            return False
        if token != 256:
            constraint.accept(token)
    return True


@pytest.mark.parametrize(
    ("schema", "text", "allowed"),
    [
        (PERSON, '{"name": "Ann"}', True),
        (PERSON, '{"name": "Ann"', False),
        (PERSON, '{"name": "Ann", "age": 3}', False),
        (PERSON | {"additionalProperties": True}, '{"name": "Ann", "age": 3}', True),
        (PERSON | {"additionalProperties": True}, '{"name": "Ann", "n\\u0061me": 3}', False),
        (PERSON | {"required": ["name", "age"]}, '{"name": "Ann", "age": 3}', True),
        ({"allOf": [PERSON, {"required": ["age"]}]}, '{"name": "Ann", "age": 3}', True),
        ({"type": "string", "format": "date"}, '"2100-02-29"', False),
        ({"type": "string", "format": "date"}, '"2000-02-29"', True),
        ({"type": "string", "format": "date"}, '"2023-04-31"', False),
        ({"type": "string", "format": "date-time"}, '"2023-12-31T23:59:59Z"', True),
        ({"type": "string", "format": "time"}, '"12:00:60Z"', False),
        ({"type": "string"}, '"a\\n\\"猫"', True),
        ({"type": "object"}, '{"any": ["thing"]}', True),
        (
            {"properties": {"a/b": {"type": "null"}}, "additionalProperties": True},
            '{"a\\/b": 1}',
            False,
        ),
        ({"const": {"properties": {"a": 1}}}, '{"properties": {"a": 1}}', True),
        (PERSON | {"x-guidance": {"whitespace_pattern": " +"}}, '{  "name": "Ann"}', False),
    ],
)
def test_what_a_schema_allows(schema, text, allowed):
    assert allows(schema, text) == allowed


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"properties": {"a": {"not": {"type": "null"}}}}, '"not"'),
        ({"x-guidance": {"lenient": True}, "contains": {}}, "contains"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "string", "format": "colour"}, "colour"),
        ({"type": "object", "minProperties": 2}, "minProperties"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"type": "integer", "minimum": 5, "maximum": 1}, "minimum"),
        ({"const": 2**53 + 1}, "9007199254740993"),
        ({"maximum": float("nan")}, "not JSON"),
        ("object", "dictionary"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_by_name(schema, named):
    with pytest.raises(mlxgpt.MlxgptError, match=re.escape(named)) as caught:
        Grammars(Tokenizer([])).json(schema, ())
    assert "rule0" not in str(caught.value) and "\n" not in str(caught.value)


def test_a_schema_with_no_way_to_end_fails_its_reply():
    with pytest.raises(mlxgpt.MlxgptError, match="Simplify the schema"):
        mlxgpt.chat(chatting.model()).send("hello", schema={"$ref": "#"})


def test_every_end_token_is_allowed_just_when_the_value_is_whole():
    tokenizer = chatting.model().tokenizer
    start, end = (tokenizer.special_tokens[name] for name in ("<|im_start|>", "<|im_end|>"))
    constraint = Grammars(tokenizer).json({"type": "integer"}, [end])
    tokens = np.array([start, end, tokenizer.end_of_text])
    assert constraint.allowed()[tokens].tolist() == [False, False, False]
    constraint.accept(ord("7"))
    assert constraint.allowed()[tokens].tolist() == [False, True, True]


def test_send_gives_a_reply_that_fits_or_raises():
    chat, before = mlxgpt.chat(chatting.model()), json.dumps(PERSON)
    assert [*json.loads(chat.send("who?", schema=PERSON, seed=0))] == ["name"]
    assert chat.finish_reason == "stop" and json.dumps(PERSON) == before
    with pytest.raises(mlxgpt.MlxgptError, match="cut off after 3 tokens"):
        chat.send("who?", schema=PERSON, max_tokens=3)
    assert chat.finish_reason == "length" and chat.messages[-1]["content"].startswith('{"')
    with pytest.raises(mlxgpt.MlxgptError, match="stop string cannot be used with a schema"):
        chat.send("who?", schema=PERSON, stop="}")
    assert len(chat.messages) == 4


def test_the_command_shows_a_reply_that_was_cut_off_and_then_fails(tmp_path):
    (path := tmp_path / "person.json").write_text(json.dumps(PERSON))
    words = ["chat", "--model", mlxgpt.export(chatting.model(), tmp_path / "model"), "--seed=1"]
    words += ["--prompt=who?", "--schema", path]
    whole = report(*words)
    assert [*json.loads(whole["text"])] == ["name"] and whole["finish_reason"] == "stop"
    cut = command(*words, "--max-tokens=3")
    assert cut.exit_code == 1 and "cut off" in cut.stderr
    assert cut.stdout.strip() and whole["text"].startswith(cut.stdout.strip())
    cut = command(*words, "--max-tokens=3", "--json")
    assert cut.exit_code == 1 and json.loads(cut.stdout)["finish_reason"] == "length"
    assert "stop string" in refusal(*words, "--stop=a")
