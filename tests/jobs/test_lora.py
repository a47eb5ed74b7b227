"""Fine-tuning with LoRA: what is trained, what is stored, and what happens to its base."""

import errno
import json
import os
import shlex
import shutil
from pathlib import Path

import chatting
import exported
import mlx.core as mx
import numpy as np
import pytest
import tiny
from small_runs import contents, refusal, report

import mlxgpt
from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.planning.forecast import plan_memory

IDS = [3, 280, 41, 7]
QUICK = ["--steps=3", "--context=16", "--batch-size=4"]


@pytest.fixture(autouse=True)
def base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my text.txt").write_text(tiny.text(60))
    return mlxgpt.export(exported.model("llama", width=32, heads=4, kv_heads=2), "project/base")


def tuned(*flags, model="project/base", out="project/run", file="my text.txt"):
    return report("finetune", file, "--model", model, "--out", out, *QUICK, *flags)


@pytest.mark.parametrize("bits", [[], ["--bits=4"]])
@pytest.mark.slow
def test_it_learns_and_stores_the_adapter_alone(bits, base):
    before = contents(base)
    result = tuned("--lora=4", "--steps=40", "--learning-rate=0.01", *bits)
    assert result["loss"] < result["initial_scores"]["loss"] - 1
    assert report("eval", "--model", result["run"])["loss"] == pytest.approx(
        result["loss"], abs=1e-4
    )
    best = Path(result["best_checkpoint"])
    adapter, moments = (mx.load(str(best / f"{n}.safetensors")) for n in ("model", "optimizer"))
    assert all(name.endswith(("lora_a", "lora_b")) for name in adapter)
    # Two layers of q, k, v, output, gate, up and down, each with rank × (inputs + outputs).
    count = 2 * 4 * (64 + 48 + 48 + 64 + 3 * 128)
    assert result["trainable_parameters"] == sum(a.size for a in adapter.values()) == count
    assert sum(a.size for a in moments.values() if a.ndim) == 2 * count
    stored = json.loads((best / "checkpoint.json").read_text())["base"]
    assert str(Path.cwd()) not in json.dumps(stored) and contents(base) == before


def test_a_base_that_is_missing_or_changed_is_named(base):
    run = tuned("--lora=2")["run"]
    uses = [["sample", "--model", run], ["finetune", "--resume", "--out", run, "--steps=5"]]
    (own,) = Path(run).glob("checkpoints/*/base")
    exported.edit(own / "config.json", {"rms_norm_eps": 0.1})
    assert all("settings have changed" in refusal(*words) for words in uses)
    shutil.rmtree(own)
    assert all(f"{own.resolve()}. It is missing" in refusal(*words) for words in uses)
    other = exported.model("llama", width=32, heads=4, kv_heads=2)
    other.network.norm.weight += 1
    mlxgpt.export(other, own)
    assert all("weights have changed" in refusal(*words) for words in uses)


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.slow
def test_an_adapter_outlives_its_base_run_wherever_it_is_moved(monkeypatch, links):
    def across_disks(*paths):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if not links:
        monkeypatch.setattr(os, "link", across_disks)
    first = mlxgpt.train(
        "my text.txt", **tiny.OPTIONS | {"context": 16}, steps=2, out="ours"
    ).best_checkpoint
    best = Path(tuned("--lora=2", model="ours", out="tuned")["best_checkpoint"])
    expected = mlxgpt.load(best).logits([3, 1, 4])
    assert (first / "model.safetensors").samefile(best / "base/model.safetensors") == links
    mlxgpt.train(out="ours", resume=True, steps=40, save_every=10)
    assert not first.exists()
    np.testing.assert_array_equal(mlxgpt.load("tuned").logits([3, 1, 4]), expected)
    again = mlxgpt.finetune(config="tuned", out="again").run
    np.testing.assert_array_equal(mlxgpt.load(again).logits([3, 1, 4]), expected)
    shutil.rmtree("ours")
    assert report("finetune", "--from=tuned", "--steps=9", "--out=branch")["step"] == 9
    best.rename("alone")
    shutil.rmtree("tuned")
    np.testing.assert_array_equal(mlxgpt.load("alone").logits([3, 1, 4]), expected)
    assert mlxgpt.load("branch").step


def test_an_adapter_keeps_the_scale_that_it_was_trained_with(monkeypatch):
    expected = mlxgpt.load(run := tuned("--lora=2", "--learning-rate=0.05")["run"]).logits(IDS)
    monkeypatch.setattr("mlxgpt.jobs.adapt.ALPHA", 4)
    other = mlxgpt.load(tuned("--lora=2", "--learning-rate=0.05", out="other")["run"])
    assert (mlxgpt.load(run).config.lora_scale, other.config.lora_scale) == (16, 2)
    assert abs(other.logits(IDS) - expected).max() > 1e-3
    merged = mlxgpt.load(mlxgpt.export(other, "merged"))
    np.testing.assert_allclose(merged.logits(IDS), other.logits(IDS), atol=1e-4)


def test_without_a_model_the_same_command_twice_starts_from_the_same_one():
    tune = ("finetune", "my text.txt", "--steps=2", "--learning-rate=0.05")
    report(*tune, "--model=project/base")
    assert "--model runs/finetuned-1 to tune it further" in refusal(*tune)
    mlxgpt.train("my text.txt", **tiny.OPTIONS, steps=1)
    assert report(*tune)["initial_scores"] == report(*tune)["initial_scores"]


