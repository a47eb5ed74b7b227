"""An exported classifier gives the same labels here and in transformers."""

import warnings
from dataclasses import replace
from pathlib import Path

import exported
import mlx.core as mx
import needs
import numpy as np
import published
import pytest
import tiny
from small_runs import report

import mlxgpt
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.model.build import weights_of

LABELS = ("良い", "bad", "so-so")
TEXTS = ["the king sees my cat", "猫 likes 12 dogs.\n", "a queen  ", tiny.text(30)]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classifier(family):
    model = exported.model(family, {"labels": LABELS, "context": 40}, classes=3)
    model.network.label_head.bias = mx.zeros(3)
    return model


def tuned(base, **options):
    rows = "".join(f"{line}\t{'cat' in line}\n" for line in tiny.text(30).splitlines())
    Path("labels.tsv").write_text(rows)
    run = mlxgpt.finetune(
        base, "labels.tsv", steps=4, learning_rate=0.02, held_out=0, **options
    ).run
    return mlxgpt.load(run)


def assert_same_labels(ours, theirs, folder, texts=TEXTS):
    pipeline = needs.module("transformers").pipeline("text-classification", theirs, None, folder)
    batch_size = 1 if ours.tokenizer.end_of_text is None else 3
    found = pipeline(texts, truncation=True, batch_size=batch_size)
    with warnings.catch_warnings(action="ignore"):  # that the long text is cut
        expected = mlxgpt.classify(ours, texts)
    assert [each["label"] for each in found] == [each.label for each in expected]
    scores = [each["score"] for each in found]
    np.testing.assert_allclose(scores, [each.probability for each in expected], atol=1e-4)


@pytest.mark.parametrize("family", GPT_FAMILIES)
def test_it_comes_back_unchanged(family):
    model = classifier(family)
    again = mlxgpt.load(mlxgpt.export(model, "out"))
    assert (again.config, again.tokenizer) == (model.config, model.tokenizer)
    assert again.details == replace(model.details, start=model.start)
    for name, weight in weights_of(model.network).items():
        np.testing.assert_array_equal(weights_of(again.network)[name], weight)


def test_an_older_export_with_its_head_in_a_file_of_its_own_opens():
    model = mlxgpt.load(Path(__file__).parents[1] / "fixtures/exports/classifier")
    [found] = mlxgpt.classify(model, "the king sees my cat")
    assert (found.label, found.probability) == ("bad", pytest.approx(0.6062, abs=1e-4))


def test_an_older_classifier_can_be_exported_once_it_is_tuned_again():
    older = exported.model("modern", {"labels": ("False", "True")}, classes=2)
    with pytest.raises(mlxgpt.MlxgptError, match="has a bias"):
        mlxgpt.export(older, "out")
    assert mlxgpt.load(mlxgpt.export(tuned(older), "out")).details.labels == ("False", "True")


@pytest.mark.oracle
@pytest.mark.parametrize("family", ["mini", "gpt1", "gpt2", "modern", "llama"])
def test_transformers_gives_the_same_labels(family):
    mlxgpt.export(ours := classifier(family), "hf")
    assert report("export", "--model=hf", "--out=out")["programs"] == ["transformers", "mlxgpt"]
    assert_same_labels(ours, "out", "out", [*TEXTS, "\n her dog"])


@pytest.mark.oracle
@pytest.mark.parametrize("name", ["llama3", "tinyllama", "qwen2"])
def test_a_classifier_that_is_trained_here_goes_to_transformers_and_peft(name):
    published.save(name, Path("base"))
    ours = tuned("base", lora=2)
    again = mlxgpt.load(mlxgpt.export(ours, "merged"))
    assert again.tokenizer.definition == ours.tokenizer.definition
    texts = TEXTS if name != "qwen2" else [text.strip() for text in TEXTS]
    assert_same_labels(ours, "merged", "merged", texts)
    mlxgpt.export(ours, "apart", "peft", note=print)
    theirs = needs.module("peft").AutoPeftModelForSequenceClassification.from_pretrained("apart")
    assert_same_labels(ours, theirs, "apart", texts)
