"""`mlxgpt info`: the published counts, by arithmetic alone."""

import json
import re

import mlx.core as mx
import pytest
import tiny
from small_runs import command, process, refusal, report, train, write_text

from mlxgpt.presets import PRESETS

PUBLISHED = {
    "mini": 1_258_240,
    "gpt1": 116_534_784,
    "gpt2": 124_439_808,
    "gpt2-medium": 354_823_168,
    "gpt2-large": 774_030_080,
    "gpt2-xl": 1_557_611_200,
    "gpt3": 174_604_259_328,
}


@pytest.mark.parametrize(("preset", "count"), PUBLISHED.items())
def test_presets_have_the_published_counts(preset, count):
    found = report("info", "--preset", preset.upper())
    assert found["parameters"] == sum(found["parts"].values()) == count


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_described(preset):
    text = command("info", "--preset", preset).stdout
    assert re.search(rf"total +{report('info', '--preset', preset)['parameters']:,} +100.0%", text)
    assert ("window 4" in text) == (preset == "mlp") != (" heads" in text)


def test_gpt3_by_arithmetic():
    flags = ["--preset=gpt3", "--tokens=300e9", "--tokens-per-second=355"]
    found, text = report("info", *flags), command("info", *flags).stdout
    assert found["parts"]["token embedding"] == 617_558_016
    assert found["memory_to_hold"] == pytest.approx(700e9, rel=0.01) and "698 GB" in text
    assert found["memory_to_train"] > 3 * found["memory_to_hold"]
    # The GPT-3 paper gives 3.14e23 operations for these tokens, leaving attention out.
    assert found["flops_per_token"] * found["tokens"] == pytest.approx(3.14e23, rel=0.04)
    assert "300,000,000,000 tokens at 355 a second take 27 years." in text


def test_a_preset_needs_no_mlx():
    code = "import sys; sys.modules['mlx'] = None; from mlxgpt.cli import main; main()"
    running = process("info", "--preset=gpt3", "--json", program=("-c", code))
    output, errors = running.communicate()
    assert running.returncode == 0, errors
    assert json.loads(output)["layers"] == 96


def test_without_a_speed_this_machines_is_estimated(monkeypatch):
    monkeypatch.setattr("mlxgpt.planning.speed.matmul_peak", lambda: 1e11)
    found = report("info", "--preset=gpt2", "--tokens=1e9")
    assert 1e10 < found["tokens_per_second"] * found["flops_per_token"] < 1e11
    assert found["seconds"] == pytest.approx(1e9 / found["tokens_per_second"])


def test_a_trained_model_has_as_many_numbers_as_its_file(tmp_path):
    result = train(write_text(tmp_path), tmp_path / "run", steps=1)
    weights = mx.load(str(result.best_checkpoint / "model.safetensors"))
    found = report("info", "--model", result.run)
    assert found["parameters"] == sum(weight.size for weight in weights.values())
    assert found["vocab_size"] == tiny.OPTIONS["vocab_size"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--preset=gpt4", "Choose from mini"),
        ("--preset=mini --tokens=0", "tokens is 0"),
        ("--preset=mini --tokens=inf", "tokens is inf"),
        ("--preset=mini --tokens=1 --tokens-per-second=0", "tokens-per-second is 0"),
        ("--preset=mini --tokens=1 --tokens-per-second=nan", "tokens-per-second is nan"),
    ],
)
def test_bad_values_are_named(flags, words):
    assert words in refusal("info", *flags.split())


@pytest.mark.parametrize("flag", ["--model=x", "--tokens-per-second=5"])
def test_options_that_do_not_go_together(flag):
    assert command("info", "--preset=mini", flag).exit_code == 2
