"""Text completions, their log-probabilities, and embeddings, as OpenAI's own client meets them."""

import json
from dataclasses import replace

import exported
import needs
import numpy as np
import published
import pytest

from mlxgpt import reference
from mlxgpt.model.build import weights_of
from mlxgpt.tokens.foreign import ForeignTokenizer
from mlxgpt.tools.trials import in_float64

from .serving import EMBEDDINGS, GREEDY, continuation, serving


def test_the_model_is_listed(served, openai):
    (listed,) = served.client.models.list()
    assert served.client.models.retrieve(listed.id) == listed
    with pytest.raises(openai.NotFoundError):
        served.client.models.retrieve("owner/other")


def test_completions_are_those_of_sample_streamed_or_not(served):
    create, prompts = served.client.completions.create, ["the king", "猫 sees"]
    fields = dict(prompt=prompts, model="any", max_tokens=8, temperature=0.9, seed=4, n=2)
    answer = create(**fields)
    expected = [
        continuation(served.model, p, temperature=0.9, seed=s) for p in prompts for s in (4, 5)
    ]
    assert [(c.index, c.text, c.finish_reason) for c in answer.choices] == [
        (n, t, "length") for n, t in enumerate(expected)
    ]
    read = sum(len(served.model.prompt_ids(prompt)) for prompt in prompts)
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens) == (read, read + 32)

    *chunks, last = create(**fields, stream=True, stream_options={"include_usage": True})
    pieces = [chunk.choices[0] for chunk in chunks]
    assert ["".join(p.text for p in pieces if p.index == n) for n in range(4)] == expected
    assert [p.finish_reason for p in pieces if p.finish_reason] == ["length"] * 4
    assert len(pieces) > 8 and last.usage.completion_tokens == 32

    whole = continuation(served.model, "the king")
    (stopped,) = create(prompt="the king", **GREEDY, stop=[whole[3:5]]).choices
    assert (stopped.text, stopped.finish_reason) == (whole.partition(whole[3:5])[0], "stop")


@pytest.mark.parametrize("name", ["frequency_penalty", "presence_penalty", "repetition_penalty"])
def test_a_penalty_is_that_of_sample(served, name):
    fields = dict(prompt="the king", temperature=0, max_tokens=40)
    text = served.ask(fields | {name: 2})[1]["choices"][0]["text"]
    assert text == continuation(served.model, **fields, **{name: 2})
    assert text != continuation(served.model, **fields)


@pytest.mark.parametrize(
    ("own", "given", "used"),
    [
        (None, {}, dict(temperature=1)),
        (dict(top_k=3), {}, dict(temperature=1, top_k=3)),
        (dict(temperature=2.5, top_k=3), dict(top_k=5), dict(temperature=2.5, top_k=5)),
        (dict(temperature=2.5, top_k=3), dict(top_k=-1), dict(temperature=2.5)),
        (dict(temperature=2.5), dict(temperature=0.8), dict(temperature=0.8)),
        (dict(temperature=0.0), dict(seed=None), dict(temperature=0)),
        (dict(temperature=0.0), {}, dict(temperature=1)),  # A seed asks for draws.
    ],
)
def test_what_is_left_out_is_the_models_default_or_else_openais(
    served, monkeypatch, own, given, used
):
    plain, fields = served.model, dict(prompt="the king", seed=1, max_tokens=30)
    monkeypatch.setattr(
        served, "model", replace(plain, details=replace(plain.details, sampling=own))
    )
    text = served.ask(fields | given)[1]["choices"][0]["text"]
    assert text == continuation(plain, **fields, **used)


@pytest.mark.parametrize(("count", "stream"), [(0, False), (3, False), (3, True)])
def test_echoed_log_probabilities_are_the_references(served, count, stream):
    model, ids = served.model, served.model.prompt_ids("the king sees 猫")
    fields = GREEDY | dict(prompt=[ids], max_tokens=count, echo=True, logprobs=2, stream=stream)
    answer = served.client.completions.create(**fields)
    pieces = [chunk.choices[0] for chunk in (answer if stream else [answer])]
    tokens, log_probs, tops, offsets = (
        [entry for piece in pieces for entry in getattr(piece.logprobs, name)]
        for name in ("tokens", "token_logprobs", "top_logprobs", "text_offset")
    )
    weights = in_float64(weights_of(model.network))
    for _ in range(count):
        ids.append(int(reference.logits(weights, model.config, ids)[-1].argmax()))
    logs = np.log(reference.softmax(reference.logits(weights, model.config, ids[:-1])))
    text = "".join(piece.text for piece in pieces)
    assert text.startswith("the king sees 猫") and log_probs[0] is tops[0] is None
    assert len(tokens) == len(offsets) == len(ids)
    np.testing.assert_allclose(log_probs[1:], logs[range(len(logs)), ids[1:]], atol=1e-4)
    np.testing.assert_allclose(
        [[*top.values()][:2] for top in tops[1:]], -np.sort(-logs)[:, :2], atol=1e-4
    )
    assert text[offsets[1] :].startswith(tokens[1])


