"""Files that were written at release still open, mean the same, and resume."""

import json
import shutil
from pathlib import Path

import chatting
import mlx.core as mx
import needs
import numpy as np
import pytest
from small_runs import Listener, report

import mlxgpt
from mlxgpt.api.classify import classify
from mlxgpt.api.training import finetune, train_translator
from mlxgpt.api.translate import translate
from mlxgpt.families import FAMILIES, MIXED_FAMILIES
from mlxgpt.store.run import Run
from tokenizer import Tokenizer

pytestmark = pytest.mark.usefixtures("on_cpu")

FIXTURES = Path(__file__).parents[1] / "fixtures"
CHECKPOINTS, RUNS, TOKENIZERS = (
    json.loads((FIXTURES / folder / "expected.json").read_text())
    for folder in ("checkpoints", "resumable", "tokenizers")
)
OPEN = json.loads((FIXTURES / "open/expected.json").read_text())
TRAINERS = {"train": mlxgpt.train, "finetune": finetune, "translate": train_translator}


def test_every_family_has_a_checkpoint():
    manifests = FIXTURES.glob("*/*/checkpoint.json")
    families = {json.loads(path.read_text())["config"]["family"] for path in manifests}
    assert families == set(FAMILIES)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_gives_the_same_ids_logits_and_text(name):
    model, expected = mlxgpt.load(FIXTURES / "checkpoints" / name), CHECKPOINTS[name]
    prompt, ids = expected["prompt"], expected["ids"]
    assert model.prompt_ids(prompt) == ids
    if "written" in expected:
        source = mx.array([ids])
        logits = np.array(model.network(source, source >= 0, mx.array([expected["written"]]))[0])
        text = translate(model, prompt)[0]
    else:
        logits = model.logits(ids)
        text = model.generate(prompt, max_tokens=4, temperature=0, heal=False)
    np.testing.assert_allclose(logits[-2:, ::16], expected["logits"], atol=1e-3)
    assert text == expected["text"]


@pytest.mark.parametrize("name", ["llama", "qwen2", "chat-lora", *MIXED_FAMILIES])
def test_a_tuned_open_model_gives_the_same_ids_and_logits(name):
    needs.module("tokenizers")
    model, expected = mlxgpt.load(FIXTURES / "open" / name), OPEN[name]
    assert model.prompt_ids(expected["prompt"]) == expected["ids"]
    np.testing.assert_allclose(
        model.logits(expected["ids"])[-2:, ::16], expected["logits"], atol=1e-3
    )


def test_a_stopped_run_of_dpo_with_an_adapter_goes_on_with_the_same_losses(tmp_path):
    needs.module("tokenizers")
    run = shutil.copytree(FIXTURES / "open", tmp_path / "open") / "dpo-run"
    finetune(out=run, resume=True, on_event=(heard := Listener()))
    assert list(heard.losses.values()) == pytest.approx(OPEN["dpo-run"]["losses"], abs=2e-3)


def test_a_stopped_run_of_grpo_goes_on_with_the_same_losses(tmp_path):
    needs.module("tokenizers")
    run = shutil.copytree(FIXTURES / "open", tmp_path / "open") / "grpo-run"
    mlxgpt.reinforce(out=run, resume=True, reward=chatting.longer, on_event=(heard := Listener()))
    assert list(heard.losses.values()) == pytest.approx(OPEN["grpo-run"]["losses"], abs=2e-3)


def test_a_reward_model_gives_the_same_reward():
    needs.module("tokenizers")
    expected, model = OPEN["reward-lora"], FIXTURES / "open/reward-lora"
    found = mlxgpt.rewards(model, expected["reply"], prompts=expected["prompt"])
    assert found == [pytest.approx(expected["reward"], abs=1e-3)]


def test_a_classifier_gives_the_same_label():
    expected = CHECKPOINTS["classifier"]
    (found,) = classify(mlxgpt.load(FIXTURES / "checkpoints/classifier"), expected["prompt"])
    assert found.label == expected["label"]
    assert found.probability == pytest.approx(expected["probability"], abs=1e-4)


def field_names(checkpoint):
    """Of the manifest, and of the arrays."""
    manifest = json.loads((checkpoint / "checkpoint.json").read_text())
    tables = {name: manifest[name] for name in ("config", "details", "progress", "files")}
    tables |= {path.name: mx.load(str(path)) for path in checkpoint.glob("*.safetensors")}
    return {*manifest, *(f"{table} {name}" for table in tables for name in tables[table])}


@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_run_goes_on_with_the_same_losses(name, tmp_path, monkeypatch):
    """This pins the order of batches, the schedule, dropout and the optimiser's state too."""
    run = Run(shutil.copytree(FIXTURES / "resumable" / name, tmp_path / "run"))
    monkeypatch.chdir(run.folder)
    expected, heard, old_names = RUNS[name], Listener(), field_names(run.checkpoints()[0])
    assert run.history()[0].keys() == {"step", "train_loss"}
    result = TRAINERS[name](out=run.folder, resume=True, on_event=heard)
    assert result.finished and min(heard.losses) == expected["step"] + 1
    assert list(heard.losses.values()) == pytest.approx(expected["losses"], abs=2e-3)
    assert field_names(run.checkpoints()[0]) >= old_names


@pytest.mark.parametrize("name", ["train", "finetune"])
def test_a_run_is_scored_on_the_data_that_it_keeps(name):
    run = Run(FIXTURES / "resumable" / name)
    assert report("eval", "--model", run.folder)["loss"] == pytest.approx(RUNS[name]["loss"], 1e-4)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_a_tokenizer_gives_the_same_ids_and_saves_the_same_bytes(name, tmp_path):
    path, expected = FIXTURES / "tokenizers" / name, TOKENIZERS[name]
    tokenizer = Tokenizer.load(path)
    assert tokenizer.encode(expected["text"], allow_special=True) == expected["ids"]
    assert tokenizer.decode(expected["ids"]) == expected["text"]
    tokenizer.save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("name", json.loads((FIXTURES / "split-1/expected.json").read_text()))
@pytest.mark.parametrize("folder", ["split-1", "split-2"])
def test_a_stopped_run_keeps_its_data_and_its_split(folder, name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / folder, tmp_path / "copy"))
    expected = json.loads(Path("expected.json").read_text())[name]
    train = {"text": mlxgpt.train, "translations": train_translator}.get(name, finetune)
    result = train(out=name, resume=True, on_event=(heard := Listener()))
    assert list(heard.losses.values()) == pytest.approx(expected["losses"], abs=2e-3)
    assert result.scores["loss"] == pytest.approx(expected["loss"], abs=2e-3)


@pytest.mark.parametrize("name", ["text", "labels", "translations"])
def test_a_branch_of_a_run_of_format_1_keeps_its_split(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "split-1", tmp_path / "copy"))
    expected = json.loads(Path("expected.json").read_text())[name]
    train = {"text": mlxgpt.train, "translations": train_translator}.get(name, finetune)
    result = train(branch_from=Run(Path(name)).checkpoints()[0], out="branch")
    assert result.scores["loss"] == pytest.approx(expected["loss"], abs=2e-3)


def test_a_tokenizer_with_qwen2s_split_gives_the_same_ids():
    tokenizer = Tokenizer.load(FIXTURES / "tokenizers/qwen2.json")
    expected = "263 32 107 264 103 39 115 32 231 140 171 32 115 265 115"
    expected += " 259 261 32 52 50 262 10 40 109 121 32 99 97 116 41"
    assert tokenizer.encode("the king's 猫 sees on day 42.\n\n(my cat)") == [
        *map(int, expected.split())
    ]
