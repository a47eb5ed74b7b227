"""Folders as people have them open rightly. Anything else is refused, and the cause is named."""

import json
import sys
from pathlib import Path

import exported
import mlx.core as mx
import needs
import numpy as np
import pytest

import mlxgpt
from mlxgpt.api.export import export
from mlxgpt.loading import load_tokenizer

IDS = [3, 299, 280, 41]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(family="gpt2"):
    model = exported.model(family)
    export(model, "saved")
    return model


def edit_weights(change):
    weights = mx.load("saved/model.safetensors")
    mx.eval(weights)
    mx.save_safetensors("saved/model.safetensors", change(weights))


def refusal(name="saved"):
    with pytest.raises(mlxgpt.MlxgptError) as caught:
        mlxgpt.load(name)
    return str(caught.value)


@pytest.mark.parametrize(
    "change",
    [
        lambda weights: {f"transformer.{name}": array for name, array in weights.items()},
        lambda weights: weights | {"h.0.attn.bias": mx.tri(4), "h.1.attn.masked_bias": mx.ones(1)},
        lambda weights: weights | {"lm_head.weight": weights["wte.weight"]},
        lambda weights: {name.replace("wte", "lm_head"): array for name, array in weights.items()},
    ],
)
def test_other_ways_to_save_the_same_weights(change):
    model = saved()
    edit_weights(change)
    np.testing.assert_array_equal(mlxgpt.load("saved").logits(IDS), model.logits(IDS))


def test_half_precision_is_widened():
    model = saved("modern")
    edit_weights(lambda weights: {name: a.astype(mx.bfloat16) for name, a in weights.items()})
    rounded = model.network.tokens.weight.astype(mx.bfloat16).astype(mx.float32)
    np.testing.assert_array_equal(mlxgpt.load("saved").network.tokens.weight, rounded)


@pytest.mark.parametrize("header", ["", "#version: 0.2\n"])
def test_the_older_tokenizer_files_as_windows_saves_them(header):
    model = saved()
    vocab, merges = model.tokenizer.to_vocabulary()
    Path("saved/tokenizer.json").unlink()
    Path("saved/vocab.json").write_text(json.dumps(vocab), "utf-8-sig")
    lines = header + "".join(f"{left} {right}\n" for left, right in merges) + "\n"
    Path("saved/merges.txt").write_text(lines, "utf-8-sig", newline="\r\n")
    assert mlxgpt.load("saved").tokenizer == model.tokenizer


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        ("gpt2", "model_type", "gemma"),
        ("gpt2", "architectures", ["GPT2ForSequenceClassification"]),
        ("gpt2", "activation_function", "gelu"),
        ("gpt2", "scale_attn_weights", False),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True),
        ("gpt2", "add_cross_attention", True),
        ("gpt2", "auto_map", {"AutoModel": "mine.Model"}),
        ("gpt2", "quantization", {"bits": 4, "mode": "mxfp4"}),
        ("llama", "quantization", {"bits": 4, "model.layers.0.mlp.down_proj": {"bits": 7}}),
        ("llama", "quantization_config", {"quant_method": "gptq"}),
        ("llama", "rope_parameters", {"rope_type": "linear", "factor": 2}),
        ("llama", "rope_scaling", {"rope_type": "llama3", "factor": 2}),
        ("llama", "rope_traditional", True),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "num_key_value_heads", "1"),
        ("qwen2", "use_sliding_window", True),
        ("gpt2", "pruned_heads", {"0": [1]}),
        ("gpt2", "n_embd", "24"),
        ("gpt2", "vocab_size", 290),
        ("gpt2", "num_attention_heads", 2),
        ("gpt1", "afn", "relu"),
        ("modern", "hidden_act", "gelu"),
        ("modern", "rope_scaling", {"rope_type": "yarn", "factor": 4}),
        ("modern", "use_sliding_window", True),
        ("modern", "layer_types", ["full_attention", "sliding_attention"]),
    ],
)
def test_a_setting_that_we_lack_is_named(family, name, value):
    saved(family)
    exported.edit(Path("saved/config.json"), {name: value})
    assert name in refusal()