def test_a_run_that_is_moved_with_its_base_still_opens_and_resumes():
    expected = mlxgpt.load(tuned("--lora=2")["run"]).logits(IDS)
    Path("project").rename("moved")
    np.testing.assert_array_equal(mlxgpt.load("moved/run").logits(IDS), expected)
    assert report("finetune", "--resume", "--out=moved/run", "--steps=5")["step"] == 5


@pytest.mark.slow
def test_an_adapter_is_trained_further_or_merged_for_full_fine_tuning():
    first = tuned("--lora=2", "--bits=8", "--steps=20", "--learning-rate=0.01")
    for name, flags in {"more": ["--lora=2"], "whole": []}.items():
        second = tuned(*flags, model="project/run", out=name)
        assert second["initial_scores"]["loss"] == pytest.approx(first["loss"], abs=1e-4)
    assert "Give --lora 2" in refusal("finetune", "my text.txt", "--model=more", "--lora=3")
    shutil.rmtree("project/run")
    assert mlxgpt.load("more").config.bits == 8
    shutil.rmtree("project/base")
    assert mlxgpt.load("whole").config.lora is None


@pytest.mark.parametrize("bits", [[], ["--bits=8"]])
@pytest.mark.slow
def test_a_token_that_is_added_is_learned_with_the_adapter(bits):
    mini = report("train", "my text.txt", *tiny.FLAGS, "--width=32", "--steps=200")["run"]
    Path("pairs.csv").write_text(
        "prompt,completion\n" + "".join(f"day {n},cat\n" for n in range(40))
    )
    flags = ["--lora=4", "--context=12", "--steps=80", "--learning-rate=0.02", *bits]
    run = tuned(*flags, model=mini, file="pairs.csv")["run"]
    for model in (run, mlxgpt.export(run, "merged")):
        assert mlxgpt.load(model).generate("day 7", temperature=0) == "day 7\ncat"


@pytest.mark.parametrize(("memory", "added"), [(0.15, "--lora 8"), (0.122, "--lora 8 --bits 8")])
@pytest.mark.slow
def test_what_does_not_fit_is_refused_with_a_command_that_does(memory, added):
    big = mlxgpt.export(exported.model("llama", width=512, heads=4, mlp_width=1024), "big one")
    weights = (big / "model.safetensors").rename("aside")  # The refusal comes before they are read.
    message = refusal("finetune", "my text.txt", "--model", big, *QUICK, f"--memory={memory}")
    assert message.rstrip().endswith(added)
    weights.rename(big / "model.safetensors")
    assert report(*shlex.split(message.splitlines()[-1])[1:])["step"] == 3


def test_a_model_of_1_7_billion_parameters_fits_an_8_gb_mac_at_4_bits():
    sizes = dict(vocab_size=151_936, context=256, width=2048, layers=28, heads=16, mlp_width=6144)
    config = ModelConfig("modern", **sizes, kv_heads=8, lora=8, bits=4)
    plan = plan_memory(config, TrainConfig(batch_size=8, optimizer="adamw"), 8, budget=5.7e9)
    assert not plan.recompute and 1e9 < plan.peak <= 5.7e9


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["finetune", "my text.txt", "--bits=4"], "Add --lora"),
        (["finetune", "my text.txt", "--lora=0"], "lora is 0"),
        (["finetune", "my text.txt", "--lora=33"], "from 1 to 32"),
        (["finetune", "my text.txt", "--lora=2", "--from-scratch"], "Give one"),
        (["export", "--format=peft", "--out=alone"], "has no adapter"),
        (["export", "--format=peft", "--bits=8", "--out=alone"], "Leave out --bits"),
    ],
)
def test_options_that_cannot_be_met_are_refused(words, cause, base):
    assert cause in refusal(*words, "--model", base)
    assert not Path("alone").exists() and not [*Path().glob("runs/*")]


def test_bits_are_refused_where_they_cannot_apply(base):
    small = mlxgpt.export(base, "small", bits=8)
    assert "8 bits already" in refusal("sample", "--model", small, "--bits=4")
    narrow = mlxgpt.export(exported.model("modern"), "narrow")
    assert "groups of 32" in refusal("sample", "--model", narrow, "--bits=4")
    with pytest.raises(mlxgpt.MlxgptError, match="Give 8 or 4"):
        mlxgpt.load(base, bits=16)


def test_kv_heads_train_from_scratch_and_export():
    flags = [*tiny.FLAGS, "--preset=modern", "--heads=4", "--steps=2"]
    shared, plain = (
        report("train", "my text.txt", *flags, *more) for more in (["--kv-heads=2"], [])
    )
    assert plain["parameters"] - shared["parameters"] == 2 * 16 * 8
    assert mlxgpt.load(mlxgpt.export(shared["run"], "out")).config.kv_heads == 2
    assert "divisor of 4" in refusal("train", "my text.txt", *flags, "--kv-heads=3")


def test_a_short_context_for_training_leaves_the_model_its_own():
    model = mlxgpt.export(chatting.model(200), "chats")
    chat = mlxgpt.chat(tuned("--lora=2", model=model)["run"])
    chat.send("my cat " * 9, max_tokens=2)
    chat.send("and?", max_tokens=2)
    assert len(chat.messages) == 4
    whole = mlxgpt.evaluate("project/run", "my text.txt", context=200)
    assert mlxgpt.evaluate("project/run", "my text.txt") == whole
