"""LangChain and lm-evaluation-harness, each as its users would set it up."""

import json
import os
import subprocess
import sys
from typing import Literal

import needs
import numpy as np
import published
import pytest
from chatting import turns, write_rows

import mlxgpt

from .serving import CHAT, GREEDY, script_replies, serving

pytestmark = pytest.mark.oracle
# As the command `lm_eval` does, but without first indexing its thousands of tasks.
HARNESS = """
import json, sys
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager
folder, settings, *tasks = sys.argv[1:]
manager = TaskManager(include_path=folder, include_defaults=False)
report = simple_evaluate(
    "local-completions", settings, tasks, batch_size=16, task_manager=manager, bootstrap_iters=0
)
print(json.dumps(report["results"]))
"""


@pytest.fixture
def langchain():
    return needs.module("langchain_openai")


def chat_model(langchain, served, **settings):
    return langchain.ChatOpenAI(base_url=served.url, api_key="none", max_retries=0, **settings)


def test_langchain_invokes_and_streams(served, langchain):
    answer = served.ask(GREEDY | dict(messages=turns("the king")), CHAT)[1]
    expected = answer["choices"][0]["message"]["content"]
    model = chat_model(langchain, served, **GREEDY, stream_usage=True)
    first, *rest = model.stream("the king")
    for message in (model.invoke("the king"), sum(rest, first)):
        assert (message.content, message.usage_metadata["output_tokens"]) == (expected, 8)
        assert message.usage_metadata["input_token_details"]["cache_read"] > 0
    plain = langchain.OpenAI(base_url=served.url, api_key="none", **GREEDY)
    assert plain.invoke("a") == served.ask(GREEDY | dict(prompt="a"))[1]["choices"][0]["text"]


def test_langchain_calls_a_tool_and_sends_its_result_back(with_tools, langchain, monkeypatch):
    @needs.module("langchain_core.tools").tool
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    model = chat_model(langchain, with_tools, model="any").bind_tools([add])
    call = '<tool_call>\n{"name": "add", "arguments": {"a": 17, "b": 25}}\n</tool_call>'
    script_replies(monkeypatch, call)
    first, *rest = model.stream("17+25")
    for reply in (model.invoke("17+25"), sum(rest, first)):
        (result,) = map(add.invoke, reply.tool_calls)
        assert result.content == "42"
    prompts = script_replies(monkeypatch, "It is 42.")
    assert model.invoke(["17+25", reply, result]).content == "It is 42."
    assert call in prompts[0] and "tool\n42" in prompts[0]


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain_gets_structured_output_from_a_random_model(served, langchain, method):
    needs.module("llguidance")

    class Pet(needs.module("pydantic").BaseModel):
        kind: Literal["猫", "dog"]
        tame: bool

    model = chat_model(langchain, served, model="any", seed=0)
    assert isinstance(model.with_structured_output(Pet, method=method).invoke("the king"), Pet)


def test_langchain_embeds(served, langchain):
    embeddings = langchain.OpenAIEmbeddings(
        base_url=served.url, api_key="none", check_embedding_ctx_length=False
    )
    texts = ["the king sees my cat", "猫"]
    expected = served.model.embed(texts)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(embeddings.embed_documents(texts), expected, atol=1e-5)
    np.testing.assert_allclose(embeddings.embed_query(texts[1]), expected[1], atol=1e-5)


def test_the_harness_scores_tasks_as_eval_does(tmp_path):
    """The model has a begin token, which the harness sends among its ids."""
    needs.module("lm_eval")
    published.save("llama3", folder := tmp_path / "model")
    model, rng = mlxgpt.load(folder), np.random.default_rng(0)
    words = ["the", "king", "sees", "my", "cat", "on", "day", "queen", "dog"]
    prompts = [" ".join(rng.choice(words, rng.integers(2, 9))) for _ in range(40)]
    rows = {
        "choices": [
            {"question": p, "choices": rng.choice(words, 3, False).tolist(), "label": n % 3}
            for n, p in enumerate(prompts)
        ],
        "written": [{"prompt": p, "completion": f" {rng.choice(words)}"} for p in prompts],
    }
    forms = {
        "choices": dict(output_type="multiple_choice", doc_to_text="question")
        | dict(doc_to_choice="choices", doc_to_target="label"),
        "written": dict(output_type="loglikelihood", doc_to_text="prompt")
        | dict(doc_to_target="completion"),
    }
    for name, form in forms.items():
        files = {"data_files": {"test": write_rows(str(tmp_path / f"{name}.jsonl"), rows[name])}}
        task = dict(task=name, dataset_path="json", dataset_kwargs=files, test_split="test")
        (tmp_path / f"{name}.yaml").write_text(json.dumps(task | form))

    offline = dict(HF_HOME=str(tmp_path / "cache"), HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
    with serving(model) as served:
        settings = f"base_url={served.url}/completions,model={folder},add_bos_token=True"
        command = [sys.executable, "-c", HARNESS, tmp_path, settings, *forms]
        printed = subprocess.check_output(command, env=os.environ | offline, text=True)
    theirs = json.loads(printed.splitlines()[-1])
    choices, written = (mlxgpt.evaluate_task(model, tmp_path / f"{name}.jsonl") for name in forms)
    assert theirs["choices"]["acc,none"] == pytest.approx(choices["accuracy"])
    assert theirs["choices"]["acc_norm,none"] == pytest.approx(choices["accuracy_norm"])
    assert theirs["written"]["perplexity,none"] == pytest.approx(written["perplexity"], rel=1e-4)