def test_a_missing_setting_means_what_it_does_in_transformers():
    saved("modern")
    exported.edit(Path("saved/config.json"), lambda config: config.pop("tie_word_embeddings"))
    assert "lacks the weights lm_head.weight" in refusal()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: file["model"].update(type="WordPiece"), "model.type"),
        (lambda file: file["model"].update(end_of_word_suffix="</w>"), "end_of_word_suffix"),
        (lambda file: file["added_tokens"][0].update(id=400, content="<x>"), "added_tokens"),
    ],
)
def test_a_tokenizer_step_that_we_lack_is_named(change, cause):
    saved()
    exported.edit(Path("saved/tokenizer.json"), change)
    with pytest.raises(mlxgpt.MlxgptError, match=cause):
        load_tokenizer("saved")


@pytest.mark.parametrize(
    ("family", "name", "array", "cause"),
    [
        ("gpt2", "score.weight", mx.ones((2, 24)), "no place for"),
        ("gpt2", "h.1.ln_2.bias", None, "lacks"),
        ("gpt2", "h.0.mlp.c_fc.weight", mx.ones((96, 24)), "calls for (24, 96)"),
        ("gpt2", "ln_f.bias", mx.ones(24, mx.int8), "quantised"),
        ("gpt2", "lm_head.weight", mx.ones((300, 24)), "differs"),
        ("mini", "h.1.attn.c_proj.weight", mx.ones((24, 24)), "trained since"),
    ],
)
def test_a_weight_that_does_not_fit_is_named(family, name, array, cause):
    saved(family)
    edit_weights(lambda all: {n: a for n, a in (all | {name: array}).items() if a is not None})
    assert name in refusal()
    assert cause in refusal()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("share", [0, 0.01, 0.9])
def test_a_truncated_file_is_named(name, share):
    saved()
    content = Path("saved", name).read_bytes()
    Path("saved", name).write_bytes(content[: int(share * len(content))])
    assert name in refusal()


def test_another_kind_of_tokenizer_is_named():
    saved()
    Path("saved/tokenizer.json").rename("saved/spiece.model")
    assert "nor tokenizer.model" in refusal()


def test_pickled_weights_are_not_opened():
    saved()
    Path("saved/model.safetensors").rename("saved/pytorch_model.bin")
    assert "safetensors only" in refusal()


def test_a_newer_export_says_to_upgrade():
    saved()
    exported.edit(Path("saved/config.json"), {"mlxgpt": {"format": 2}})
    assert "Upgrade mlxgpt" in refusal()
    exported.edit(Path("saved/config.json"), {"mlxgpt": {"format": "1"}})
    assert "damaged entry, mlxgpt.format" in refusal()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
def test_no_value_in_the_wrong_place_gives_a_traceback_or_another_model(name):
    needs.module("tokenizers")
    model, path = saved("modern"), Path("saved", name)
    original = path.read_text()

    def places(content, trail=()):
        keys = list(content if isinstance(content, dict) else range(len(content)))
        for key in keys[:1] if len(keys) > 30 else keys:
            yield *trail, key
            if isinstance(content[key], dict | list):
                yield from places(content[key], (*trail, key))

    refused, ids = 0, model.tokenizer.encode(exported.TEXTS[0])
    for *trail, key in places(json.loads(original)):
        for wrong in ("text", -1, [[]], {"a": {}}, 1.5):
            content = inner = json.loads(original)
            for step in trail:
                inner = inner[step]
            inner[key] = wrong
            path.write_text(json.dumps(content))
            try:
                again = mlxgpt.load("saved")
            except mlxgpt.MlxgptError:
                refused += 1
            else:
                assert again.tokenizer.encode(exported.TEXTS[0]) == ids, key
                assert again.config == model.config or key in ("rope_theta", "rms_norm_eps"), key
    assert refused > 80


@pytest.mark.parametrize(
    "name", ["runs/mini-7", "here/svaed", "svaed", "./a/b", "a/b/c", "a/b/", "../b", "~/no/such"]
)
def test_a_slip_in_a_path_is_not_looked_for_on_the_hub(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    Path("here").mkdir()
    assert refusal(name).startswith(f"There is no folder {Path(name).expanduser()}. --model takes")


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    model = exported.model("gpt2")
    assert export(model, "~my draft/out") == Path("~my draft/out")
    assert mlxgpt.load("~my draft/out").config == model.config