def test_the_token_that_ends_a_completion_has_its_entry(served, monkeypatch):
    """lm-evaluation-harness drops the last entry, which it takes for the one new token."""
    model, ids = served.model, served.model.prompt_ids("the king")
    ending = replace(model.details, stop=(int(model.logits(ids)[-1].argmax()),))
    monkeypatch.setattr(served, "model", replace(model, details=ending))
    answer = served.ask(GREEDY | dict(prompt=ids, max_tokens=1, echo=True, logprobs=1))[1]
    (choice,) = answer["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("the king", "stop")
    assert len(choice["logprobs"]["token_logprobs"]) == answer["usage"]["total_tokens"]
    assert answer["usage"]["total_tokens"] == len(ids) + 1


@pytest.mark.parametrize("kind", ["llama3", "sentencepiece", "qwen"])
def test_special_tokens_in_a_prompt_are_read_as_tokenizers_reads_them(kind):
    definition = published.tokenizer_json(kind)
    oracle = needs.module("tokenizers").Tokenizer.from_str(definition)
    tokenizer = ForeignTokenizer(json.loads(definition), {"eos_token": "</s>"})
    plain = "the king sees my cat"
    with serving(exported.model("llama", vocabulary=tokenizer)) as served:
        for prompt, ids in [
            (plain, oracle.encode(plain).ids),
            ("the</s>king", oracle.encode("the</s>king").ids),
            ("<s>the king", oracle.encode("<s>the king", add_special_tokens=False).ids),
        ]:
            fields = dict(max_tokens=0, echo=True, logprobs=0)
            typed, given = served.ask(fields | dict(prompt=[prompt, ids]))[1]["choices"]
            found = typed["logprobs"]
            assert typed["text"] == prompt and len(found["tokens"]) == len(ids)
            assert found["tokens"] == given["logprobs"]["tokens"]
            assert plain != prompt or plain[found["text_offset"][-1] :] == found["tokens"][-1]
        assert served.ask(dict(input=oracle.encode(plain).ids), EMBEDDINGS)[0] == 200


def test_a_completion_fits_its_schema(served):
    needs.module("llguidance")
    wanted = {"type": "json_schema", "json_schema": {"schema": {"enum": ["yes", "no"]}}}
    fields = dict(prompt="the king", n=4, response_format=wanted)
    choices = served.ask(fields)[1]["choices"]
    assert {json.loads(choice["text"]) for choice in choices} <= {"yes", "no"}
    assert served.ask(fields | dict(stop="e"))[0] == 400


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}])
def test_embeddings_are_those_of_embed_with_a_length_of_one(served, encoding):
    """The client asks for base64 unless it is told otherwise."""
    texts = [f"the king sees 猫 on day {number}" * (1 + number % 3) for number in range(35)]
    ids = [served.model.tokenizer.encode(text) for text in texts]
    expected = served.model.embed(texts)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    for given, count in ((texts, 35), (texts[0], 1), (ids[:2], 2), (ids[0], 1)):
        answer = served.client.embeddings.create(model="any", input=given, **encoding)
        assert [item.index for item in answer.data] == list(range(count))
        np.testing.assert_allclose([i.embedding for i in answer.data], expected[:count], atol=1e-5)
        assert answer.usage.prompt_tokens == sum(map(len, ids[:count]))


def test_ids_that_were_cut_from_a_longer_text_are_embedded(served):
    ids = served.model.tokenizer.encode("".join(exported.TEXTS))
    cuts = [ids[start : start + 12] for start in range(len(ids))]
    assert len(served.ask(dict(input=cuts), EMBEDDINGS)[1]["data"]) == len(cuts)


def test_the_ids_of_another_tokenizer_are_not_embedded(served):
    for ids, name in [
        (list(b"the king sees my cat"), "any"),
        ([5, 100_000], "any"),
        ([5], "text-embedding-ada-002"),
    ]:
        status, answer = served.ask(dict(input=[ids], model=name), EMBEDDINGS)
        assert status == 400 and "check_embedding_ctx_length=False" in answer["error"]["message"]
